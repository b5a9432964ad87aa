"""Reading the inbox, whatever people and programs do to it.

Invariant: every line before the cursor is in the queue, and its digest is in the file of taken lines.
This module only proposes a batch. The queue commits it together with the new cursor, so a crash leaves it unread.

When the file turns out to be rewritten it is read again from its start, and each taken line cancels one identical
line. Once it has been quiet for 2 s, the taken lines become just those that it now holds. Until then a crash, or
another rewrite, simply starts that comparison again.
"""

import io
import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from heartbeatd.base.digests import blake2b
from heartbeatd.mail.framing import QUIET, QUIET_IF_UNFINISHED, Frame, frames
from heartbeatd.store import durable, follow, records
from heartbeatd.store.files import open_to_read, stamp_from

_BATCH_LINES = 1000
_BATCH_BYTES = 1 << 20


class Cursor(msgspec.Struct, frozen=True, omit_defaults=True):
    """How far the inbox has been read."""

    inode: int = 0
    offset: int = 0
    mark: int = 0
    taken: int = 0  # The committed length of the file of taken lines.
    rewritten: bool = False
    retired: dict[str, int] = {}  # Offsets in rotated files, which a writer may still hold open.


class Batch(msgspec.Struct):
    """Frames to queue, and the cursor that lies after them."""

    cursor: Cursor
    frames: list[Frame] = []
    digests: list[bytes] = []
    digests_are_all: bool = False  # They replace the taken lines, rather than add to them.


def digest(frame: Frame) -> bytes:
    return blake2b(frame.text.encode(), digest_size=8).hexdigest().encode() + b"\n"


class Inbox:
    """Proposes the next batch, following the file through rotations and rewrites."""

    def __init__(self, path: Path, taken: Path, clock: Callable[[], float] = time.monotonic) -> None:
        self.path = path
        self.look_again: float | None = None  # Seconds until quiet alone could change the answer.
        self._taken = taken
        self._clock = clock
        self._file: BinaryIO | None = None
        self._deleted = False
        self._changes: dict[str, tuple[object, float]] = {}
        self._credits: Counter[bytes] | None = None
        self._present: list[bytes] = []

    def read(self, cursor: Cursor) -> Batch | None:
        """The next thing to commit, or None when there is nothing to do for now."""
        self.look_again = None
        return self._read_retired(cursor) or self._read_live(cursor)

    def note_deletion(self) -> None:
        """Once a new file is in place, only the event tells a deletion from an editor's save."""
        self._deleted = not self._file or not os.fstat(self._file.fileno()).st_nlink

    def forget_batch(self) -> None:
        """The last batch was not committed."""
        self._credits = None

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _read_retired(self, cursor: Cursor) -> Batch | None:
        found = {path.name: path for path in follow.rotated(self.path).values()}
        if gone := cursor.retired.keys() - found.keys():
            self._changes.clear()
            return Batch(replace(cursor, retired={name: at for name, at in cursor.retired.items() if name not in gone}))
        for name, path in found.items():
            status = path.stat()
            if name not in cursor.retired:
                if status.st_ino != cursor.inode:
                    return Batch(replace(cursor, retired=cursor.retired | {name: status.st_size}))
                self.close()
                return Batch(Cursor(retired=cursor.retired | {name: cursor.offset}))
            if status.st_size > cursor.retired[name]:
                with open_to_read(path) as file:
                    if taken := self._take(file, cursor.retired[name], self._quiet(name, status)):
                        return Batch(replace(cursor, retired=cursor.retired | {name: taken[-1].end}), _not_blank(taken))
        return None

    def _read_live(self, cursor: Cursor) -> Batch | None:
        status = None
        with suppress(FileNotFoundError):
            status = self.path.stat()
        if self._file and not (status and os.path.samestat(status, os.fstat(self._file.fileno()))):
            # Lines may have been appended just before it went.
            if self._continues(self._file, cursor) and (batch := self._advance(self._file, cursor, quiet=0)):
                return batch
            self.close()
            return self._afresh(cursor) if self._deleted else self._begin_rewrite(cursor, inode=0)
        quiet = self._quiet(self.path.name, status)
        if status is None:
            return self._missing(cursor, quiet)
        if not self._file:
            self._file = open_to_read(self.path, buffering=0)
            self._deleted = False
        if not self._continues(self._file, cursor):
            return self._begin_rewrite(cursor, os.fstat(self._file.fileno()).st_ino)
        if not cursor.rewritten and records.size_of(self._taken) < cursor.taken:
            return self._retake(cursor)
        return self._advance(self._file, cursor, quiet) or self._end_rewrite(cursor, quiet)

    def _retake(self, cursor: Cursor) -> Batch:
        """The file of taken lines is damaged, but the inbox still has those lines."""
        with open_to_read(self.path) as file:
            taken = takewhile(lambda frame: frame.end <= cursor.offset, frames(file, QUIET_IF_UNFINISHED))
            return Batch(cursor, digests=[digest(frame) for frame in taken if frame.text], digests_are_all=True)

    def _continues(self, file: BinaryIO, cursor: Cursor) -> bool:
        return (
            os.fstat(file.fileno()).st_ino == cursor.inode
            and follow.mark(file.fileno(), cursor.offset) == cursor.mark
            and not (cursor.rewritten and self._credits is None)
        )

    def _missing(self, cursor: Cursor, quiet: float) -> Batch | None:
        """If it was only moved away, an editor may be about to put it back."""
        if cursor.rewritten and not self._deleted and self._awaits(QUIET, quiet):
            return None
        durable.touch(self.path)
        return self._afresh(cursor)

    def _afresh(self, cursor: Cursor) -> Batch:
        self._credits = None
        return Batch(Cursor(retired=cursor.retired))

    def _begin_rewrite(self, cursor: Cursor, inode: int) -> Batch:
        self._credits, self._present = None, []
        if cursor.taken:
            with self._taken.open("a+b") as file:
                file.seek(0)
                self._credits = Counter(file.read(cursor.taken).splitlines(keepends=True))
        return Batch(Cursor(inode, taken=cursor.taken, rewritten=bool(cursor.taken), retired=cursor.retired))

    def _end_rewrite(self, cursor: Cursor, quiet: float) -> Batch | None:
        if not cursor.rewritten or self._awaits(QUIET, quiet):
            return None
        present, self._present, self._credits = self._present, [], None
        return Batch(replace(cursor, rewritten=False), digests=present, digests_are_all=True)

    def _advance(self, file: BinaryIO, cursor: Cursor, quiet: float) -> Batch | None:
        # A buffer of its own each time: an older one could hold bytes from before a rewrite.
        with open(file.fileno(), "rb", closefd=False) as buffered:
            taken = self._take(buffered, cursor.offset, quiet)
        if not taken:
            return None
        batch = Batch(replace(cursor, offset=taken[-1].end, mark=follow.mark(file.fileno(), taken[-1].end)))
        if not self._continues(file, cursor) or os.fstat(file.fileno()).st_size < taken[-1].end:
            return self._begin_rewrite(cursor, cursor.inode)
        for frame in _not_blank(taken):
            line = digest(frame)
            if self._credits is not None:
                self._present.append(line)
                if self._credits[line]:
                    self._credits[line] -= 1
                    continue
            batch.frames.append(frame)
            batch.digests.append(line)
        if taken[0].text and (joined := _joined(file, cursor.offset, taken[0].end)):
            batch.digests.append(digest(joined))
            if self._credits is not None:
                self._present.append(digest(joined))
        return batch

    def _take(self, file: BinaryIO, offset: int, quiet: float) -> list[Frame]:
        file.seek(offset)
        taken = []
        for frame in frames(file, quiet):
            taken.append(frame)
            if len(taken) >= _BATCH_LINES or frame.end - offset >= _BATCH_BYTES:
                break
        if not taken and file.tell() > offset and not self._awaits(QUIET, quiet):
            self._awaits(QUIET_IF_UNFINISHED, quiet)
        return taken

    def _awaits(self, needed: float, quiet: float) -> bool:
        if quiet < needed:
            self.look_again = min(needed - quiet, self.look_again or needed)
        return quiet < needed

    def _quiet(self, name: str, status: os.stat_result | None) -> float:
        """How long we have seen the file unchanged. By our own clock: its time stamp can be anything."""
        looks = status and stamp_from(status)
        if name not in self._changes or self._changes[name][0] != looks:
            self._changes[name] = looks, self._clock()
        return self._clock() - self._changes[name][1]


def _joined(file: BinaryIO, start: int, end: int) -> Frame | None:
    """A message after one with no newline shares its line, and after a rewrite the two would be read as one."""
    reach = min(start, 1 << 16)
    if before := os.pread(file.fileno(), reach, start - reach).rpartition(b"\n")[2]:
        return next(frames(io.BytesIO(before + os.pread(file.fileno(), end - start, start)), QUIET_IF_UNFINISHED), None)
    return None


def _not_blank(taken: list[Frame]) -> list[Frame]:
    return [frame for frame in taken if frame.text]
