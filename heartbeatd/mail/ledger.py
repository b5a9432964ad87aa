"""The queue's state and its transitions, with no I/O.

An accepted message is in exactly one place: the backlog (in the spool between `head` and `end`), an open entry, or
closed. Closing moves its line and its record to `unsent` and `unrecorded` in the same step, so it happens once.
"""

from collections.abc import Iterable
from itertools import takewhile

import msgspec
from msgspec.structs import replace

from heartbeatd.mail.delegation import Delegation
from heartbeatd.mail.history import Record, RunRecord, Usage
from heartbeatd.mail.inbox import Cursor
from heartbeatd.mail.message import Message
from heartbeatd.mail.outbox import Line
from heartbeatd.mail.pool_book import Book, Posting
from heartbeatd.store.records import Versioned

Place = tuple[int, int]  # A spool segment, and an offset in it.

PEOPLE = "message"  # The source of an entry that came through the inbox.
MAX_OPEN = 32
_ASKED = "operator"
_RUNS_KEPT = 20
_DAYS_KEPT = 92
_RELAPSE = 3600


class Entry(msgspec.Struct, omit_defaults=True):
    """One piece of open work: a message, or a beat, job or task, whose `message` has only its id, label and model."""

    message: Message  # A summary, if `place` has the whole.
    place: Place | None = None
    source: str = PEOPLE
    priority: int = 0  # Lower goes first; people are 0.
    key: str = ""  # A second entry with the same key is merged into the first.
    attempts: int = 0
    refunds: int = 0  # Of runs that the model had answered.
    idle_refunds: int = 0
    runs: list[RunRecord] = []
    not_before: float = 0
    delay: float = 0
    holds_place: bool = False  # Later messages wait out its back-off.
    caused_block: bool = False
    cancelling: bool = False
    subject: str = ""  # The name of the job, or the id of the task.
    asked: bool = False  # By a person, rather than by the schedule.
    gate_output: str = ""
    gate_errors: str = ""
    chat: str = ""  # The route of the chat that asked for this job or task.
    asked_in: str = ""  # The thread that scheduled this job.
    is_second_hand: bool = False  # A task that a webhook's or another agent's work left behind.
    is_chore: bool = False  # Nobody waits for it: it has only its plug-in's tools, and gives way to all other work.
    posting: Posting | None = None  # In a pool: the member that has it.

    def __post_init__(self) -> None:
        message = self.message
        if self.source != PEOPLE and (message.extra or message.author or message.outside):  # As 0.1.0 stored it.
            self.subject, self.asked, self.gate_output = message.extra, message.author == _ASKED, message.outside
            self.message = replace(message, extra="", author="", outside="")

    @property
    def shown_message(self) -> Message:
        """For its record. `history --json` promises a job's name in `extra`, and its gate's output in `outside`."""
        if self.source == PEOPLE:
            return self.message
        return replace(self.message, extra=self.subject, author=_ASKED if self.asked else "", outside=self.gate_output)

    @property
    def id(self) -> str:
        return self.message.id

    @property
    def running(self) -> bool:
        return bool(self.runs) and not self.runs[-1].result

    @property
    def attempts_since_steering(self) -> list[RunRecord]:
        """The runs whose work a new one knows nothing of."""
        return list(takewhile(lambda run: run.result != "steered", reversed(self.runs)))[::-1]

    def wait(self, now: float) -> float:
        """Seconds of back-off left. More than the whole delay means that the clock was set back."""
        left = self.not_before - now
        return left if 0 < left <= self.delay + 1 else 0


class Block(msgspec.Struct, frozen=True, omit_defaults=True):
    """Why no run can start, and what a person can do about it."""

    cause: str
    reason: str
    remedy: str
    since: float = 0
    until: float = 0  # When it is known to end.
    told: tuple[str, ...] = ()  # The causes that have had their notice.
    times: int = 0  # How often it has been found.


class Ledger(Versioned):
    """The contents of `ledger.json`."""

    inbox: Cursor = Cursor()
    head: Place = (1, 0)
    end: Place = (1, 0)
    backlog: int = 0
    skipped: set[Place] = set()  # Places in the backlog whose messages were closed or opened out of turn.
    entries: list[Entry] = []
    unsent: list[Line] = []
    unrecorded: list[Record] = []
    paused: bool = False
    blocked: Block | None = None
    last_block: Block | None = None  # One that seemed to end, until a run proves that it has.
    usage: dict[str, Usage] = {}
    owed: dict[str, set[str]] = {}  # For another agent's delegation: the messages and our own ones that it waits for.
    withdrawn: list[str] = []  # The last ids that a pool took back. They are dropped like repeats.
    pool: Book | None = None

    @property
    def queued(self) -> int:
        return self.backlog + sum(1 for entry in self.entries if not self.run_for(entry.id))

    def run_for(self, id: str) -> Entry | None:
        """The running entry, if it is this one or answers it too."""
        running = (entry for entry in self.entries if entry.running)
        return next((entry for entry in running if id in (entry.id, *entry.runs[-1].messages)), None)

    def with_those_that_joined(self, entry: Entry) -> list[Entry]:
        """The open entries that its last run was to answer, in order."""
        ids = entry.runs[-1].messages if entry.runs else ()
        return [other for id in ids if (other := self.find(id))] or [entry]

    def find(self, id: str) -> Entry | None:
        return next((entry for entry in self.entries if entry.id == id), None)

    def entry(self, id: str) -> Entry:
        return next(entry for entry in self.entries if entry.id == id)

    def add(self, entry: Entry) -> bool:
        """Queue work of the daemon's own, unless the same is already waiting."""
        if any(other.id == entry.id or (entry.key and other.key == entry.key) for other in self.entries):
            return False
        self.entries.append(entry)
        return True

    def take(self, message: Message | None, place: Place, after: Place) -> None:
        """Move the head past one line of the spool, and open an entry for its message."""
        self.head = after
        if place in self.skipped:
            self.skipped.remove(place)
        else:
            self.backlog -= 1
            if message:
                self.entries.append(Entry(message.summary(), place))
        self.backlog = 0 if self.head >= self.end else max(self.backlog, 0)

    def ready(self, now: float) -> Entry | None:
        """The open entry that should run now. None if there is none, or if the backlog comes before it."""
        waiting_threads = set()
        for entry in sorted(self.entries, key=lambda entry: entry.priority):
            if entry.source != PEOPLE and self.wants_backlog(now):
                return None
            if not entry.wait(now) and entry.message.thread not in waiting_threads:
                return entry
            if entry.holds_place and entry.wait(now):
                return None
            if entry.message.thread:
                waiting_threads.add(entry.message.thread)
        return None

    def is_in_the_way(self, entry: Entry, now: float) -> bool:
        """A chore is, as soon as anything else could run."""
        return entry.is_chore and not ((first := self.ready(now)) and first.id == entry.id)

    def wants_backlog(self, now: float) -> bool:
        people = [entry for entry in self.entries if entry.source == PEOPLE]
        held = any(entry.holds_place and entry.wait(now) for entry in people)
        return self.head < self.end and len(people) < MAX_OPEN and not held

    def next_retry(self, now: float) -> float | None:
        return min(filter(None, (entry.wait(now) for entry in self.entries)), default=None)

    def begin(self, id: str, run: RunRecord, day: str) -> None:
        """Count the attempt before it starts, so that one which kills the daemon is counted too."""
        entry = self.entry(id)
        entry.attempts += 1
        entry.runs = [*entry.runs[1 - _RUNS_KEPT :], run]
        self.spend(day, Usage(runs=1))

    def finish(self, id: str, run: RunRecord, day: str) -> None:
        self.entry(id).runs[-1] = run
        self.spend(day, run.usage)

    def refund(self, id: str, day: str) -> None:
        self.entry(id).attempts -= 1
        if self.usage.get(day, Usage()).runs:
            self.spend(day, Usage(runs=-1))

    def back_off(self, id: str, now: float, delay: float, holds_place: bool) -> None:
        entry = self.entry(id)
        entry.not_before, entry.delay = now + delay, delay
        entry.holds_place = holds_place and entry.source == PEOPLE

    def close(
        self, entry: Entry, now: float, outcome: str, reply: str, lines: Iterable[Line], merged_into: str = ""
    ) -> Record:
        if run := next((run for run in reversed(entry.runs) if run.changes), None):
            reply, lines = _followed_by(reply, run.changes), _with_changes(list(lines), run)
        if delegation := (self.find(entry.id) or entry).message.delegation:
            self.track(delegation.id, ended=[entry.id])
            lines = [self._marked(line, delegation) for line in lines]
        self.entries = [other for other in self.entries if other.id != entry.id]
        record = Record(
            id=entry.id,
            closed=now,
            source=entry.source,
            outcome=outcome,
            message=entry.shown_message,
            reply=reply,
            runs=tuple(entry.runs),
            gate_errors=entry.gate_errors,
            subject=entry.subject,
            merged_into=merged_into,
            is_chore=entry.is_chore,
        )
        self.unsent += lines
        self.unrecorded.append(record)
        return record

    def track(self, delegation: str, begun: Iterable[str] = (), ended: Iterable[str] = ()) -> None:
        """Note what will still lead to an answer to another agent's delegation, if there is one."""
        left = self.owed.pop(delegation, set()).union(begun).difference(ended)
        if delegation and left:
            self.owed[delegation] = left

    def _marked(self, line: Line, delegation: Delegation) -> Line:
        if line.kind not in ("reply", "failure"):
            return line
        if delegation.id:
            return replace(line, delegation=delegation.id, more=delegation.id in self.owed, limited=delegation.limited)
        return line if line.content else replace(line, action="done")  # Nobody waits for this reply.

    def skip(self, place: Place) -> None:
        self.skipped.add(place)
        self.backlog -= 1

    def block(self, block: Block, now: float) -> bool:
        """Says whether the operator has yet to be told of this cause."""
        relapse = self.last_block if self.last_block and abs(now - self.last_block.until) < _RELAPSE else None
        before = self.blocked or relapse or block
        told = tuple(dict.fromkeys((*before.told, block.cause)))
        self.blocked = replace(block, since=before.since, told=told, times=before.times + 1)
        return block.cause not in before.told

    def unblock(self, now: float) -> None:
        self.last_block = replace(self.blocked, until=now) if self.blocked else None
        self.blocked = None

    def spend(self, day: str, usage: Usage) -> None:
        self.usage[day] = self.usage.get(day, Usage()) + usage
        for old in sorted(self.usage.keys() - {day})[:-_DAYS_KEPT]:
            del self.usage[old]


def _with_changes(lines: list[Line], run: RunRecord) -> list[Line]:
    """However an entry ends, the line that says so names the branch that has its work."""
    main = next((line for line in lines if line.kind != "notice"), lines[-1] if lines else None)
    return [
        replace(line, branch=run.branch, content=_followed_by(line.content, run.changes)) if line is main else line
        for line in lines
    ]


def _followed_by(text: str, more: str) -> str:
    return f"{text}\n\n{more}".lstrip("\n")
