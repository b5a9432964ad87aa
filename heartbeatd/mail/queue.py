"""The durable queue: the ledger on disk, and the files that it commits. Only the holder of the agent's lock uses it.

Invariant: replacing `ledger.json` is the one commit point. What a change needs (spool lines, digests, a failed
message) is written before it; what a change causes (outbox lines, history) is stored in it, and written by `flush`.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, takewhile
from pathlib import Path

from msgspec.structs import replace

from heartbeatd.base.events import EventStream
from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import one_line
from heartbeatd.mail import failed, outbox, threads
from heartbeatd.mail.events import Announcing, Closed, QueueChanged
from heartbeatd.mail.history import REMEMBER_IDS, History
from heartbeatd.mail.inbox import Batch
from heartbeatd.mail.ledger import PEOPLE, Entry, Ledger, Place
from heartbeatd.mail.message import Message
from heartbeatd.mail.outbox import Line
from heartbeatd.mail.salvage import open_ledger
from heartbeatd.mail.spool import Spool
from heartbeatd.mail.unusable import using
from heartbeatd.store import durable, records
from heartbeatd.store.files import require_regular

log = logging.getLogger(__name__)

_FAILURES_TOLD_AT_ONCE = 5


class Queue:
    """The ledger, and the only way to change it."""

    def __init__(
        self, paths: AgentPaths, io_dir: Path, notify: str | None = None, events: EventStream | None = None
    ) -> None:
        self.paths = paths
        self.notify = notify
        self.inbox = io_dir / "inbox.jsonl"
        self.outbox = io_dir / "outbox.jsonl"
        self.spool = Spool(paths.spool)
        self.history = History(paths.history)
        self.events = events or EventStream()
        self.ledger = open_ledger(paths, self.outbox, notify)
        self._foreign_lines = threads.ForeignLineFollower(paths.threads, self.outbox)
        self._in_doubt = True  # Whether part of what is unsent may have been written already.
        self._seen: dict[str, float] | None = None
        self._oldest_segment = 0

    @contextmanager
    def change(self) -> Iterator[Ledger]:
        """A transaction: if the block or the write fails, the ledger is as it was."""
        draft = records.copy(self.ledger)
        yield draft
        self.commit(draft)

    def commit(self, draft: Ledger) -> None:
        records.save(self.paths.ledger, draft)
        self.ledger = draft
        self.events.publish(QueueChanged())

    def has_seen(self, id: str, now: float) -> bool:
        return self._seen_ids().get(id, 0) > now - REMEMBER_IDS or id in self.ledger.withdrawn

    def forget_old_ids(self, now: float) -> None:
        self._seen = {id: at for id, at in self._seen_ids().items() if at > now - REMEMBER_IDS}

    def accept(self, ledger: Ledger, messages: list[Message], batch: Batch | None = None) -> None:
        """Add messages to the backlog, and move the inbox's cursor past the batch that they came in."""
        if any(message.thread for message in messages):  # It may answer a line from outside any run.
            self._foreign_lines.note(time.time())
        if messages:
            ledger.end = self.spool.write(ledger.end, messages)
            ledger.backlog += len(messages)
        if batch:
            digests = b"".join(batch.digests)
            taken = 0 if batch.digests_are_all else batch.cursor.taken
            if batch.digests_are_all:
                durable.replace(self.paths.taken, digests)
            elif digests:
                durable.write_at(self.paths.taken, taken, digests)
            ledger.inbox = replace(batch.cursor, taken=taken + len(digests))

    def remember(self, messages: list[Message]) -> None:
        """Call once they are committed."""
        self._seen_ids().update(dict.fromkeys((message.id for message in messages), float("inf")))

    def forget(self, id: str) -> None:
        """For a message that leaves with no record, and so would never grow old."""
        self._seen_ids().pop(id, None)

    def next(self, now: float) -> Entry | None:
        """The entry that should run now. Taking from the backlog needs no commit: a restart takes the same again."""
        while not (entry := self.ledger.ready(now)) and self.ledger.wants_backlog(now):
            message, place, after = next(self.spool.between(self.ledger.head, self.ledger.end))
            if message:
                self.ledger.take(message, place, after)
            else:
                self._pass_damage(place, after)
        return entry

    def open_now(self, entries: list[Entry]) -> list[Message]:
        """Take those that are in the backlog out of turn. Returns all their messages, up to one that is damaged."""
        if in_backlog := [entry for entry in entries if not self.ledger.find(entry.id)]:
            with self.change() as ledger:
                for entry in in_backlog:
                    assert entry.place
                    ledger.skip(entry.place)
                    ledger.entries.append(entry)
        return [message for message in takewhile(bool, map(self.whole, entries)) if message]

    def whole(self, entry: Entry) -> Message | None:
        """The entry's message with nothing cut, or None if the spool has lost it."""
        message = entry.message
        was_cut = any(part.endswith("…") for part in (message.content, message.outside, message.extra, message.recap))
        return self.spool.read(entry.place) if entry.place and was_cut else message

    def fail(self, ledger: Ledger, entry: Entry, reason: str, text: str, keep: bool = True) -> None:
        """Close an entry as `gave_up`, `refused` or `cancelled`, and tell its sender."""
        lines = []
        if entry.source == PEOPLE:
            lines.append(outbox.answer(entry.message, "failure", text, reason=reason))
            if reason != "cancelled" and self._is_unwatched(entry.message):
                lines += self._failure_notice(ledger, entry.message, reason, text)
            if keep and (message := self.whole(entry)):
                failed.keep(self.paths.failed, message, cancelled=reason == "cancelled")
        ledger.close(entry, time.time(), reason, text, lines)

    def notice(self, ledger: Ledger, text: str) -> None:
        ledger.unsent.append(outbox.announce(self.notify, "notice", text))

    def notices_about(self, entry: Entry, text: str, **more: str) -> list[Line]:
        """For its sender, if that may be a person; and for the operator, unless it is known to be one."""
        message, lines = entry.message, []
        if entry.source == PEOPLE and (message.may_be_from_a_chat or not self.notify):
            lines.append(outbox.answer(message, "notice", text, **more))
        if not lines or self._is_unwatched(message):
            lines.append(outbox.announce(self.notify, "notice", text, reply_to=entry.id, **more))
        return lines

    def _is_unwatched(self, message: Message) -> bool:
        """Whether the operator has to be told of what befalls it."""
        return self.notify not in (None, message.route) and not message.is_from_a_chat

    def _failure_notice(self, ledger: Ledger, message: Message, reason: str, why: str) -> list[Line]:
        name = self.paths.name
        told = sum(1 for line in ledger.unsent if line.kind == "notice" and line.reason)
        if told > _FAILURES_TOLD_AT_ONCE:
            return []
        if told == _FAILURES_TOLD_AT_ONCE:
            text = f"More messages to {name} have failed. See `heartbeatctl history {name} --failed`."
        else:
            sender = one_line(message.author or message.own_channel or "the inbox", 80)
            id, start = one_line(message.id), one_line(message.content, 120)
            text = (
                f"{name} did not answer message {id} from {sender}: {start}\n"
                f"{why}\nSee `heartbeatctl history {name} --failed`."
            )
        return [outbox.announce(self.notify, "notice", text, reply_to=message.id, reason=reason)]

    def flush(self) -> None:
        """Write what the ledger owes to the outbox and to history."""
        lines, closed = self.ledger.unsent, self.ledger.unrecorded
        if not lines and not closed:
            return
        self.events.publish(Announcing())
        # First, so that only what stands before the closing lines is dated before them.
        self._foreign_lines.note(min((record.closed for record in closed), default=time.time()))
        in_doubt, self._in_doubt = self._in_doubt, True
        if lines:  # Even when nothing is fresh: what a crashed writer left may lack its newline and its fsync.
            with using("outbox"):
                written = outbox.already_in(self.outbox, lines) if in_doubt else set()
                fresh = [line for line in lines if line.id not in written]
                durable.append(self.outbox, records.encode_lines(fresh), patience=0)
        self.history.append([record for record in closed if not (in_doubt and self.history.holds(record))])
        for line in lines:
            threads.note_line(self.paths.threads, line, closed)
        for record in threads.yet_to_note(self.paths.threads, closed) if in_doubt else closed:
            threads.note_exchange(self.paths.threads, record)
        for record in closed:
            if record.outcome == "reply":
                failed.forget(self.paths.failed, record.id)
        with self.change() as ledger:
            ledger.unsent, ledger.unrecorded = [], []
        self._in_doubt = False
        self._drop_spent_segments()
        for record in closed:
            if self._seen is not None:
                self._seen[record.id] = record.closed
            self.events.publish(Closed(record))

    def check_outbox(self) -> None:
        """Raise Unusable if the next line could not be appended because of what the outbox is."""
        with using("outbox"), suppress(FileNotFoundError):
            require_regular(self.outbox, self.outbox.stat())

    def drop_lost_backlog(self) -> int:
        """After the spool was deleted: go on in a new segment, and say how many messages went with the old ones."""
        self._seen = None
        if self.spool.file(self.ledger.end[0]).exists():
            return 0
        lost = self.ledger.backlog
        with self.change() as ledger:
            ledger.head = ledger.end = ledger.end[0] + 1, 0
            ledger.backlog, ledger.skipped = 0, set()
        return lost

    def _seen_ids(self) -> dict[str, float]:
        """When each id was closed; infinity while it is open."""
        if self._seen is None:
            self._seen = self.history.closing_times(time.time() - REMEMBER_IDS)
            self._seen.update({record.id: record.closed for record in self.ledger.unrecorded})
            still_open = chain(self.spool.waiting(self.ledger), self.ledger.entries)
            self._seen.update((entry.id, float("inf")) for entry in still_open)
        return self._seen

    def _drop_spent_segments(self) -> None:
        oldest = min([self.ledger.head, *(entry.place for entry in self.ledger.entries if entry.place)])[0]
        if oldest != self._oldest_segment:
            self.spool.drop_before(oldest)
            self._oldest_segment = oldest

    def _pass_damage(self, place: Place, after: Place) -> None:
        segment = self.spool.file(place[0])
        with self.change() as ledger:
            ledger.take(None, place, after)
            for message, next_place, next_after in self.spool.between(after, ledger.end):
                if message or next_place[0] != place[0]:
                    break
                ledger.take(None, next_place, next_after)
            copy = records.set_aside(segment, self.paths.damaged) if segment.is_file() else None
            kept = f"A copy is in {copy}" if copy else "It is gone"
            text = (
                f"Part of the queue file {segment} is damaged, and the messages in that part cannot run. {kept}. "
                f"Their lines are still in {self.inbox} or its rotated files: send those with no reply again."
            )
            self.notice(ledger, text)
        log.error(text)
