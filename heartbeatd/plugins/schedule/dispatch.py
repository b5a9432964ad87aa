"""Getting a run for a beat, job or task: its gate, its place in the queue, and the wait for its outcome."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from functools import partial

from heartbeatd.base.text import one_line
from heartbeatd.mail.events import QueueChanged
from heartbeatd.mail.history import REMEMBER_IDS, Record
from heartbeatd.mail.ledger import Entry
from heartbeatd.mail.message import Message
from heartbeatd.plugins.schedule.alarm import Alarm
from heartbeatd.plugins.schedule.gate import Gates
from heartbeatd.plugins.schedule.scheduler import Occasion, OccasionResult
from heartbeatd.plugins.schedule.state import Timetable
from heartbeatd.supervisor.plugin import Conclusion, Source
from heartbeatd.supervisor.services import Services
from heartbeatd.supervisor.state_file import StateFile

log = logging.getLogger(__name__)

_PRIORITIES = {"job": 1, "beat": 2, "task": 3}  # People are 0.


def entry_for(occasion: Occasion, source: str, label: str, subject: str = "", model: str = "") -> Entry:
    """`subject` is the name of the job, or the id of the task."""
    id, key = (f"{occasion.id}-task", source) if source == "task" else (occasion.id, occasion.key)
    message = Message(id, label, time.time(), model=model).summary()
    return Entry(message, source=source, priority=_PRIORITIES[source], key=key, subject=subject, asked=occasion.asked)


class Dispatcher:
    """Queues an entry at most once, and waits until it is closed."""

    def __init__(
        self, services: Services, timetable: StateFile[Timetable], sources: Mapping[str, Source], gates: Gates
    ) -> None:
        self.alarm = Alarm()
        self._gates = gates
        self._services = services
        self._timetable = timetable
        self._queue = services.queue
        self._sources = sources
        services.events.subscribe(QueueChanged, self.alarm.ring)

    async def run(
        self, entry: Entry, gate: str = "", meanwhile: Callable[[], float] = lambda: math.inf, due: float = math.inf
    ) -> OccasionResult:
        """`meanwhile` is called at each change while the entry waits, and says when to call it again at the latest."""
        began = time.time()
        twin = next((other.id for other in self._queue.ledger.entries if other.key == entry.key), None)
        is_known = twin or self._is_open(entry.id) or self._queue.has_seen(entry.id, began)
        if not is_known and due < began - REMEMBER_IDS:  # It may have ended just before a long stop.
            is_known = any(self._queue.history.find(entry.id, whole=True))
        if not is_known and (why := await self._admit(entry, gate)):
            return OccasionResult("skipped", why, began, time.time())
        while self._is_open(id := twin or entry.id):
            await self.alarm.wait(meanwhile())
        record = next(self._queue.history.find(id, whole=True), Record(id, time.time(), "", "lost", entry.message))
        began = record.runs[-1].started if record.runs else began
        return OccasionResult(record.outcome, record.reply, began, record.closed, record.gate_errors)

    async def _admit(self, entry: Entry, gate: str) -> str:
        """Queue the entry, or close it without a run. Returns the reason for a skip that is worth no record."""
        request = self._sources[entry.source].request(entry)
        conclusion = request if isinstance(request, Conclusion) else None
        if gate and not conclusion:
            conclusion = await self._ask_gate(entry, gate)
        if conclusion and conclusion.outcome == "skipped" and not entry.gate_errors:
            return conclusion.reply

        def commit() -> None:
            with self._queue.change() as ledger:
                if conclusion:
                    ledger.close(entry, time.time(), *conclusion)
                else:
                    ledger.add(entry)

        await self._services.retry_until_written(commit)
        return ""

    async def _ask_gate(self, entry: Entry, gate: str) -> Conclusion | None:
        """How the entry ends, unless the gate has work for it."""
        answer = await self._gates.ask(gate)
        if answer.errors:
            entry.gate_errors = answer.errors
            log.warning("The gate of %s wrote to stderr: %s", entry.key, one_line(answer.errors, 500))
        if answer.failure:
            give_up = self._sources[entry.source].give_up
            return await self._services.retry_until_written(partial(give_up, entry, answer.failure))
        if answer.has_work:
            entry.gate_output = answer.output
            return None
        await self._services.retry_until_written(partial(self._forget_what_was_sent, entry.key))
        warned = f". It wrote to stderr: {one_line(answer.errors, 500)}" if answer.errors else ""
        return Conclusion("skipped", f"the gate said that there is nothing to do{warned}")

    def _forget_what_was_sent(self, key: str) -> None:
        """A shut gate may mean "all is well" or just "not now". So it resolves nothing, but a relapse is told."""
        with self._timetable.change() as timetable:
            timetable.forget(key)

    def _is_open(self, id: str) -> bool:
        ledger = self._queue.ledger
        return bool(ledger.find(id)) or any(record.id == id for record in ledger.unrecorded)
