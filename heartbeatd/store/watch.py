"""inotify as a hint: an event only asks for a scan, because the files are the truth."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from inotify_simple import INotify, flags

from heartbeatd.errors import HeartbeatError

_CHANGES = flags.MODIFY | flags.CREATE | flags.MOVED_TO | flags.MOVED_FROM | flags.DELETE
_FOLDER_GONE = flags.DELETE_SELF | flags.MOVE_SELF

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
        self._listeners.setdefault(self._inotify.add_watch(folder, _CHANGES | _FOLDER_GONE), set()).add(listener)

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


class Bell:
    """Wakes one waiting loop. A ring while nobody waits is kept for the next wait."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self, *_: object) -> None:
        self._rung.set()

    async def wait(self, timeout: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._rung.wait()
        self._rung.clear()
