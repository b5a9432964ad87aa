"""The end of an inbox that its daemon has not read yet."""

import os
from collections.abc import Iterator
from pathlib import Path

from heartbeatd.mail.framing import QUIET_IF_UNFINISHED, frames
from heartbeatd.mail.inbox import Cursor
from heartbeatd.mail.ledger import Entry
from heartbeatd.mail.message import parse
from heartbeatd.store import follow
from heartbeatd.store.files import open_to_read

_COUNTED_EXACTLY = 64 * 1024


def unread(inbox: Path, cursor: Cursor) -> Iterator[Entry]:
    with open_to_read(inbox) as file:
        file.seek(_unread_from(file.fileno(), cursor))
        yield from (Entry(parse(frame.text, 0)) for frame in frames(file, QUIET_IF_UNFINISHED) if frame.text)


def _unread_from(fd: int, cursor: Cursor) -> int:
    return cursor.offset if follow.mark(fd, cursor.offset) == cursor.mark else 0


def count_unread(inbox: Path, cursor: Cursor) -> int:
    """Past a small size it counts lines, which is quick and nearly always the same."""
    if not inbox.exists():
        return 0
    with open_to_read(inbox) as file:
        start = file.seek(_unread_from(file.fileno(), cursor))
        if os.fstat(file.fileno()).st_size - start <= _COUNTED_EXACTLY:
            return sum(1 for frame in frames(file, QUIET_IF_UNFINISHED) if frame.text)
        return sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b""))
