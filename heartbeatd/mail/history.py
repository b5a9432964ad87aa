"""History: one record for each closed entry of the queue, in a file for each UTC day.

Invariant: a record is in the ledger before it is appended, and is appended after its closing line. A crash can leave a
torn line, which readers pass over; the record is then appended again.
"""

import operator
import os
import time
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import astuple

from heartbeatd.base.text import DAY, clip
from heartbeatd.mail.message import Message
from heartbeatd.store import durable, records

REMEMBER_IDS = 7 * DAY
FAILURES = ("gave_up", "refused", "cancelled")
TROUBLE = (*FAILURES, "could_not_check", "failed")  # Those of beats, jobs and tasks as well.
_RETRIES_FOLLOWED = 20


class Usage(msgspec.Struct, frozen=True, omit_defaults=True):
    """Runs, tokens and their cost in dollars."""

    runs: int = 0
    input: int = 0
    output: int = 0
    cache_write: int = 0
    cache_read: int = 0
    cost: float = 0

    @property
    def tokens(self) -> int:
        return self.input + self.output + self.cache_write

    @property
    def cache_share(self) -> float:
        """The part of all that was sent to the model which came from the prompt cache, from 0 to 1."""
        sent = self.input + self.cache_write + self.cache_read
        return self.cache_read / sent if sent else 0.0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(operator.add, astuple(self), astuple(other)))

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(*map(operator.sub, astuple(self), astuple(other)))


class RunRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """What is kept of one run."""

    id: str  # Also the id of its Claude Code session.
    started: float
    model: str
    seconds: float = 0
    result: str = ""  # "" while it runs.
    detail: str = ""
    transcript: str = ""
    tools: dict[str, int] = {}
    denied: tuple[str, ...] = ()
    refused_hosts: tuple[str, ...] = ()  # By its sandbox, each with the reason.
    sent: tuple[str, ...] = ()  # What the agent itself appended to the outbox.
    usage: Usage = Usage()
    context: int = 0  # Per cent of the context window in use at the end.
    commands: tuple[str, ...] = ()
    files: tuple[str, ...] = ()  # Those that it changed with an editing tool.
    messages: tuple[str, ...] = ()  # The ids of all that it was to answer, if they were several.
    forked: str = ""  # The session whose conversation it went on with.
    reported: str = ""  # The outcome that it gave with the tool `report`.
    report: str = ""  # The text that it gave with it.
    branch: str = ""  # If it worked in a worktree, and its entry has changed something.
    changes: str = ""  # Words on that, which follow the reply.
    handed_over: bool = False
    knows: dict[str, str] | None = None  # If a run can go on from it: a digest of each standing section that it holds.


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """A closed entry: its message, its runs and how it ended."""

    id: str
    closed: float
    source: str
    outcome: str
    message: Message
    reply: str = ""
    runs: tuple[RunRecord, ...] = ()
    gate_errors: str = ""  # What the gate of a beat or job wrote to stderr.
    subject: str = ""  # The name of the job, or the id of the task.
    merged_into: str = ""  # The later message whose record has the runs and the reply.
    agent: str = ""  # In a pool: the member.
    host: str = ""  # With NATS: that member's host.
    is_chore: bool = False

    @property
    def usage(self) -> Usage:
        return sum((run.usage for run in self.runs), Usage())

    @property
    def denied(self) -> tuple[str, ...]:
        """The tool calls that its last run was not permitted."""
        return self.runs[-1].denied if self.runs else ()

    def described(self) -> dict[str, Any]:
        """For an event's context."""
        return self.message.described() | {"outcome": self.outcome, "reply": clip(self.reply, 64_000)}


class _Seen(msgspec.Struct):
    """The part of a record that is needed to drop repeats, which is quicker to decode."""

    id: str
    closed: float


class History:
    """Appends to and searches an agent's history files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def files(self, since: float = 0) -> list[Path]:
        first = self._file(since).name
        names = os.listdir(self.folder) if self.folder.is_dir() else []
        return [self.folder / name for name in sorted(names) if name >= first and name.endswith(".jsonl")]

    def append(self, closed: list[Record]) -> None:
        for path, group in groupby(closed, lambda record: self._file(record.closed)):
            durable.append(path, records.encode_lines(group), patience=0)

    def holds(self, record: Record) -> bool:
        return any(other.closed == record.closed for other in self.find(record.id, record.closed, whole=True))

    def newest(self, since: float = 0, containing: bytes = b"") -> Iterator[Record]:
        for path in reversed(self.files(since)):
            for line in records.lines_backwards(path, containing):
                if (record := records.decode_line(line, Record)) and record.closed >= since:
                    yield record

    def oldest(self, since: float = 0) -> Iterator[Record]:
        for path in self.files(since):
            yield from (record for record in records.read_lines(path, Record) if record.closed >= since)

    def find(self, prefix: str, since: float = 0, whole: bool = False) -> Iterator[Record]:
        """The records whose id starts with `prefix`, or is the `whole` of it, newest first."""
        found = self.newest(since, _opening(prefix) if whole else _opening(prefix)[:-1])
        return (record for record in found if (record.id == prefix if whole else record.id.startswith(prefix)))

    def ids_of(self, message: Message) -> list[str]:
        """Its id, and those that it had before each `heartbeatctl retry`."""
        ids = [message.id]
        while message.retry_of and len(ids) < _RETRIES_FOLLOWED:
            ids.append(message.retry_of)
            if not (record := next(self.find(message.retry_of, whole=True), None)):
                break
            message = record.message
        return ids

    def find_in(self, path: Path, id: str, past: int) -> Record | None:
        """A record in one file, among the lines that end after its first `past` bytes."""
        found = (records.decode_line(line, Record) for line in records.lines_backwards(path, _opening(id), past))
        return next((record for record in found if record and record.id == id), None)

    def closing_times(self, since: float = 0) -> dict[str, float]:
        return {seen.id: seen.closed for path in self.files(since) for seen in records.read_lines(path, _Seen)}

    def _file(self, moment: float) -> Path:
        return self.folder / day_file(moment)


def day_file(moment: float) -> str:
    """The name of the file that has what closed then. Names sort by time, up to the year 5000."""
    return time.strftime("%Y-%m-%d.jsonl", time.gmtime(min(max(moment, 0), 1e11)))


def _opening(id: str) -> bytes:
    """How the line of a record starts. Searching for bytes is far quicker than decoding every line."""
    return b'{"id":' + records.encode_lines([id]).rstrip()
