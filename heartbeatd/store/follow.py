"""Following a JSONL file through its rotations.

`outbox.jsonl` is rotated by one rename, to `outbox.000001.jsonl`, `outbox.000002.jsonl` and so on. The live file's
generation is the number that it will get. The newest rotated file is never pruned, so numbers do not repeat.
"""

import os
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from heartbeatd.store import durable
from heartbeatd.store.files import open_to_read

_MARKED_BYTES = 4096


class Position(msgspec.Struct, frozen=True, order=True):
    """A place in a file that is rotated, with a `mark` of the bytes before it."""

    generation: int = 0
    offset: int = 0
    mark: int = 0


def mark(fd: int, offset: int) -> int:
    """A checksum of the bytes at the start and before `offset`, to notice that a file was rewritten."""
    size = min(offset, _MARKED_BYTES)
    return zlib.crc32(os.pread(fd, size, 0) + os.pread(fd, size, offset - size))


def rotated(path: Path) -> dict[int, Path]:
    """The rotated files by generation, oldest first."""
    try:
        names = os.listdir(path.parent)  # Every read comes here, and `glob` takes several times as long.
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return {}
    pattern = re.compile(rf"{re.escape(path.stem)}\.(\d{{6}}){re.escape(path.suffix)}")
    return dict(sorted((int(found[1]), path.with_name(found[0])) for found in map(pattern.fullmatch, names) if found))


def generation(path: Path) -> int:
    return max(rotated(path), default=0) + 1


def rotate(path: Path) -> None:
    durable.rename(path, path.with_name(f"{path.stem}.{generation(path):06}{path.suffix}"))
    durable.touch(path)


def end_of(path: Path) -> Position:
    number = generation(path)
    with suppress(FileNotFoundError), open_to_read(path) as file:
        size = file.seek(0, os.SEEK_END)
        return Position(number, size, mark(file.fileno(), size))
    return Position(number)


def lines_after(path: Path, position: Position) -> Iterator[tuple[bytes, Position]]:
    """Each whole line after `position`, with the position that follows it. A rewritten file is read from its start."""
    old = rotated(path)
    live = max(old, default=0) + 1
    start = min(position.generation, live)
    for number, source in (*old.items(), (live, path)):
        if number < start:
            continue
        with suppress(FileNotFoundError), open_to_read(source) as file:
            if number == live and generation(path) != live:
                return  # It was rotated just now. That is a change, so the caller will come back.
            if number == start and mark(file.fileno(), position.offset) == position.mark:
                file.seek(position.offset)
            while (line := file.readline()).endswith(b"\n"):
                yield line, Position(number, file.tell(), mark(file.fileno(), file.tell()))
