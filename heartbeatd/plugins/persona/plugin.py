"""Plugs persona and memory into the supervisor: the brief, sittings, the health card and housekeeping."""

import asyncio
import logging
import time
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec.structs import replace

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.events import Event
from heartbeatd.claude.launch import LaunchPlan
from heartbeatd.mail.control import Handler
from heartbeatd.mail.events import Closed
from heartbeatd.mail.history import Record
from heartbeatd.mail.ledger import PEOPLE, Entry
from heartbeatd.mail.message import Message, new_id
from heartbeatd.plugins.handover import checkpoints, health
from heartbeatd.plugins.handover.plugin import HandoverPlugin
from heartbeatd.plugins.memory import files, housekeeping, state, unfinished
from heartbeatd.plugins.memory.contained import contained
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.memory.housekeeping import Report
from heartbeatd.plugins.memory.state import Kept, PersonaState
from heartbeatd.plugins.memory.worker import Worker
from heartbeatd.plugins.persona import advisor, chat_days
from heartbeatd.plugins.persona.chat_days import Step
from heartbeatd.store.watch import Bell
from heartbeatd.supervisor.brief import Section
from heartbeatd.supervisor.events import Announced
from heartbeatd.supervisor.plugin import Plugin, RunPlugin
from heartbeatd.supervisor.run import Run
from heartbeatd.supervisor.services import Services

if TYPE_CHECKING:
    from heartbeatd.plugins.persona.briefing import Briefing

log = logging.getLogger(__name__)

_ROUTES_KEPT = 200
_USES_KEPT = 1000
_TROUBLES_KEPT = 50
_SUGGESTION_KEPT = 1000
_TICKETS_KEPT = 20


class _Briefed(NamedTuple):
    """What a brief holds of the persona, and what follows from that for the reply."""

    sections: tuple[Section, ...] = ()
    resuming: str = ""
    may_suggest: bool = False
    recalled: tuple[str, ...] = ()


class _PersonaRun(RunPlugin):
    """The persona's part in one run."""

    def __init__(self, plugin: "PersonaPlugin", run: Run) -> None:
        self._plugin = plugin
        self._run = run
        self._briefed = _Briefed()

    async def sections(self) -> list[Section]:
        self._briefed = await self._plugin.brief(self._run.entry, self._run.message)
        return list(self._briefed.sections)

    def revise(self, reply: str) -> str:
        briefed = self._briefed
        reply = advisor.limited(reply, briefed.may_suggest and not self._plugin.services.queue.ledger.queued)
        if briefed.resuming and unfinished.HEADING not in reply:
            return f"{briefed.resuming}\n\n{reply}".rstrip()
        return reply

    def on_event(self, event: Event) -> None:
        match event:
            case Closed(Record(id=self._run.entry.id, source="message", outcome="reply")):
                self._plugin.note_use(self._run.message, self._briefed)


class PersonaPlugin(Plugin):
    """Does nothing for an agent that has no persona."""

    def __init__(self, services: Services, handover: HandoverPlugin) -> None:
        super().__init__(services)
        self._handover = handover
        self._kept = Kept(state.persona_file(services.paths), PersonaState, services.paths.damaged, services.notify)
        self._state = self._kept.state
        self._tidy_due = Bell()
        self._is_tidying = False
        self._reports: dict[str, Report] = {}  # For those who asked for housekeeping, by ticket.
        self._index_due = Bell()
        self._worker = Worker(services.children)
        services.events.subscribe(Closed, self._on_closed)

    @contained
    def answer_at_once(self, message: Message) -> str | None:
        is_asked = health.is_asked_for(message.content) and not message.outside
        return self._handover.card_at_once() if is_asked and self._is_on else None

    def prepare(self, entry: Entry | None, plan: LaunchPlan) -> LaunchPlan:
        if not self._is_on:
            return plan
        name = self.services.paths.name
        return plan.allowing(*(f"Bash(heartbeatctl memory {verb} {name} *)" for verb in ("search", "add", "tidy")))

    def begin(self, run: Run) -> RunPlugin | None:
        return _PersonaRun(self, run) if self._is_on else None

    async def brief(self, entry: Entry, message: Message) -> _Briefed:
        from heartbeatd.plugins.persona.briefing import Briefing  # An agent without a persona does not pay for SQLite.

        services = self.services
        brief = Briefing(services.paths, self._folder(), self._today)
        step = self._step(message, services.today) if entry.source == PEOPLE else None
        job = partial(self._compose, brief, entry, message, step, bool(services.queue.ledger.queued))
        briefed = await self._worker.do(job)
        if brief.is_index_behind:
            self._index_due.ring()
        self._report(brief.troubles)
        return briefed or _Briefed()

    def note_use(self, message: Message, briefed: _Briefed) -> None:
        """What was recalled for a reply ranks higher, and a chat hears of unfinished work once a day."""
        for id in briefed.recalled:
            state.put(self._state.uses, id, self._state.uses.get(id, 0) + 1, _USES_KEPT)
        place = chat_days.place_of(message.route)
        if briefed.resuming and (sitting := self._state.sittings.get(place)):
            self._state.sittings[place] = replace(sitting, resumed=True)
        if briefed.recalled or briefed.resuming:
            self._kept.save()

    def commands(self) -> dict[str, Handler]:
        return {"tidy": self._ask_to_tidy, "report on tidying": self._report_on_tidying}

    async def maintain(self) -> None:
        if not self._is_on:
            return
        if self.services.workspace_lock.locked():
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
        return self._folder().is_on(self.services.settings.persona)

    @property
    def _today(self) -> date:
        return date.fromisoformat(self.services.today)

    def _folder(self) -> Folder:
        return Folder(self.services.workspace)

    @contained
    def _compose(
        self, brief: "Briefing", entry: Entry, message: Message, step: Step | None, is_work_queued: bool
    ) -> _Briefed:
        """In the worker's thread, so it changes nothing of the daemon's."""
        from heartbeatd.plugins.persona import briefing

        settings = self.services.settings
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
        return _Briefed(tuple(sections), resuming, may_suggest, tuple(hit.id for hit in brief.recalled))

    def _step(self, message: Message, day: str) -> Step | None:
        """None where no person is writing: another agent or a webhook has no sitting."""
        if message.hops or message.outside:
            return None
        return chat_days.step(self._state.sittings.get(chat_days.place_of(message.route)), day, message.content)

    def _report(self, troubles: dict[str, str]) -> None:
        """Each once a day."""
        for about, text in troubles.items():
            if self._state.told.get(about) != self.services.today:
                log.warning("%s", text)
                self.services.notify(text)
                state.put(self._state.told, about, self.services.today, _TROUBLES_KEPT)
                self._kept.save()

    def _on_closed(self, event: Closed) -> None:
        if event.record.source == PEOPLE and self._is_on:
            self._count(event.record)

    @contained
    def _count(self, record: Record) -> None:
        self._state.messages += 1
        if 0 < self.services.settings.persona.tidy_every <= self._state.messages:
            self._state.messages = 0
            self._tidy_due.ring()
        if record.runs:
            self._settle(record)
            self._kept.save()

    @contained
    def _catch_up(self) -> None:
        """The daemon may have died between a reply and the note of it."""
        record = health.last_with_run(self.services.queue.history)
        if record and record.source == PEOPLE:
            self._settle(record)

    def _settle(self, record: Record) -> None:
        run, route = record.runs[-1], chat_days.place_of(record.message.route)
        if record.outcome != "reply" or run.id == self._state.last:
            return
        self._state.last = run.id
        if step := self._step(record.message, self.services.settings.day(run.started)):
            step = chat_days.overtaken(step) if advisor.asks(record.reply) else step
            resumed = unfinished.HEADING in record.reply
            suggestion = checkpoints.shortened(advisor.suggestion_in(record.reply), _SUGGESTION_KEPT)
            sitting = chat_days.after_reply(step.sitting, resumed, suggestion)
            state.put(self._state.sittings, route, sitting, _ROUTES_KEPT)
            if step.verdict:
                self._log_verdict(step, record.id)

    def _log_verdict(self, step: Step, id: str) -> None:
        log.info("A suggestion was %s", step.verdict, extra={"message_id": id})
        now = self.services.settings.local(time.time())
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

        return briefing.index_some(self.services.paths, self._folder())

    def _ask_to_tidy(self) -> str:
        self._tidy_due.ring()
        if self.services.workspace_lock.locked() and not self._is_tidying:
            return msgspec.json.encode(Report(deferred=True)).decode()
        ticket = new_id()
        state.put(self._reports, ticket, Report(deferred=True, ticket=ticket), _TICKETS_KEPT)
        return self._report_on_tidying(ticket)

    def _report_on_tidying(self, ticket: str) -> str:
        if ticket not in self._reports:
            raise HeartbeatError(f"cannot tidy {self.services.paths.name}: it was restarted meanwhile. Try again")
        report = self._reports[ticket] if self._reports[ticket].ticket else self._reports.pop(ticket)
        return msgspec.json.encode(report).decode()

    async def _tidy(self) -> None:
        async with self.services.workspace_lock:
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
        services = self.services
        job = partial(housekeeping.tidy, self._folder(), services.settings.persona, self._today)
        report = await self._worker.do(job)
        if report.moved:
            log.info("%s", report.notice)
            services.notify(f"{report.notice}\n\n{await self._handover.card()}")
        self._report({problem: f"Housekeeping {problem}." for problem in report.problems})
        services.events.publish(
            Announced("memory:synced", {"pruned": len(report.pruned), "archived": len(report.archived)})
        )
        return report
