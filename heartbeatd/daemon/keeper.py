"""Keeps an agent's folders and locks in place while its daemon runs, whoever deletes or moves them."""

import asyncio
import logging
import time

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import count
from heartbeatd.mail.status import StatusFile
from heartbeatd.store import durable
from heartbeatd.store.locks import Lock
from heartbeatd.store.watch import DELETION_ENDS_WITHIN, Bell, Watcher
from heartbeatd.supervisor.events import StateLost, StatusChanged
from heartbeatd.supervisor.services import Services

log = logging.getLogger(__name__)

_COMMAND_ENDS_WITHIN = 5  # With no daemon in sight, heartbeatctl takes the lock for a moment.


class Displaced(HeartbeatError):
    """Another daemon has taken this one's place, so this one must touch nothing more."""


class Keeper:
    """Watches the state folder, and makes it again from what the daemon holds in memory."""

    def __init__(self, services: Services, watcher: Watcher, locks: tuple[Lock, Lock], status: StatusFile) -> None:
        self._services = services
        self._watcher = watcher
        self._lock, self._io_lock = locks
        self._status = status
        self._bell = Bell()

    async def run(self) -> None:
        while True:
            await self._services.troubles.outlast(self._restore)
            await self._bell.wait()
            await asyncio.sleep(DELETION_ENDS_WITHIN)

    async def _restore(self) -> None:
        paths, queue = self._services.paths, self._services.queue
        await self._take(self._lock)
        durable.make_folder(self._io_lock.path)
        await self._take(self._io_lock)
        for folder in (paths.state, self._io_lock.path):
            self._watcher.watch(folder, self._on_event)
            self._watcher.watch_path(folder, self._bell.ring)
        if self._status.reopen_if_gone():
            self._services.events.publish(StatusChanged())
        if not paths.ledger.exists() or self._lock.was_lost:
            self._store_again(queue.drop_lost_backlog())
            self._lock.was_lost = False

    async def _take(self, lock: Lock) -> None:
        give_up = time.monotonic() + _COMMAND_ENDS_WITHIN
        while not lock.take():
            if time.monotonic() > give_up or self._status.is_anothers():
                raise Displaced(f"cannot go on: {lock.path} was deleted, and another daemon has its lock now")
            await asyncio.sleep(0.02)

    def _store_again(self, lost: int) -> None:
        paths, queue = self._services.paths, self._services.queue
        text = f"Files in {paths.state} were deleted or moved while {paths.name} ran. It has stored its queue again."
        if not paths.history.exists():
            text += " Its history is gone."
        if lost:
            text += f" Lost with them: {count(lost, 'waiting message')}. Send again what has had no reply."
        self._services.events.publish(StateLost())
        with queue.change() as ledger:
            queue.notice(ledger, text)
        log.error(text)

    def _on_event(self, name: str, deleted: bool) -> None:
        if deleted or name in ("", self._lock.path.name):
            self._bell.ring()
