"""Finding the place again in an outbox that someone trimmed or edited, by the digests of its last lines."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from difflib import SequenceMatcher
from hashlib import blake2b
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from heartbeatd.store import follow, records
from heartbeatd.store.follow import Position

_KEPT = 200
_SAVING = 2  # An editor may empty a file for a moment while it saves.


class Cursor(records.Versioned):
    outbox: str
    position: Position
    taken: int = 0
    behind: tuple[str, ...] = ()  # The last lines before `position`.
    ahead: tuple[str, ...] = ()  # Lines after it that were taken before an edit.

    def past(self, raw: bytes, position: Position) -> tuple["Cursor", bool]:
        """The cursor after one more line, and whether that line is new."""
        is_same_file = position.generation == self.position.generation
        behind, ahead = (self.behind, self.ahead) if is_same_file else ((), ())
        line = (_digest(raw),) if raw.strip() else ()
        is_old = bool(line) and ahead[:1] == line
        behind, ahead = (behind + line)[-_KEPT:], ahead[is_old:]
        return replace(self, position=position, taken=self.taken + 1, behind=behind, ahead=ahead), not is_old


def anchored(outbox: Path, cursor: Cursor) -> Cursor:
    """The cursor for the file as it is now."""
    position, old = cursor.position, follow.rotated(outbox)
    if position.generation <= max(old, default=0) and position.generation not in old:
        return cursor
    with suppress(FileNotFoundError), old.get(position.generation, outbox).open("rb") as file:
        if follow.mark(file.fileno(), position.offset) != position.mark:
            status = os.fstat(file.fileno())
            is_being_saved = not status.st_size and abs(time.time() - status.st_mtime) < _SAVING
            return cursor if is_being_saved else _after_edit(file, cursor)
        if position.offset and not cursor.behind:  # It began at the end of the file.
            before = takewhile(lambda line: line[0] < position.offset, _lines(file))
            return replace(cursor, behind=tuple(digest for _, digest in before)[-_KEPT:])
    return cursor


def _after_edit(file: BinaryIO, cursor: Cursor) -> Cursor:
    """Back to the start, with the lines that are still there marked as taken."""
    lines, known = list(_lines(file)), cursor.behind + cursor.ahead
    digests = [digest for _, digest in lines]
    blocks = SequenceMatcher(None, known, digests, autojunk=False).get_matching_blocks()
    ahead = tuple(digest for _, at, size in blocks for digest in digests[at : at + size])
    # What stands before them may be too old to be remembered. One line alone is no proof: it may have been said again.
    first = blocks[0].b if len(known) >= _KEPT and len(set(ahead)) > 1 else 0
    offset = lines[first][0] if first else 0
    position = Position(cursor.position.generation, offset, follow.mark(file.fileno(), offset))
    return replace(cursor, position=position, behind=tuple(digests[:first][-_KEPT:]), ahead=ahead)


def _lines(file: BinaryIO) -> Iterable[tuple[int, str]]:
    """Where each line starts, and its digest."""
    for raw in file:
        if raw.strip():
            yield file.tell() - len(raw), _digest(raw)


def _digest(raw: bytes) -> str:
    return blake2b(raw.strip(), digest_size=6).hexdigest()
