"""Plugs persona and memory into the supervisor: the brief, sittings, the health card and housekeeping."""

import asyncio
import logging
import time
from datetime import date
from functools import partial
from typing import NamedTuple

import msgspec

from heartbeatd.errors import describe
from heartbeatd.mail.control import Handler
from heartbeatd.mail.history import Record
from heartbeatd.mail.ledger import PEOPLE, Entry
from heartbeatd.mail.message import Message
from heartbeatd.persona import advisor, checkpoints, files, health, housekeeping, notices, sittings, state, unfinished
from heartbeatd.persona.files import Folder
from heartbeatd.persona.housekeeping import Report
from heartbeatd.persona.notices import contained
from heartbeatd.persona.sittings import Step
from heartbeatd.persona.state import Kept, PersonaState
from heartbeatd.persona.watch import ContextWatch
from heartbeatd.store.watch import Bell
from heartbeatd.supervisor.brief import Section
from heartbeatd.supervisor.context import Context
from heartbeatd.supervisor.seams import Companion

log = logging.getLogger(__name__)

_ROUTES_KEPT = 200
_USES_KEPT = 1000
_TROUBLES_KEPT = 50
_SUGGESTION_KEPT = 1000
_BETWEEN_PARTS = 0.01  # Long enough for work that takes several turns of the loop.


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
        self._index_due = Bell()
        context.queue.on_closed.append(self._on_closed)

    @contained
    def answer_at_once(self, message: Message) -> str | None:
        is_asked = health.is_asked_for(message.content) and not message.outside
        return self._watch.card() if is_asked and self._is_on else None

    def rules(self) -> list[str]:
        own = (f"heartbeatctl memory {verb} {self._context.paths.name}" for verb in ("search", "add", "tidy"))
        return [f"Bash({command} *)" for command in own] if self._is_on else []

    def sections(self, entry: Entry, message: Message) -> list[Section]:
        self._briefed = _Briefed()
        return (self._is_on and self._sections(entry, message)) or []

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
        return {"tidy": lambda: msgspec.json.encode(self._tidy_soon()).decode()}

    def maintain(self) -> None:
        if self._is_on:
            self._tidy_soon()

    async def run(self) -> None:
        if self._is_on:
            self._catch_up()
            self._index_due.ring()
        await asyncio.gather(self._keep_indexed(), self._keep_tidy())

    async def _keep_indexed(self) -> None:
        while True:
            await self._index_due.wait()
            while self._index_some():
                await asyncio.sleep(_BETWEEN_PARTS)

    async def _keep_tidy(self) -> None:
        while True:
            await self._tidy_due.wait()
            async with self._context.turn:
                self._tidy()

    @property
    def _is_on(self) -> bool:
        return self._folder().is_on(self._context.settings.persona)

    @property
    def _today(self) -> date:
        return date.fromisoformat(self._context.today)

    def _folder(self) -> Folder:
        return Folder(self._context.workspace)

    @contained
    def _sections(self, entry: Entry, message: Message) -> list[Section]:
        from heartbeatd.persona import briefing  # An agent without a persona does not pay for SQLite.

        context, brief = self._context, briefing.Briefing(self._context.paths, self._folder(), self._today)
        query = "" if entry.source == "beat" else message.content  # A beat's is only a label.
        brief.recall(query, self._state.uses, context.settings.persona.recall)
        if brief.is_index_behind:
            self._index_due.ring()
        sections, resuming, may_suggest = brief.sections(), "", False
        if entry.source == PEOPLE and (step := self._step(message, context.today)):
            if resuming := "" if step.sitting.resumed else brief.unfinished():
                sections.append(briefing.resuming(resuming, context.settings.reply == "final"))
            if step.suggestion and step.verdict != "ignored":
                sections.append(briefing.open_suggestion(step.suggestion))
            if may_suggest := step.sitting.may_suggest and not context.queue.ledger.queued and brief.advisor_is_on():
                sections.append(briefing.ADVISOR)
        self._briefed = _Briefed(entry.id, resuming, may_suggest, tuple(hit.id for hit in brief.recalled))
        self._report(brief.troubles)
        return sections

    def _step(self, message: Message, day: str) -> Step | None:
        """None where no person is writing: another agent or a webhook has no sitting."""
        if message.hops or message.outside:
            return None
        return sittings.step(self._state.sittings.get(sittings.place_of(message.route)), day, message.content)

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
        run, route = record.runs[-1], sittings.place_of(record.message.route)
        if record.outcome != "reply" or run.id == self._state.last:
            return
        self._state.last = run.id
        briefed = self._briefed if self._briefed.id == record.id else _Briefed()
        for id in briefed.recalled:
            state.put(self._state.uses, id, self._state.uses.get(id, 0) + 1, _USES_KEPT)
        if step := self._step(record.message, self._context.settings.day(run.started)):
            step = sittings.overtaken(step) if advisor.asks(record.reply) else step
            resumed = bool(briefed.resuming) or unfinished.HEADING in record.reply
            suggestion = checkpoints.shortened(advisor.suggestion_in(record.reply), _SUGGESTION_KEPT)
            sitting = sittings.after_reply(step.sitting, resumed, suggestion)
            state.put(self._state.sittings, route, sitting, _ROUTES_KEPT)
            if step.verdict:
                self._log_verdict(step, record.id)

    def _log_verdict(self, step: Step, id: str) -> None:
        log.info("A suggestion was %s", step.verdict, extra={"message_id": id})
        now = self._context.settings.local(time.time())
        text = f"## Suggestion {step.verdict} [{now:%H:%M}]\n\n{checkpoints.quote(advisor.gist(step.suggestion))}"
        try:
            files.append(self._folder().log_for(now.date()), text)
        except OSError as error:
            log.warning("Cannot append to today's log: %s", describe(error))

    @contained
    def _index_some(self) -> bool:
        """In small parts, so that years of logs do not hold up the other loops."""
        from heartbeatd.persona import briefing

        return briefing.index_some(self._context.paths, self._folder())

    def _tidy_soon(self) -> Report:
        if self._context.turn.locked():
            self._tidy_due.ring()
            return Report(deferred=True)
        return self._tidy() or Report(problems=["cannot tidy: it failed unexpectedly. The agent's log says why"])

    @contained
    def _tidy(self) -> Report:
        context = self._context
        report = housekeeping.tidy(self._folder(), context.settings.persona, self._today)
        if report.moved:
            log.info("%s", report.notice)
            notices.tell(context, f"{report.notice}\n\n{self._watch.card()}")
        self._report({problem: f"Housekeeping {problem}." for problem in report.problems})
        context.emit("memory:synced", {"pruned": len(report.pruned), "archived": len(report.archived)})
        return report
