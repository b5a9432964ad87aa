"""Replacing a memory file while others may append to it, without a lock.

Invariant: no line is lost. The replaced file keeps a hidden name until its last writer has gone and what it gained is
carried over; after a crash, the next `carry_over` does that.
"""

import codecs
import os
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path

from heartbeatd.plugins.memory import files
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.store import durable, records
from heartbeatd.store.fence import Fence
from heartbeatd.store.locks import has_writers

_WAIT_FOR_WRITERS = 0.5


class InUse(OSError):
    """Another program is writing the file, so a later try may succeed."""


class Lines:
    """A file's lines as bytes, so that those which stay are written back as they were."""

    def __init__(self, data: bytes) -> None:
        self._codec = files.wide_codec(data)
        narrow = data.decode(self._codec).encode() if self._codec else data
        self._mark = codecs.BOM_UTF8 if narrow.startswith(codecs.BOM_UTF8) else b""
        self.all = narrow.removeprefix(self._mark).splitlines(keepends=True)

    def joined(self, lines: list[bytes]) -> bytes:
        narrow = self._mark + b"".join(lines)
        return narrow.decode().encode(self._codec) if self._codec else narrow


@contextmanager
def real_place(path: Path, fence: Fence) -> Iterator[Path]:
    """Where the file is, if it is a link."""
    with fence.place(path, follow=True) as place:
        yield place if fence else Path(os.path.realpath(place))


def wait_for_writers(path: Path, fence: Fence) -> None:
    if not _writers_leave(path, fence):
        raise InUse(f"another program has {os.path.realpath(path)} open for writing")


def swap(path: Path, fence: Fence, data: bytes, kept: bytes) -> None:
    draft = path.with_name(f".{path.name}.new")
    old = _old_name(path, data)
    status = path.stat()
    durable.replace(draft, kept, status.st_mode & 0o777)
    with suppress(OSError):
        os.chown(draft, status.st_uid, status.st_gid, follow_symlinks=False)
    with suppress(OSError):  # Some file systems have no hard links. There, the check below has to do.
        os.link(path, old, follow_symlinks=False)
        durable.sync_folder(path.parent)
    now = fence.read(path)
    is_unedited = (now.startswith(data) and os.path.samefile(path, old)) if old.exists() else now == data
    if not is_unedited:
        durable.remove(draft)
        durable.remove(old)
        raise InUse(f"{os.path.realpath(path)} was edited meanwhile")
    durable.rename(draft, path)


def carry_over(path: Path, folder: Folder) -> None:
    """Append to the file what was written to its forerunner after that was read."""
    for name in os.listdir(path.parent) if path.parent.is_dir() else ():
        if not (found := re.fullmatch(rf"\.{re.escape(path.name)}\.(\d+)-(\d+)\.old", name)):
            continue
        old, length = path.with_name(name), int(found[1])
        if path.exists() and os.path.samefile(path, old):
            durable.remove(old)
            continue
        is_final = _writers_leave(old, folder.fence)
        data = folder.fence.read(old)
        if zlib.crc32(data[:length]) != int(found[2]):  # It was rewritten, so there is no telling what is new.
            folder.fence.create(free_name(folder.archive / "MEMORY-edited.md"), data)
        elif gained := data[length:]:
            _append_once(path, folder.fence, gained, files.wide_codec(data))
        if is_final:
            durable.remove(old)
        else:
            durable.rename(old, _old_name(path, data))


def _append_once(path: Path, fence: Fence, gained: bytes, codec: str | None) -> None:
    if codec:
        files.append(path, fence, gained.decode(codec, "replace").replace("\r\n", "\n"))
    else:
        is_there = records.size_of(path) and b"\n" + ended(gained) in b"\n" + fence.read(path)
        fence.append(path, b"" if is_there else ended(gained))


def _old_name(path: Path, data: bytes) -> Path:
    """The hidden name of a replaced file says how much of it was read."""
    return path.with_name(f".{path.name}.{len(data)}-{zlib.crc32(data)}.old")


def free_name(path: Path) -> Path:
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(name for name in chain([path], numbered) if not os.path.lexists(name))


def _writers_leave(path: Path, fence: Fence) -> bool:
    give_up = time.monotonic() + _WAIT_FOR_WRITERS
    with fence.hold(path) as held:
        while has_writers(held):
            if time.monotonic() > give_up:
                return False
            time.sleep(0.002)
    return True


def ended(lines: bytes) -> bytes:
    return lines if lines.endswith(b"\n") else lines + b"\n"
