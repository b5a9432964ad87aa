"""Finding the place again in an outbox that someone trimmed, edited or moved, by the digests of its lines.

An edited outbox is read again from its start, and the lines that were taken before are passed over as they come. So it
does not matter how slowly it is written, or how often.

Invariant: the digests of the lines before the cursor are the first `stored` bytes of the digest file, then `behind`.
"""

import os
from contextlib import suppress
from datetime import datetime
from hashlib import blake2b
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from heartbeatd.mail.outbox import parse
from heartbeatd.store import durable, follow, records
from heartbeatd.store.files import open_to_read
from heartbeatd.store.follow import Position

_KEPT = 200  # In the cursor itself, which is written for every line.


class Cursor(records.Versioned):
    """How far an outbox has been read, and which lines were taken."""

    outbox: str
    position: Position
    taken: int = 0
    stored: int | None = None  # None until the lines before `position` have been listed.
    behind: tuple[str, ...] = ()  # The last lines before `position`.
    ahead: tuple[str, ...] = ()  # Lines that were taken before an edit and may yet come back, in order.
    removed: tuple[str, ...] = ()  # Those that did not. Only a line with an id or a time is recognised by these.
    last_in_use: float = 0  # Of an outbox that the agent has left.


class Reading:
    """A cursor on its way through a batch of lines."""

    def __init__(self, cursor: Cursor) -> None:
        self.position, self.taken = cursor.position, cursor.taken
        self._start = cursor
        self._stored = cursor.stored
        self._behind, self._ahead = list(cursor.behind), list(cursor.ahead)
        self._expected = set(cursor.ahead)
        self._removed = dict.fromkeys(cursor.removed)

    def is_new(self, raw: bytes, position: Position) -> bool:
        """Moves past the line."""
        if position.generation != self.position.generation:
            self._stored, self._behind = 0, []
        self.position, self.taken = position, self.taken + 1
        if not raw.strip():
            return True
        self._behind.append(digest := _digest(raw))
        if digest in self._expected and digest in self._ahead:
            at = self._ahead.index(digest)
            self._removed |= dict.fromkeys(self._ahead[:at])
            del self._ahead[: at + 1]
            return False
        return not (digest in self._removed and {"id", "ts"} & (parse(raw) or {}).keys())

    @property
    def cursor(self) -> Cursor:
        lines = {"behind": tuple(self._behind), "ahead": tuple(self._ahead), "removed": tuple(self._removed)}
        return replace(self._start, position=self.position, taken=self.taken, stored=self._stored, **lines)


class DigestFile:
    """One agent's digest file. Each method takes the cursor that is on disk, and returns the one to save next."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def checked(self, cursor: Cursor) -> Cursor:
        """The cursor for the outbox as it is now."""
        if not (path := _file_at(Path(cursor.outbox), cursor.position)):
            return cursor
        with suppress(FileNotFoundError), open_to_read(path) as file:
            if follow.mark(file.fileno(), cursor.position.offset) != cursor.position.mark:
                return self._after_edit(file, cursor)
            if cursor.stored is None:
                before = tuple(digest for start, digest in _lines(file) if start < cursor.position.offset)
                return self._store(replace(cursor, stored=0, behind=before))
        return cursor

    def tidied(self, cursor: Cursor) -> Cursor:
        return self._store(cursor) if cursor.stored is not None and len(cursor.behind) >= _KEPT else cursor

    def moved(self, cursor: Cursor, outbox: Path) -> Cursor:
        """The cursor for another outbox. That may be the old one in a new place, or an adopted one with a past."""
        since, position = cursor.last_in_use, cursor.position
        cursor = replace(cursor, outbox=str(outbox), last_in_use=0)
        if position.offset and (path := _file_at(outbox, position)):
            with suppress(FileNotFoundError), open_to_read(path) as file:
                if follow.mark(file.fileno(), position.offset) == position.mark:
                    return cursor
        known = self._known(cursor)
        return Cursor(
            outbox=str(outbox), position=_end_of_past(outbox, since), taken=cursor.taken, removed=cursor.removed + known
        )

    def _after_edit(self, file: BinaryIO, cursor: Cursor) -> Cursor:
        known, offset = self._known(cursor), 0
        if cursor.stored is None and len(known) >= _KEPT:
            # Only the last lines were noted, so whatever stands before the first of them is older.
            noted = set(known)
            offset = next((start for start, digest in _lines(file) if digest in noted), 0)
        generation = min(cursor.position.generation, follow.generation(Path(cursor.outbox)))
        position = Position(generation, offset, follow.mark(file.fileno(), offset))
        return replace(cursor, position=position, stored=None if offset else 0, behind=(), ahead=known)

    def _known(self, cursor: Cursor) -> tuple[str, ...]:
        stored: list[str] = []
        with suppress(FileNotFoundError), open_to_read(self._file) as file:
            stored = file.read(cursor.stored or 0).decode(errors="replace").split()
        return (*stored, *cursor.behind, *cursor.ahead)

    def _store(self, cursor: Cursor) -> Cursor:
        if len(cursor.behind) < _KEPT:
            return cursor
        data, length = "".join(f"{digest}\n" for digest in cursor.behind).encode(), cursor.stored or 0
        durable.write_at(self._file, length, data)
        return replace(cursor, stored=length + len(data), behind=())


def is_unbroken(outbox: Path, start: Position, batch: list[tuple[bytes, Position]]) -> bool:
    """Whether these lines follow `start` and are still there. If not, the file was rewritten while they were read."""
    (first, after_first), (last, end) = batch[0], batch[-1]
    if after_first.generation == start.generation and after_first.offset - len(first) != start.offset:
        return False
    with suppress(FileNotFoundError), open_to_read(_file_at(outbox, end) or outbox) as file:
        return os.pread(file.fileno(), len(last), end.offset - len(last)) == last
    return True


def end_of(outbox: Path) -> Position:
    """Where something else stands in the outbox's place, all that is written after its repair is new."""
    return follow.end_of(outbox) if outbox.is_file() else Position(follow.generation(outbox))


def _end_of_past(outbox: Path, since: float) -> Position:
    if not outbox.is_file() or (outbox.stat().st_size and outbox.stat().st_mtime < since):
        return end_of(outbox)
    end = Position(min(follow.rotated(outbox), default=1))
    for raw, position in follow.lines_after(outbox, end):
        with suppress(ValueError, OverflowError):
            if datetime.fromisoformat(str((parse(raw) or {}).get("ts"))).timestamp() < int(since):
                end = position
    return end


def _file_at(outbox: Path, position: Position) -> Path | None:
    """None if that generation was pruned."""
    old = follow.rotated(outbox)
    return outbox if position.generation > max(old, default=0) else old.get(position.generation)


def _lines(file: BinaryIO) -> list[tuple[int, str]]:
    """Where each line starts, and its digest."""
    return [(file.tell() - len(raw), _digest(raw)) for raw in file if raw.strip()]


def _digest(raw: bytes) -> str:
    return blake2b(raw.strip(), digest_size=6).hexdigest()
