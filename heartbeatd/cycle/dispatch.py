"""Getting a run for a beat, job or task: its gate, its place in the queue, and the wait for its outcome."""

import math
import time
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from heartbeatd.claude.launch import command_environment
from heartbeatd.cycle.alarm import Alarm
from heartbeatd.cycle.scheduler import Occasion, Result
from heartbeatd.errors import HeartbeatError, describe
from heartbeatd.mail.history import Record
from heartbeatd.mail.ledger import Entry
from heartbeatd.mail.message import Message
from heartbeatd.supervisor.context import Context
from heartbeatd.text import clip, decode, one_line

ASKED = "operator"
_PRIORITIES = {"job": 1, "beat": 2, "task": 3}  # People are 0.
_GATE_OUTPUT = 16_000


def entry_for(occasion: Occasion, source: str, label: str, subject: str = "", model: str = "") -> Entry:
    """`subject` is the name of the job, or the id of the task."""
    id, key = (f"{occasion.id}-task", source) if source == "task" else (occasion.id, occasion.key)
    message = Message(id, label, time.time(), author=ASKED * occasion.asked, model=model, extra=subject).summary()
    return Entry(message, source=source, priority=_PRIORITIES[source], key=key)


class Dispatcher:
    def __init__(self, context: Context) -> None:
        self.alarm = Alarm()
        self._context = context
        self._queue = context.queue
        self._queue.on_change.append(self.alarm.ring)

    async def run(self, entry: Entry, gate: str = "", meanwhile: Callable[[], float] = lambda: math.inf) -> Result:
        """`meanwhile` is called at each change while the entry waits, and says when to call it again at the latest."""
        began = time.time()
        twin = next((other.id for other in self._queue.ledger.entries if other.key == entry.key), None)
        if not twin and not self._is_known(entry.id) and (why := await self._admit(entry, gate)):
            return Result("skipped", why, began, time.time())
        while self._is_open(id := twin or entry.id):
            await self.alarm.wait(meanwhile())
        record = next(self._queue.history.find(id, whole=True), Record(id, time.time(), "", "lost", entry.message))
        return Result(record.outcome, record.reply, record.runs[-1].started if record.runs else began, record.closed)

    async def _admit(self, entry: Entry, gate: str) -> str:
        """Queue the entry, or close it as unchecked. Returns the reason if it is skipped, which leaves no record."""
        source = self._context.sources[entry.source]
        if (conclusion := source.skip(entry)) and conclusion.outcome == "skipped":
            return conclusion.reply
        try:
            if gate and not conclusion:
                if (output := await self._ask_gate(gate)) is None:
                    return "the gate said that there is nothing to do"
                entry.message = replace(entry.message, outside=output)
        except HeartbeatError as error:
            conclusion = await self._context.patiently(partial(source.give_up, entry, str(error)))

        def commit() -> None:
            with self._queue.change() as ledger:
                ledger.close(entry, time.time(), *conclusion) if conclusion else ledger.add(entry)

        await self._context.patiently(commit)
        return ""

    async def _ask_gate(self, gate: str) -> str | None:
        context, limit = self._context, self._context.settings.limits.gate
        try:
            argv, env = ["/bin/sh", "-c", gate], command_environment(context.settings)
            status, output, errors = await context.children.run(argv, env, context.workspace, limit)
        except (OSError, ValueError) as error:
            cause = describe(error) if isinstance(error, OSError) else error
            raise HeartbeatError(f"the gate command could not start: {cause}") from None
        if status not in (0, 1):
            how = f"did not finish within {limit!s}" if status is None else f"exited with status {status}"
            raise HeartbeatError(": ".join(filter(None, (f"the gate command {how}", one_line(decode(errors))))))
        return None if status else clip(decode(output).strip(), _GATE_OUTPUT)

    def _is_open(self, id: str) -> bool:
        ledger = self._queue.ledger
        return bool(ledger.find(id)) or any(record.id == id for record in ledger.unrecorded)

    def _is_known(self, id: str) -> bool:
        return self._is_open(id) or self._queue.has_seen(id, time.time())
