"""Locks are flock: the kernel drops one when its holder dies, so none is ever stale."""

import fcntl
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from heartbeatd.store import durable


@contextmanager
def locked(path: Path, patience: float = 0) -> Iterator[bool]:
    """Hold the lock on a file or folder if it can be had within `patience` seconds, and say whether it could."""
    durable.make_folder(path.parent)
    fd = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o600)
    try:
        give_up = time.monotonic() + patience
        while not (held := try_lock(fd, fcntl.LOCK_EX)) and time.monotonic() < give_up:
            time.sleep(0.02)
        yield held
    finally:
        os.close(fd)


def try_lock(fd: int, kind: int) -> bool:
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def has_writers(path: Path) -> bool | None:
    """Whether any process has the file open for writing; None where the file system cannot tell."""
    with path.open("rb") as file:
        try:
            # The kernel refuses a read lease while there is a writer. Breaking a lease signals us: pick a harmless one.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return True
        except OSError:
            return None
    return False
