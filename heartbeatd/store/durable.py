"""The only module that writes durably.

Invariant: when a function returns, its effect survives a power cut.
A crash inside `replace` leaves the old file whole, and perhaps a temporary file that the next call reuses.
A crash inside `append` or `write_at` leaves a torn tail, which the next call closes off or overwrites.
"""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from heartbeatd.store.files import is_still_at, open_regular, try_lock


class Disk:
    """The calls that change the disk. Tests put a subclass in `disk`, to record them or to inject faults."""

    def write(self, path: Path, fd: int, data: bytes) -> None:
        left = memoryview(data)
        while left:
            left = left[os.write(fd, left) :]

    def fsync(self, path: Path, fd: int) -> None:
        os.fsync(fd)

    def rename(self, source: Path, target: Path) -> None:
        os.replace(source, target)


disk = Disk()


def replace(path: Path, data: bytes, mode: int = 0o600) -> None:
    rename(_draft(path, data, mode, ".tmp"), path)


def create(path: Path, data: bytes, mode: int = 0o600) -> bool:
    """Make a file, whole, unless it exists. Says whether it was made."""
    if os.path.lexists(path):
        return False
    draft = _draft(path, data, mode, f".{os.getpid()}.tmp")
    try:
        os.link(draft, path, follow_symlinks=False)
    except FileExistsError:
        return False
    except OSError:  # Some file systems have no hard links.
        disk.rename(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)
    return True


def edit(path: Path, data: bytes) -> None:
    """Replace a file that belongs to someone else, keeping its mode and any link that leads to it."""
    real = path.resolve()
    mode = real.stat().st_mode & 0o777 if real.exists() else 0o600
    rename(_draft(real, data, mode, f".{os.getpid()}.tmp"), real)


def touch(path: Path) -> None:
    """Make an empty file, unless there is one. It follows a link."""
    make_folder(path.parent)
    os.close(open_regular(path, os.O_RDWR | os.O_CREAT))
    sync_folder(path.parent)


def append(path: Path, lines: bytes, patience: float = 10, follow: bool = True) -> None:
    """Add whole lines to a file that others may append to, or rotate. Waits `patience` seconds for their lock."""
    while True:
        make_folder(path.parent)
        with _opened(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | (0 if follow else os.O_NOFOLLOW)) as fd:
            if not try_lock(fd, fcntl.LOCK_EX, patience):
                raise OSError(errno.EWOULDBLOCK, "another process holds a lock on it")
            found = os.fstat(fd)
            if not is_still_at(path, fd):
                continue
            torn = found.st_size and os.pread(fd, 1, found.st_size - 1) != b"\n"
            data = b"\n" + lines if torn else lines
            try:
                disk.write(path, fd, data)
            except OSError:
                _take_back(fd, found.st_size, data)
                raise
            disk.fsync(path, fd)
        if not found.st_size:
            sync_folder(path.parent)
        return


def write_at(path: Path, offset: int, data: bytes) -> None:
    """Extend a file of our own from its committed length, dropping whatever an interrupted write left there."""
    make_folder(path.parent)
    with _opened(path, os.O_WRONLY | os.O_CREAT) as fd:
        if os.fstat(fd).st_size != offset:
            os.ftruncate(fd, offset)
        os.lseek(fd, offset, os.SEEK_SET)
        disk.write(path, fd, data)
        disk.fsync(path, fd)
    if not offset:
        sync_folder(path.parent)


def rename(source: Path, target: Path) -> None:
    make_folder(target.parent)
    try:
        disk.rename(source, target)
    except IsADirectoryError as error:
        error.filename = str(target)  # Python names the source, which is not at fault.
        raise
    for folder in dict.fromkeys((target.parent, source.parent)):
        sync_folder(folder)


def remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        path.unlink()
        sync_folder(path.parent)


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        try:
            path.mkdir(mode=0o700, exist_ok=True)
        except FileExistsError:
            raise NotADirectoryError(errno.ENOTDIR, "it is not a folder", str(path)) from None
        sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    with _opened(path, os.O_RDONLY | os.O_DIRECTORY) as fd:
        disk.fsync(path, fd)


def _draft(path: Path, data: bytes, mode: int, suffix: str) -> Path:
    make_folder(path.parent)
    draft = path.with_name(f".{path.name}{suffix}")
    try:
        with _opened(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW) as fd:
            os.fchmod(fd, mode)
            disk.write(draft, fd, data)
            disk.fsync(draft, fd)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    return draft


def _take_back(fd: int, size: int, data: bytes) -> None:
    """Undo a partial append, so that half a line is never read, unless another writer has added to it."""
    with suppress(OSError):
        if data.startswith(os.pread(fd, len(data) + 1, size)):
            os.ftruncate(fd, size)


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    fd = os.open(path, flags) if flags & os.O_DIRECTORY else open_regular(path, flags)
    try:
        yield fd
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        os.close(fd)
