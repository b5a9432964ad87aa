"""Locks are flock: the kernel drops one when its holder dies, so none is ever stale."""

import fcntl
import os
import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from heartbeatd.store import durable
from heartbeatd.store.files import is_still_at, open_to_read, try_lock


class Lock:
    """A lock on a file or folder. It is on the inode, so it must be taken again if the path is deleted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.was_lost = False
        self._fd: int | None = None

    def take(self, patience: float = 0) -> bool:
        """Say whether the lock is ours, now or within `patience` seconds."""
        if self._fd is not None:
            if is_still_at(self.path, self._fd):
                return True
            self.was_lost = True
            self.close()
        durable.make_folder(self.path.parent)
        fd = os.open(self.path, os.O_RDONLY if self.path.is_dir() else os.O_RDWR | os.O_CREAT, 0o600)
        if not try_lock(fd, fcntl.LOCK_EX, patience):
            os.close(fd)
            return False
        self._fd = fd
        return True

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
        self._fd = None


@contextmanager
def locked(path: Path, patience: float = 0) -> Iterator[bool]:
    """Hold the lock on a file or folder if it can be had within `patience` seconds, and say whether it could."""
    with closing(Lock(path)) as lock:
        yield lock.take(patience)


def has_writers(path: Path) -> bool | None:
    """Whether any process has the file open for writing; None where the file system cannot tell."""
    with open_to_read(path) as file:
        try:
            # The kernel refuses a read lease while there is a writer. Breaking a lease signals us: pick a harmless one.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return True
        except OSError:
            return None
    return False
