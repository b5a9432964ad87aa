"""Writes the outbox whenever the ledger owes it a line."""

from contextlib import suppress

from heartbeatd.mail.events import QueueChanged
from heartbeatd.store.watch import Bell, Watcher
from heartbeatd.supervisor.services import Services


class OutboxWriter:
    """The loop that keeps trying, and so the one that reports a broken outbox."""

    def __init__(self, services: Services, watcher: Watcher) -> None:
        self._services = services
        self._queue = services.queue
        self._watcher = watcher
        self._bell = Bell()
        services.events.subscribe(QueueChanged, self._bell.ring)

    async def run(self) -> None:
        while True:
            await self._services.retry_until_written(self._flush)
            await self._bell.wait()

    def _flush(self) -> None:
        self._queue.flush()
        self._queue.check_outbox()
        with suppress(OSError):  # So that a broken outbox shows before there is a line for it.
            self._watcher.watch(self._queue.outbox.parent, self._on_file_event)

    def _on_file_event(self, name: str, deleted: bool) -> None:
        if name in ("", self._queue.outbox.name):
            self._bell.ring()
