"""Opening and locking a file without hanging on it: someone may hold it, or have put a FIFO in its place."""

import errno
import fcntl
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

_MOST_LINKS = 40


def open_regular(path: Path | str, flags: int) -> int:
    """Like `os.open`, for a regular file alone."""
    try:
        fd = os.open(path, flags | os.O_NONBLOCK, 0o600)
    except OSError as error:
        if error.errno == errno.ENXIO:  # Its own words are "No such device or address".
            require_regular(path, os.stat(path))
        raise
    try:
        require_regular(path, os.fstat(fd))
    except OSError:
        os.close(fd)
        raise
    return fd


def open_fifo(path: Path | str, flags: int) -> int:
    """For a FIFO alone, and not through a link. Nothing that is done with it waits."""
    fd = os.open(path, flags | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY)
    if not stat.S_ISFIFO(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(errno.EINVAL, "it is not a FIFO", str(path))
    return fd


def open_unlinked(path: Path) -> BinaryIO:
    """To read a regular file that is not itself a link."""
    return open(path, "rb", opener=lambda name, flags: open_regular(name, flags | os.O_NOFOLLOW))


def open_to_read(path: Path, buffering: int = -1) -> BinaryIO:
    return open(path, "rb", buffering=buffering, opener=open_regular)


def read_regular(path: Path) -> bytes:
    """The whole of a file that someone else provides. A link to /dev/null is empty."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK | os.O_NOCTTY)) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode) and not os.path.samestat(status, os.stat(os.devnull)):
            raise OSError(errno.EINVAL, "Not a regular file", str(path))
        return file.read()


def require_regular(path: Path | str, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        kind = {stat.S_IFIFO: "a FIFO", stat.S_IFDIR: "a folder"}.get(stat.S_IFMT(status.st_mode), "a device or socket")
        raise OSError(errno.EINVAL, f"it is {kind}, not a regular file", str(path))


def try_lock(fd: int, kind: int, patience: float = 0) -> bool:
    """Say whether the flock was had, now or within `patience` seconds."""
    give_up = time.monotonic() + patience
    while True:
        try:
            fcntl.flock(fd, kind | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            if time.monotonic() >= give_up:
                return False
        time.sleep(0.002)


def is_still_at(path: Path, fd: int) -> bool:
    """Whether the path still leads to this open file."""
    try:
        return os.path.samestat(path.stat(), os.fstat(fd))
    except OSError:
        return False


def stamp(path: Path) -> tuple[int, ...]:
    """It changes when the file is written or replaced. Empty for one that cannot be looked at."""
    try:
        return stamp_from(path.stat())
    except (OSError, ValueError):
        return ()


def stamp_from(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def steps_to(path: Path) -> set[Path]:
    """Every folder and link that a path passes through, and its end."""
    steps: set[Path] = set()
    ahead = [path]
    for _ in range(_MOST_LINKS):
        if not ahead:
            break
        way = ahead.pop()
        for step in {way, *way.parents} - steps:
            steps.add(step)
            with suppress(OSError):
                ahead.append(step.parent / os.readlink(step))
    return steps


class TooLarge(Exception):
    """A file is over its limit."""


def open_checked(path: Path, limit: int, place: str, is_in_place: Callable[[Path], bool]) -> BinaryIO:
    """Raises ValueError for anything but an ordinary file whose real path is in that place.

    It is opened first and judged afterwards, so a link that is swapped in between cannot lead elsewhere.
    """
    fd = os.open(path, os.O_PATH)  # Opens nothing yet, so a FIFO or a device is harmless.
    try:
        status, handle = os.fstat(fd), Path(f"/proc/self/fd/{fd}")
        if not is_in_place(handle.readlink()):
            raise ValueError(f"it is outside {place}")
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("it is not an ordinary file")
        if status.st_size > limit:
            raise TooLarge
        return handle.open("rb")
    finally:
        os.close(fd)
