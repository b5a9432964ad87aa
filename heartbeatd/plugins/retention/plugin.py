"""Applies the retention limits between runs. Files grow only with work, so it needs no timer."""

import asyncio
import gc
import logging
import time

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.claude import litter
from heartbeatd.claude.environment import home_of
from heartbeatd.claude.home import id_prefix
from heartbeatd.mail import retention, threads
from heartbeatd.mail.clock import CautiousClock
from heartbeatd.mail.events import Closed
from heartbeatd.store import records
from heartbeatd.supervisor.plugin import Plugin
from heartbeatd.supervisor.services import Services
from heartbeatd.system import allocator

log = logging.getLogger(__name__)

_PRUNE_AFTER_SECONDS = 3600
_PRUNE_AFTER_ENTRIES = 10


class RetentionPlugin(Plugin):
    """Rotates after each entry that closes, and prunes after every tenth, or an hour."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._clock = CautiousClock(services.paths.state, services.paths.ledger)
        self._due = True
        self._pruned = float("-inf")
        self._closed_since = 0
        services.events.subscribe(Closed, self._on_closed)

    async def between_runs(self) -> None:
        if not self._due:
            return
        self._due, queue = False, self.services.queue
        try:
            await self._rotate()
            # A sender who answers each reply at once leaves the inbox unread just now, so look again once it is read.
            self._due = records.size_of(queue.inbox) > queue.ledger.inbox.offset
            if self._closed_since >= _PRUNE_AFTER_ENTRIES or time.monotonic() - self._pruned > _PRUNE_AFTER_SECONDS:
                self._pruned, self._closed_since = time.monotonic(), 0
                now = self._clock.now()
                queue.forget_old_ids(now)
                await asyncio.to_thread(self._prune, now)
                gc.collect()  # Ended sessions hold cycles that Python is slow to collect.
            if not self._closed_since or not queue.ledger.entries:
                allocator.give_back_memory()
        except (OSError, HeartbeatError) as error:
            log.warning("Cannot rotate or prune files: %s", error)

    def _on_closed(self, _: Closed) -> None:
        self._due = True
        self._closed_since += 1

    async def _rotate(self) -> None:
        queue, limits = self.services.queue, self.services.settings.retention
        if limits.rotate_io_dir or queue.inbox.parent == queue.paths.state:
            async with self.services.inbox_lock:
                retention.rotate_inbox(queue, limits, time.time())
            retention.rotate_outbox(queue, limits)

    def _prune(self, now: float) -> None:
        settings = self.services.settings
        limits = settings.retention
        retention.prune(self.services.queue, limits, now)
        home = home_of(self.services.paths, settings)
        keep = threads.live_sessions(self.services.paths.threads)
        keep |= {run.id for entry in self.services.queue.ledger.entries for run in entry.runs if run.knows is not None}
        home.prune(id_prefix(self.services.paths.key), now - limits.transcripts, limits.transcripts_size, keep)
        litter.sweep(home, self.services.paths, self.services.workspace, time.time())
