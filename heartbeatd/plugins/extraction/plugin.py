"""Keeps track of what people have said since the last extraction, and queues a chore for each stretch that is due."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from heartbeatd.base.back_off import back_off
from heartbeatd.base.errors import describe
from heartbeatd.base.events import Event
from heartbeatd.base.text import count, one_line, shortened, span
from heartbeatd.claude.events import Compacted
from heartbeatd.claude.launch import SERVER
from heartbeatd.mail import outbox
from heartbeatd.mail.events import Closed
from heartbeatd.mail.history import RunRecord
from heartbeatd.mail.ledger import PEOPLE, Entry
from heartbeatd.mail.message import Message, new_id
from heartbeatd.plugins.extraction.state import Stretch, Unread, extraction_file
from heartbeatd.plugins.handover.checkpoints import summary_in
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.persona.tools import MemoryTools, Remember
from heartbeatd.supervisor import policy
from heartbeatd.supervisor.events import PlanChanged
from heartbeatd.supervisor.plugin import Conclusion, Plugin, RunPlugin, Source
from heartbeatd.supervisor.run import Run
from heartbeatd.supervisor.services import Services
from heartbeatd.supervisor.state_file import BestEffortFile
from heartbeatd.supervisor.tools import Tool

if TYPE_CHECKING:  # An agent that extracts nothing does not pay for SQLite.
    from heartbeatd.plugins.extraction.reading import Reading

log = logging.getLogger(__name__)

EXTRACTION = "extraction"
_PRIORITY = 9  # After all other work.
_SUMMARY_KEPT = 3000
_MOST_CALLS = 30  # Of each tool.
_FIRST_WAIT, _LONGEST_WAIT = 300, 6 * 3600
_MOST_OUTAGES = 40  # With those waits, this outlasts a weekly limit.


class ExtractionPlugin(Plugin):
    """It is also the source (`Chores`) of its entries, whose `subject` is the id of a stretch."""

    def __init__(self, services: Services, memory_tools: MemoryTools) -> None:
        super().__init__(services)
        self._memory_tools = memory_tools
        self._file = BestEffortFile(extraction_file(services.paths), Unread, services)
        self._unread = self._file.value
        self._reading: Reading | None = None  # That of the last run.
        self._timer: asyncio.TimerHandle | None = None
        services.events.subscribe(Closed, self._on_closed)

    def sources(self) -> Mapping[str, Source]:
        return {EXTRACTION: self}

    def tools(self, entry: Entry | None) -> Sequence[Tool[Any]]:
        if not entry or entry.source != EXTRACTION:
            return ()
        remember = replace(self._memory_tools.remember, act=self._remember)
        return [replace(tool, most_calls=_MOST_CALLS) for tool in (remember, self._memory_tools.recall)]

    def begin(self, run: Run) -> RunPlugin | None:
        if run.entry.source == EXTRACTION and (stretch := self._unread.find(run.entry.subject)):
            from heartbeatd.plugins.extraction.reading import Reading

            self._reading = Reading(self.services, self._memory_tools.worker, self._file, stretch)
            return self._reading
        return _Listener(self, run) if run.entry.source == PEOPLE and self._is_on else None

    def hear(self, run: Run, summary: str | None = None) -> None:
        """A conversation that is not resumed is read only if it is compacted, which a `summary` shows."""
        thread = run.message.thread
        if summary is None and not (thread and self.services.settings.threads.context == "resume"):
            return
        for message in run.messages:
            if message.is_a_persons and message.content.strip():
                self._unread.add(message, time.time(), self._quiet)
        if summary is not None:
            self._unread.end(thread, shortened(summary_in(summary), _SUMMARY_KEPT))
        if self._unread.stretches:
            self._file.save()

    async def between_runs(self) -> None:
        """One at a time, and only when nothing else could run. A single timer stands for all that is not due yet."""
        if self._timer:
            self._timer.cancel()
        if not self._unread.stretches:
            return
        if not self._is_on:
            self._unread.stretches = []
            self._file.save()
            return
        services, now = self.services, time.time()
        if not (stretch := self._first_in_line(now)):
            return
        wait = max(stretch.due_at(self._quiet) - now, self._wait_after_outage(now))
        if wait <= 0 and self._over_budget:
            wait = policy.next_midnight(now, services.settings.zone) - now
        if wait > 0:
            self._timer = asyncio.get_running_loop().call_later(wait, services.events.publish, PlanChanged())
        else:
            self._queue(stretch)

    def request(self, entry: Entry) -> str | Conclusion:
        from heartbeatd.plugins.extraction.brief import TASK

        if not self._is_on or not self._unread.find(entry.subject):
            return Conclusion("skipped", "It was read already, or [persona] extract was turned off.")
        if spent := self._over_budget:  # Else it would block the agent, with a notice.
            return Conclusion("skipped", f"It waits until there is budget again: {spent}.")
        return TASK

    def route(self, entry: Entry) -> str | None:
        return None

    def conclude(self, entry: Entry, reply: str, record: RunRecord) -> Conclusion:
        stretch = self._unread.find(entry.subject)
        self._unread.has_told_of_failure, self._unread.outages = False, 0
        self._drop(entry.subject)
        return Conclusion("ok", f"Added {count(len(stretch.noted), 'note')}." if stretch else "")

    def put_off(self, entry: Entry, why: str) -> Conclusion:
        self._unread.outages, self._unread.outage_at = self._unread.outages + 1, time.time()
        if self._unread.outages > _MOST_OUTAGES:
            return self.give_up(entry, why)
        self._file.save()
        return Conclusion(
            "skipped", f"It is tried again in {span(self._wait_after_outage(self._unread.outage_at))}: {why}"
        )

    def give_up(self, entry: Entry, why: str) -> Conclusion:
        name, lines = self.services.paths.name, []
        if not self._unread.has_told_of_failure:
            text = (
                f"{name} could not take notes from a conversation, with the model {entry.message.model} "
                f"([persona] extract_model). {why}\nMessages are not affected. Until it has worked again, further "
                f"failures show only in `heartbeatctl history {name} --failed`."
            )
            lines.append(outbox.announce(self.services.queue.notify, "notice", text))
        self._unread.has_told_of_failure = True
        self._drop(entry.subject)
        return Conclusion("failed", why, lines)

    def _first_in_line(self, now: float) -> Stretch | None:
        """None while there is other work, whose end brings the supervisor here again."""
        ledger = self.services.queue.ledger
        if ledger.paused or ledger.blocked or ledger.ready(now) or ledger.wants_backlog(now):
            return None
        if any(entry.source == EXTRACTION for entry in ledger.entries):
            return None
        answered = (each for each in self._unread.stretches if not any(ledger.find(turn.id) for turn in each.turns))
        return min(answered, key=lambda each: each.due_at(self._quiet), default=None)

    def _wait_after_outage(self, now: float) -> float:
        if not (outages := self._unread.outages):
            return 0
        wait = back_off(_FIRST_WAIT, outages - 1, _LONGEST_WAIT)
        return min(self._unread.outage_at + wait - now, wait)  # The clock may have been set back.

    def _queue(self, stretch: Stretch) -> None:
        if not stretch.is_over:  # Its thread has gone quiet.
            self._unread.end(stretch.thread)
            self._file.save()
        where = f"thread {stretch.thread}" if stretch.thread else f"message {stretch.turns[0].id}"
        model = self.services.settings.persona.extract_model
        message = Message(f"notes-{new_id()}", f"Notes from {one_line(where)}", time.time(), model=model)
        try:
            with self.services.queue.change() as ledger:
                ledger.add(Entry(message, source=EXTRACTION, priority=_PRIORITY, subject=stretch.id, is_chore=True))
        except OSError as error:  # It is still due when the supervisor next looks for work.
            log.warning("Cannot queue an extraction: %s", describe(error))

    async def _remember(self, run: Run, call: Remember) -> str:
        assert self._reading
        return await self._reading.remember(call)

    def _on_closed(self, event: Closed) -> None:
        record = event.record
        if not self._unread.stretches:
            return
        if record.outcome == "cancelled" and record.source == EXTRACTION:
            self._unread.remove(record.subject)
        elif record.outcome == "cancelled":
            self._unread.take_back(record.id)
        elif record.message.new and record.outcome == "reply" and not (record.runs or record.merged_into):
            self._unread.end(record.message.thread)  # A bare `/new`, which no run hears.
        else:
            return
        self._file.save()

    def _drop(self, id: str) -> None:
        self._unread.remove(id)
        self._file.save()

    @property
    def _is_on(self) -> bool:
        settings = self.services.settings
        if not settings.persona.extract or f"mcp__{SERVER}__remember" in settings.claude.deny:
            return False
        return Folder(self.services.workspace).is_on(settings.persona)

    @property
    def _quiet(self) -> float:
        return self.services.settings.threads.reset_after or self.services.settings.persona.extract_after

    @property
    def _over_budget(self) -> str:
        return policy.over_budget(self.services.spent_today, self.services.settings.limits)


class _Listener(RunPlugin):
    """Extraction's part in the run of a message."""

    def __init__(self, plugin: ExtractionPlugin, run: Run) -> None:
        self._plugin = plugin
        self._run = run

    def on_event(self, event: Event) -> None:
        if isinstance(event, Compacted):
            self._plugin.hear(self._run, event.summary)

    async def finish(self, record: RunRecord) -> RunRecord:
        self._plugin.hear(self._run)
        return record
