"""Plugs persona and memory into the supervisor: the brief, sittings, the health card and housekeeping."""

import asyncio
import logging
import time
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.mail.control import Handler
from heartbeatd.mail.history import Record
from heartbeatd.mail.ledger import PEOPLE, Entry
from heartbeatd.mail.message import Message, new_id
from heartbeatd.plugins.handover import checkpoints, health
from heartbeatd.plugins.handover.plugin import ContextWatch
from heartbeatd.plugins.memory import files, housekeeping, notices, state, unfinished
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.memory.housekeeping import Report
from heartbeatd.plugins.memory.notices import contained
from heartbeatd.plugins.memory.state import Kept, PersonaState
from heartbeatd.plugins.memory.worker import Worker
from heartbeatd.plugins.persona import advisor, chat_days
from heartbeatd.plugins.persona.chat_days import Step
from heartbeatd.store.watch import Bell
from heartbeatd.supervisor.brief import Section
from heartbeatd.supervisor.plugin import Companion
from heartbeatd.supervisor.services import Context

if TYPE_CHECKING:
    from heartbeatd.plugins.persona.briefing import Briefing

log = logging.getLogger(__name__)

_ROUTES_KEPT = 200
_USES_KEPT = 1000
_TROUBLES_KEPT = 50
_SUGGESTION_KEPT = 1000
_TICKETS_KEPT = 20


def companions(context: Context) -> list[Companion]:
    watch = ContextWatch(context)
    return [Persona(context, watch), watch]


class _Briefed(NamedTuple):
    """What the last brief held, for its reply."""

    id: str = ""
    resuming: str = ""
    may_suggest: bool = False
    recalled: tuple[str, ...] = ()


class Persona(Companion):
    def __init__(self, context: Context, watch: ContextWatch) -> None:
        self._context = context
        self._watch = watch
        tell = partial(notices.tell, context)
        self._kept = Kept(state.persona_file(context.paths), PersonaState, context.paths.damaged, tell)
        self._state = self._kept.state
        self._briefed = _Briefed()
        self._tidy_due = Bell()
        self._is_tidying = False
        self._reports: dict[str, Report] = {}  # For those who asked for housekeeping, by ticket.
        self._index_due = Bell()
        self._worker = Worker(context.children)
        context.queue.on_closed.append(self._on_closed)

    @contained
    def answer_at_once(self, message: Message) -> str | None:
        is_asked = health.is_asked_for(message.content) and not message.outside
        return self._watch.card_at_once() if is_asked and self._is_on else None

    def rules(self) -> list[str]:
        own = (f"heartbeatctl memory {verb} {self._context.paths.name}" for verb in ("search", "add", "tidy"))
        return [f"Bash({command} *)" for command in own] if self._is_on else []

    async def sections(self, entry: Entry, message: Message) -> list[Section]:
        self._briefed = _Briefed()
        if not self._is_on:
            return []
        from heartbeatd.plugins.persona.briefing import Briefing  # An agent without a persona does not pay for SQLite.

        context = self._context
        brief = Briefing(context.paths, self._folder(), self._today)
        step = self._step(message, context.today) if entry.source == PEOPLE else None
        job = partial(self._compose, brief, entry, message, step, bool(context.queue.ledger.queued))
        composed = await self._worker.do(job)
        sections, self._briefed = composed or ([], _Briefed())
        if brief.is_index_behind:
            self._index_due.ring()
        self._report(brief.troubles)
        return sections

    def gives_soul(self) -> bool:
        return self._is_on

    def revise(self, entry: Entry, reply: str) -> str:
        if (briefed := self._briefed).id != entry.id:
            return reply
        reply = advisor.limited(reply, briefed.may_suggest and not self._context.queue.ledger.queued)
        if briefed.resuming and unfinished.HEADING not in reply:
            return f"{briefed.resuming}\n\n{reply}".rstrip()
        return reply

    def commands(self) -> dict[str, Handler]:
        return {"tidy": self._ask_to_tidy, "report on tidying": self._report_on_tidying}

    async def maintain(self) -> None:
        if not self._is_on:
            return
        if self._context.turn.locked():
            self._tidy_due.ring()
        else:
            await self._tidy()

    async def run(self) -> None:
        if self._is_on:
            self._catch_up()
            self._index_due.ring()
        await asyncio.gather(self._keep_indexed(), self._keep_tidy())

    async def _keep_indexed(self) -> None:
        while True:
            await self._index_due.wait()
            while await self._worker.do(self._index_some):
                pass

    async def _keep_tidy(self) -> None:
        while True:
            await self._tidy_due.wait()
            await self._tidy()

    @property
    def _is_on(self) -> bool:
        return self._folder().is_on(self._context.settings.persona)

    @property
    def _today(self) -> date:
        return date.fromisoformat(self._context.today)

    def _folder(self) -> Folder:
        return Folder(self._context.workspace)

    @contained
    def _compose(
        self, brief: "Briefing", entry: Entry, message: Message, step: Step | None, is_work_queued: bool
    ) -> tuple[list[Section], _Briefed]:
        """In the worker's thread, so it changes nothing of the daemon's."""
        from heartbeatd.plugins.persona import briefing

        settings = self._context.settings
        query = "" if entry.source == "beat" else message.content  # A beat's is only a label.
        brief.recall(query, self._state.uses, settings.persona.recall)
        sections, resuming, may_suggest = brief.sections(), "", False
        if step:
            if resuming := "" if step.sitting.resumed else brief.unfinished():
                sections.append(briefing.resuming(resuming, settings.reply == "final"))
            if step.suggestion and step.verdict != "ignored":
                sections.append(briefing.open_suggestion(step.suggestion))
            if may_suggest := step.sitting.may_suggest and not is_work_queued and brief.advisor_is_on():
                sections.append(briefing.ADVISOR)
        return sections, _Briefed(entry.id, resuming, may_suggest, tuple(hit.id for hit in brief.recalled))

    def _step(self, message: Message, day: str) -> Step | None:
        """None where no person is writing: another agent or a webhook has no sitting."""
        if message.hops or message.outside:
            return None
        return chat_days.step(self._state.sittings.get(chat_days.place_of(message.route)), day, message.content)

    def _report(self, troubles: dict[str, str]) -> None:
        """Each once a day."""
        for about, text in troubles.items():
            if self._state.told.get(about) != self._context.today:
                log.warning("%s", text)
                notices.tell(self._context, text)
                state.put(self._state.told, about, self._context.today, _TROUBLES_KEPT)
                self._kept.save()

    def _on_closed(self, record: Record) -> None:
        if record.source == PEOPLE and self._is_on:
            self._count(record)

    @contained
    def _count(self, record: Record) -> None:
        self._state.messages += 1
        if 0 < self._context.settings.persona.tidy_every <= self._state.messages:
            self._state.messages = 0
            self._tidy_due.ring()
        if record.runs:
            self._settle(record)
            self._kept.save()

    @contained
    def _catch_up(self) -> None:
        """The daemon may have died between a reply and the note of it."""
        record = health.last_with_run(self._context.queue.history)
        if record and record.source == PEOPLE:
            self._settle(record)

    def _settle(self, record: Record) -> None:
        run, route = record.runs[-1], chat_days.place_of(record.message.route)
        if record.outcome != "reply" or run.id == self._state.last:
            return
        self._state.last = run.id
        briefed = self._briefed if self._briefed.id == record.id else _Briefed()
        for id in briefed.recalled:
            state.put(self._state.uses, id, self._state.uses.get(id, 0) + 1, _USES_KEPT)
        if step := self._step(record.message, self._context.settings.day(run.started)):
            step = chat_days.overtaken(step) if advisor.asks(record.reply) else step
            resumed = bool(briefed.resuming) or unfinished.HEADING in record.reply
            suggestion = checkpoints.shortened(advisor.suggestion_in(record.reply), _SUGGESTION_KEPT)
            sitting = chat_days.after_reply(step.sitting, resumed, suggestion)
            state.put(self._state.sittings, route, sitting, _ROUTES_KEPT)
            if step.verdict:
                self._log_verdict(step, record.id)

    def _log_verdict(self, step: Step, id: str) -> None:
        log.info("A suggestion was %s", step.verdict, extra={"message_id": id})
        now = self._context.settings.local(time.time())
        text = f"## Suggestion {step.verdict} [{now:%H:%M}]\n\n{checkpoints.quote(advisor.gist(step.suggestion))}"
        self._worker.start(partial(self._append, now.date(), text))

    @contained
    def _append(self, day: date, text: str) -> None:
        try:
            files.append(self._folder().log_for(day), text)
        except OSError as error:
            log.warning("Cannot append to today's log: %s", describe(error))

    @contained
    def _index_some(self) -> bool:
        """In small parts, so that years of logs do not hold up a brief."""
        from heartbeatd.plugins.persona import briefing

        return briefing.index_some(self._context.paths, self._folder())

    def _ask_to_tidy(self) -> str:
        self._tidy_due.ring()
        if self._context.turn.locked() and not self._is_tidying:
            return msgspec.json.encode(Report(deferred=True)).decode()
        ticket = new_id()
        state.put(self._reports, ticket, Report(deferred=True, ticket=ticket), _TICKETS_KEPT)
        return self._report_on_tidying(ticket)

    def _report_on_tidying(self, ticket: str) -> str:
        if ticket not in self._reports:
            raise HeartbeatError(f"cannot tidy {self._context.paths.name}: it was restarted meanwhile. Try again")
        report = self._reports[ticket] if self._reports[ticket].ticket else self._reports.pop(ticket)
        return msgspec.json.encode(report).decode()

    async def _tidy(self) -> None:
        async with self._context.turn:
            tickets = [ticket for ticket, report in self._reports.items() if report.ticket]
            self._is_tidying = True
            try:
                report = await self._move_old_entries()
            except Exception:
                log.exception("Carrying on without housekeeping")
                report = Report(problems=["cannot tidy: it failed unexpectedly. The agent's log says why"])
            finally:
                self._is_tidying = False
            self._reports |= dict.fromkeys(tickets, report)

    async def _move_old_entries(self) -> Report:
        context = self._context
        job = partial(housekeeping.tidy, self._folder(), context.settings.persona, self._today)
        report = await self._worker.do(job)
        if report.moved:
            log.info("%s", report.notice)
            notices.tell(context, f"{report.notice}\n\n{await self._watch.card()}")
        self._report({problem: f"Housekeeping {problem}." for problem in report.problems})
        context.emit("memory:synced", {"pruned": len(report.pruned), "archived": len(report.archived)})
        return report
