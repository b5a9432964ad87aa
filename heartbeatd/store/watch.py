"""inotify as a hint: an event only asks for a scan, because the files are the truth."""

import asyncio
import ctypes
import errno
import os
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from inotify_simple import INotify, flags

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.store.files import steps_to

_CHANGES = flags.MODIFY | flags.CREATE | flags.MOVED_TO | flags.MOVED_FROM | flags.DELETE
_GONE = flags.DELETE_SELF | flags.MOVE_SELF
DELETION_ENDS_WITHIN = 0.1  # A file that we made again sooner would make `rm -r` fail.
_ABSOLUTE_AND_CANCEL_ON_SET = 3

# Gets a file's name and whether it was deleted. The name is "" when anything may have changed.
Listener = Callable[[str, bool], None]


class Watcher:
    """Watches folders, not files: a watch on a file dies when an editor replaces it."""

    def __init__(self) -> None:
        try:
            self._inotify = INotify(nonblocking=True)
        except OSError as error:
            raise HeartbeatError(
                f"cannot watch files: {error.strerror}. Raise the fs.inotify.max_user_instances sysctl"
            ) from None
        self._listeners: dict[int, set[Listener]] = {}
        asyncio.get_running_loop().add_reader(self._inotify.fileno(), self.drain)

    def watch(self, folder: Path, listener: Listener) -> None:
        """Safe to repeat, which is how a watch returns after its folder was replaced."""
        self._add(folder, _CHANGES | _GONE, listener)

    def watch_path(self, path: Path, listener: Callable[[], None]) -> None:
        """Hear when a path may lead elsewhere, or the file at its end changes under any name. Repeat it after that."""
        for step in steps_to(path):
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                own_changes = 0 if step.is_dir() and not step.is_symlink() else flags.MODIFY | flags.ATTRIB
                self._add(step, _GONE | own_changes | flags.DONT_FOLLOW, _OfItself(listener))

    def _add(self, path: Path, mask: int, listener: Listener) -> None:
        try:
            descriptor = self._inotify.add_watch(path, mask | flags.MASK_ADD)
        except OSError as error:
            if error.errno == errno.ENOSPC:  # That is not about the disk.
                raise OSError(errno.EMFILE, "raise the fs.inotify.max_user_watches sysctl", str(path)) from None
            error.filename = str(path)
            raise
        self._listeners.setdefault(descriptor, set()).add(listener)

    def drain(self) -> None:
        for event in self._inotify.read(timeout=0):
            overflowed = event.wd == -1
            listeners = set().union(*self._listeners.values()) if overflowed else self._listeners.get(event.wd, ())
            for listener in listeners:
                listener(event.name, bool(event.mask & flags.DELETE))
            if event.mask & flags.IGNORED:
                self._listeners.pop(event.wd, None)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._inotify.fileno())
        self._inotify.close()


@dataclass(frozen=True)
class _OfItself:
    """Passes on the events of what is watched, and not those of the files in it."""

    listener: Callable[[], None]

    def __call__(self, name: str, deleted: bool) -> None:
        if not name:
            self.listener()


class Bell:
    """Wakes one waiting loop. A ring while nobody waits is kept for the next wait."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    @property
    def is_rung(self) -> bool:
        return self._rung.is_set()

    def ring(self, *_: object) -> None:
        self._rung.set()

    async def wait(self, timeout: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._rung.wait()
        self._rung.clear()


def on_clock_jump(listener: Callable[[], None]) -> None:
    """asyncio's timers notice neither a suspend nor a clock that is set. The kernel cancels this timer on both."""
    libc = ctypes.CDLL(None)
    timer = libc.timerfd_create(time.CLOCK_REALTIME, os.O_NONBLOCK | os.O_CLOEXEC)
    never = struct.pack("4l", 0, 0, min(2**33, 2 ** (8 * struct.calcsize("l") - 1) - 1), 0)

    def jumped() -> None:
        with suppress(OSError):
            os.read(timer, 8)
        libc.timerfd_settime(timer, _ABSOLUTE_AND_CANCEL_ON_SET, never, None)
        listener()

    asyncio.get_running_loop().add_reader(timer, jumped)
    jumped()
