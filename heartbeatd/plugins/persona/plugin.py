"""Plugs persona and memory into the supervisor: the brief, chat days and the health card."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from heartbeatd.base.errors import describe
from heartbeatd.claude.launch import LaunchPlan
from heartbeatd.mail.control import Handler
from heartbeatd.mail.events import Accepted, Closed
from heartbeatd.mail.history import Record
from heartbeatd.mail.ledger import PEOPLE, Entry
from heartbeatd.mail.message import Message
from heartbeatd.plugins.handover import checkpoints, health
from heartbeatd.plugins.handover.plugin import HandoverPlugin
from heartbeatd.plugins.memory import files, unfinished
from heartbeatd.plugins.memory.faults import carrying_on_without
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.memory.state import persona_file
from heartbeatd.plugins.memory.worker import Worker
from heartbeatd.plugins.persona import advisor, chat_days
from heartbeatd.plugins.persona.chat_days import Step
from heartbeatd.plugins.persona.embedding import Embedding
from heartbeatd.plugins.persona.housekeeper import Housekeeper
from heartbeatd.plugins.persona.state import PersonaState, tell_once_a_day
from heartbeatd.plugins.persona.tools import MemoryTools
from heartbeatd.plugins.schedule.added import chat_of
from heartbeatd.store.watch import Bell
from heartbeatd.supervisor.brief import Section
from heartbeatd.supervisor.plugin import Plugin, RunPlugin
from heartbeatd.supervisor.run import Run
from heartbeatd.supervisor.services import Services
from heartbeatd.supervisor.state_file import BestEffortFile, put
from heartbeatd.supervisor.tools import Tool

if TYPE_CHECKING:
    from heartbeatd.plugins.persona.briefing import Briefing

log = logging.getLogger(__name__)

_CHATS_KEPT = 200
_USES_KEPT = 1000
_SUGGESTION_KEPT = 1000


class _PersonaRun(RunPlugin):
    """The persona's part in one run."""

    def __init__(self, plugin: "PersonaPlugin", run: Run) -> None:
        self._plugin = plugin
        self._run = run
        self._briefing: Briefing | None = None

    async def sections(self) -> list[Section]:
        self._briefing = await self._plugin.brief(self._run.entry, self._run.message)
        return self._briefing.sections if self._briefing else []

    def revise(self, reply: str) -> str:
        if not (briefing := self._briefing):
            return advisor.limited(reply, may_suggest=False)
        reply = advisor.limited(reply, briefing.may_suggest and not self._plugin.services.queue.ledger.queued)
        if briefing.resuming and unfinished.HEADING not in reply:
            return f"{briefing.resuming}\n\n{reply}".rstrip()
        return reply


class PersonaPlugin(Plugin):
    """Does nothing for an agent that has no persona."""

    def __init__(self, services: Services, handover: HandoverPlugin, waits_for_model: bool = False) -> None:
        super().__init__(services)
        self._waits_for_model = waits_for_model  # An evaluation has no second message to be warm for.
        self._cards = handover.cards
        self._file = BestEffortFile(persona_file(services.paths), PersonaState, services)
        self._state = self._file.value
        self._briefed: dict[str, Briefing] = {}  # The last run's, by message. A locked outbox delays its closing.
        self._index_due = Bell()
        self._worker = Worker(services.children)
        self._embedding = Embedding(services, self._worker)
        self.memory_tools = MemoryTools(services, self._worker, self._embedding)
        self.housekeeper = Housekeeper(services, self._file, self._worker, self._cards)
        services.events.subscribe(Accepted, self._on_accepted)
        services.events.subscribe(Closed, self._on_closed)

    @carrying_on_without("the health card")
    def answer_at_once(self, message: Message) -> str | None:
        is_asked = health.is_asked_for(message.content) and not message.outside
        return self._cards.at_once() if is_asked and self._is_on else None

    def prepare(self, entry: Entry | None, plan: LaunchPlan) -> LaunchPlan:
        if not self._is_on or self.services.settings.sandbox.enabled:
            return plan
        name = self.services.paths.name
        return plan.allowing(*(f"Bash(heartbeatctl memory {verb} {name} *)" for verb in ("search", "add", "tidy")))

    def tools(self, entry: Entry | None) -> Sequence[Tool[Any]]:
        return self.memory_tools.all if self._is_on else ()

    def begin(self, run: Run) -> RunPlugin | None:
        return _PersonaRun(self, run) if self._is_on else None

    async def brief(self, entry: Entry, message: Message) -> "Briefing | None":
        """None if it could not be composed."""
        from heartbeatd.plugins.persona.briefing import Briefing  # An agent without a persona does not pay for SQLite.

        services = self.services
        query = "" if entry.source == "beat" else message.content  # A beat's is only a label.
        embedder = self._embedding.start() if query and services.settings.persona.recall else None
        if embedder and self._waits_for_model:
            await self._worker.do(partial(embedder.catch_up, math.inf))
        briefing = Briefing(services.paths, self._folder(), date.fromisoformat(services.today), embedder)
        step = self._step(message, services.today) if entry.source == PEOPLE else None
        is_idle = not services.queue.ledger.queued
        await self._worker.do(partial(briefing.compose, services.settings, query, self._state.uses, step, is_idle))
        if briefing.is_index_behind:
            self._index_due.ring()
        elif embedder:
            self._worker.start(embedder.nudge)
        tell_once_a_day(services, self._file, briefing.troubles)
        self._briefed = {message.id: briefing}
        return briefing if briefing.sections else None

    @carrying_on_without("a note of what was recalled")
    def _note_use(self, message: Message, briefing: "Briefing") -> None:
        """What was recalled for a reply ranks higher, and a chat hears of unfinished work once a day."""
        for hit in briefing.recalled:
            put(self._state.uses, hit.id, self._state.uses.get(hit.id, 0) + 1, _USES_KEPT)
        chat = chat_of(message.route)
        if briefing.resuming and (chat_day := self._state.chat_days.get(chat)):
            self._state.chat_days[chat] = replace(chat_day, resumed=True)
        if briefing.recalled or briefing.resuming:
            self._file.save()

    def commands(self) -> dict[str, Handler]:
        return self.housekeeper.commands()

    async def run(self) -> None:
        if self._is_on:
            self._catch_up()
            self._embedding.start()
            self._index_due.ring()
        await asyncio.gather(self._keep_indexed(), self.housekeeper.run())

    async def close(self) -> None:
        await self._embedding.close()

    async def _keep_indexed(self) -> None:
        while True:
            await self._index_due.wait()
            while await self._worker.do(self._index_some):
                pass
            if embedder := self._embedding.running:
                self._worker.start(embedder.nudge)

    @property
    def _is_on(self) -> bool:
        return Folder(self.services.workspace).is_on(self.services.settings.persona)

    def _folder(self) -> Folder:
        return Folder.of(self.services.paths, self.services.settings)

    def _step(self, message: Message, day: str) -> Step | None:
        """None where no person is writing: another agent or a webhook has no chat day."""
        if message.hops or message.outside:
            return None
        return chat_days.step(self._state.chat_days.get(chat_of(message.route)), day, message.content)

    def _on_accepted(self, event: Accepted) -> None:
        """The model loads while the message waits for its turn and its session."""
        if self.services.settings.persona.embedding and self.services.settings.persona.recall and self._is_on:
            self._embedding.start()

    def _on_closed(self, event: Closed) -> None:
        if self._embedding.running:
            self._index_due.ring()  # What the run wrote has its vectors by the next message.
        record = event.record
        briefing = self._briefed.pop(record.id, None)
        if record.source == PEOPLE and self._is_on:
            self._count(record)
            if briefing and record.outcome == "reply":
                self._note_use(record.message, briefing)

    @carrying_on_without("a note of the reply")
    def _count(self, record: Record) -> None:
        self._state.messages += 1
        if 0 < self.services.settings.persona.tidy_every <= self._state.messages:
            self._state.messages = 0
            self.housekeeper.due.ring()
        if record.runs:
            self._settle(record)
            self._file.save()

    @carrying_on_without("a note of the last reply")
    def _catch_up(self) -> None:
        """The daemon may have died between a reply and the note of it."""
        record = health.last_with_run(self.services.queue.history)
        if record and record.source == PEOPLE:
            self._settle(record)

    def _settle(self, record: Record) -> None:
        run, chat = record.runs[-1], chat_of(record.message.route)
        if record.outcome != "reply" or run.id == self._state.last_run:
            return
        self._state.last_run = run.id
        if step := self._step(record.message, self.services.settings.day(run.started)):
            if advisor.asks(record.reply):
                step = chat_days.overtaken(step)
            resumed = unfinished.HEADING in record.reply
            suggestion = checkpoints.abridged(advisor.suggestion_in(record.reply), _SUGGESTION_KEPT)
            chat_day = chat_days.after_reply(step.chat_day, resumed, suggestion)
            put(self._state.chat_days, chat, chat_day, _CHATS_KEPT)
            if step.reaction:
                self._log_reaction(step, record.id)

    def _log_reaction(self, step: Step, id: str) -> None:
        log.info("A suggestion was %s", step.reaction, extra={"message_id": id})
        now = self.services.settings.local(time.time())
        text = f"## Suggestion {step.reaction} [{now:%H:%M}]\n\n{checkpoints.quote(advisor.gist(step.suggestion))}"
        self._worker.start(partial(self._append, now.date(), text))

    @carrying_on_without("an entry in today's log")
    def _append(self, day: date, text: str) -> None:
        try:
            folder = self._folder()
            files.append(folder.log_for(day), folder.fence, text)
        except OSError as error:
            log.warning("Cannot append to today's log: %s", describe(error))

    @carrying_on_without("the search cache")
    def _index_some(self) -> bool:
        """In small parts, so that years of logs do not hold up a brief."""
        from heartbeatd.plugins.persona import briefing

        return briefing.index_some(self.services.paths, self._folder())
