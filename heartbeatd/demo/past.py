"""Writes an agent's past into its ledger, as closed entries that its daemon moves to history when it starts."""

import os
import random
import uuid
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import load_settings
from heartbeatd.mail import failed, outbox
from heartbeatd.mail.history import RunRecord, Usage
from heartbeatd.mail.ledger import Entry, Ledger
from heartbeatd.mail.message import WEB_PAGE, Message, new_id, time_stamp
from heartbeatd.mail.outbox import Line
from heartbeatd.store import durable, records

HOUR = 3600


class Past:
    """Each event is given by how many hours ago it began."""

    def __init__(self, name: str, now: float) -> None:
        self.paths, self.now = AgentPaths(name), now
        self.settings = load_settings(self.paths)
        self._ledger = Ledger()
        self._random = random.Random(name)

    def at(self, hours_ago: float) -> float:
        return self.now - hours_ago * HOUR

    def exchange(
        self, hours_ago: float, thread: str, asked: str, reply: str, *commands: str, file: tuple[str, str] | None = None
    ) -> None:
        """`file` is the name and the text of one that was sent with the reply."""
        message = self._message(hours_ago, thread, asked)
        lines = [outbox.answer(message, "reply", reply)]
        if file:
            durable.replace(copy := self.paths.outgoing / new_id() / "1" / file[0], file[1].encode())
            lines.insert(0, outbox.answer(message, "notice", "", files=(str(copy),), markdown=True))
        self._close(Entry(message, runs=[self._run(message.received, 9, commands)]), "reply", reply, lines)

    def failure(self, hours_ago: float, thread: str, asked: str, command: str) -> None:
        message, why = self._message(hours_ago, thread, asked), "a Bash call did not end within its timeout"
        runs = [self._run(message.received + 450 * attempt, 4, [command]) for attempt in range(3)]
        runs = [replace(run, result="tool_stall", detail=why, seconds=420) for run in runs]
        text = f"Gave up after 3 attempts: {why}"
        failed.keep(self.paths.failed, message, cancelled=False)
        for file in self.paths.failed.iterdir():  # Its age is the failure's.
            os.utime(file, (runs[-1].started + runs[-1].seconds,) * 2)
        line = outbox.answer(message, "failure", text, reason="gave_up")
        self._close(Entry(message, runs=runs), "gave_up", text, [line])

    def own_run(
        self, hours_ago: float, source: str, label: str, outcome: str, text: str, *commands: str, subject: str = ""
    ) -> None:
        """A beat, a job or a task."""
        message = Message(new_id(), label, self.at(hours_ago))
        entry = Entry(message, source=source, subject=subject, runs=[self._run(message.received, 1, commands)])
        alert = outbox.announce(None, "alert", text, job=subject or "heartbeat", state=outcome)
        self._close(entry, outcome, text, [alert] if outcome == "alert" else [])

    def save(self) -> None:
        self._ledger.unsent.sort(key=lambda line: line.ts)
        self._ledger.unrecorded.sort(key=lambda record: record.closed)
        records.save(self.paths.ledger, self._ledger)

    def _message(self, hours_ago: float, thread: str, text: str) -> Message:
        return Message(new_id(), text, self.at(hours_ago), channel=WEB_PAGE, channel_id=thread, thread=thread)

    def _run(self, started: float, size: int, commands: Sequence[str]) -> RunRecord:
        scale = size * self._random.uniform(0.6, 1.6)
        sent, said, written, read = (round(each * scale) for each in (900, 350, 3800, 21_000))
        usage = Usage(input=sent, output=said, cache_write=written, cache_read=read, cost=round(0.028 * scale, 4))
        run = RunRecord(str(uuid.uuid4()), started, self.settings.claude.model, round(11 * scale, 1), "replied")
        return replace(run, usage=usage, commands=tuple(commands), tools=dict(Counter("Bash" for _ in commands)))

    def _close(self, entry: Entry, outcome: str, text: str, lines: list[Line]) -> None:
        ended = entry.runs[-1].started + entry.runs[-1].seconds
        for run in entry.runs:
            self._ledger.spend(self.settings.day(run.started), run.usage + Usage(runs=1))
        self._ledger.close(entry, ended, outcome, text, [replace(line, ts=time_stamp(ended)) for line in lines])
