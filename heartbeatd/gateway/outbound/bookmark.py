"""The gateway's place in one agent's outbox, through edits and changes of `io_dir`."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from heartbeatd.gateway.agents import AgentHandle
from heartbeatd.gateway.outbound.cursor import Cursor, DigestFile, end_of, is_unbroken
from heartbeatd.gateway.paths import GatewayPaths
from heartbeatd.mail.outbox import parse
from heartbeatd.store import follow, locks, records
from heartbeatd.store.files import open_to_read
from heartbeatd.store.follow import Position

# An edit is over after so many seconds in which no old line came back.
_IF_EMPTY = 2
_IF_CLOSED = 5
_IF_OPEN = 60
_FOR_LINES_WITH_IDS = 600


class Bookmark:
    """Holds the cursor, and says which lines come after it."""

    def __init__(self, agent: AgentHandle, is_newcomer: bool, paths: GatewayPaths) -> None:
        self._agent = agent
        self._is_newcomer = is_newcomer
        self._paths = paths
        self._file = paths.cursors / f"{agent.name}.json"
        self._digests = DigestFile(paths.cursors / f"{agent.name}.digests")
        self._edited = time.monotonic()
        self._is_emptied = False
        self._has_seen_it_in_use = False

    @cached_property
    def cursor(self) -> Cursor:
        outbox = self._agent.client.io_dir / "outbox.jsonl"
        # An io_dir may be an adopted one, with a past.
        is_all_new = self._is_newcomer and not self._file.exists() and outbox.parent == self._agent.paths.state
        if not (cursor := self._paths.load(self._file, Cursor, f"Lines that are in {outbox} now are not delivered")):
            cursor = Cursor(outbox=str(outbox), position=Position() if is_all_new else end_of(outbox))
            records.save(self._file, cursor)
        return cursor

    @property
    def is_in_an_edit(self) -> bool:
        """No event tells of the end of one."""
        return self._is_emptied or bool(self.cursor.ahead)

    def save(self, cursor: Cursor) -> None:
        if cursor != self.cursor:
            records.save(self._file, cursor)
            if cursor.ahead and cursor.ahead != self.cursor.ahead:
                self._edited = time.monotonic()
            self.cursor = cursor

    def lines(self) -> Iterator[tuple[bytes, Position]]:
        """What follows the cursor, once that is put right. An outbox that the agent has left is finished first."""
        outbox = self._agent.client.io_dir / "outbox.jsonl"
        if self.cursor.outbox != str(outbox):
            self._leave_for(outbox)
        self._has_seen_it_in_use = self.cursor.outbox == str(outbox)
        if self._find_place():
            self.save(self._digests.tidied(self.cursor))
            return _lines_after(Path(self.cursor.outbox), self.cursor.position)
        return iter(())

    def is_unbroken(self, batch: list[tuple[bytes, Position]]) -> bool:
        outbox, cursor = Path(self.cursor.outbox), self.cursor
        return self._digests.checked(cursor) == cursor and is_unbroken(outbox, cursor.position, batch)

    def end_edit(self) -> None:
        """Call when every line is read. Once an edit is over, a line like one that it removed is a new line."""
        cursor = self.cursor
        if cursor.ahead and self._has_rested(_IF_CLOSED):
            self.save(replace(cursor, ahead=(), removed=cursor.removed + cursor.ahead))
        elif cursor.removed and time.monotonic() - self._edited > _FOR_LINES_WITH_IDS:
            self.save(replace(cursor, removed=()))

    def _find_place(self) -> bool:
        """Says whether it could. An editor may empty a file for a moment while it saves."""
        cursor, outbox = self._digests.checked(self.cursor), Path(self.cursor.outbox)
        is_edited = cursor.position != self.cursor.position
        if is_edited and not self._is_emptied:
            self._edited = time.monotonic()
        self._is_emptied = False
        if is_edited and not records.size_of(outbox) and cursor.position.generation == follow.generation(outbox):
            self._is_emptied = not self._has_rested(_IF_EMPTY)
            cursor = replace(cursor, ahead=(), removed=cursor.removed + cursor.ahead)
        if not self._is_emptied:
            self.save(cursor)
        return not self._is_emptied

    def _has_rested(self, seconds: float) -> bool:
        rested = time.monotonic() - self._edited
        with suppress(FileNotFoundError):
            return rested > _IF_OPEN or (rested > seconds and not locks.has_writers(Path(self.cursor.outbox)))
        return True

    def _leave_for(self, outbox: Path) -> None:
        if not self.cursor.last_in_use:
            since = time.time() if self._has_seen_it_in_use else self._file.stat().st_mtime
            self.save(replace(self.cursor, last_in_use=since))
        old = Path(self.cursor.outbox)
        if old.is_file() and self._find_place() and next(_lines_after(old, self.cursor.position), None):
            return
        self._edited, self._is_emptied = time.monotonic(), False
        self.save(self._digests.moved(self.cursor, outbox))


def _lines_after(outbox: Path, position: Position) -> Iterator[tuple[bytes, Position]]:
    for raw, after in follow.lines_after(outbox, position):
        yield raw, (position := after)
    # A whole object is a whole line, even if its writer left out the newline.
    with suppress(FileNotFoundError), open_to_read(outbox) as file:
        live = follow.generation(outbox)
        is_in_place = position.generation == live and follow.mark(file.fileno(), position.offset) == position.mark
        file.seek(position.offset if is_in_place else 0)
        if not (rest := file.readline()).endswith(b"\n") and parse(rest):
            yield rest, Position(live, file.tell(), follow.mark(file.fileno(), file.tell()))
