"""Applies the retention limits between runs. Files grow only with work, so it needs no timer."""

import asyncio
import ctypes
import gc
import logging
import time

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.claude.launch import home_of
from heartbeatd.claude.session import id_prefix
from heartbeatd.mail import retention
from heartbeatd.mail.clock import CautiousClock
from heartbeatd.mail.history import Record
from heartbeatd.store import records
from heartbeatd.supervisor.services import Context

log = logging.getLogger(__name__)

_PRUNE_AFTER_SECONDS = 3600
_PRUNE_AFTER_ENTRIES = 10
_LIBC = ctypes.CDLL(None)


class Tidier:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._clock = CautiousClock(context.paths.state, context.paths.ledger)
        self._due = True
        self._pruned = float("-inf")
        self._closed_since = 0
        context.queue.on_closed.append(self._on_closed)

    async def tidy(self) -> None:
        if not self._due:
            return
        self._due, queue = False, self._context.queue
        try:
            self._rotate()
            # A sender who answers each reply at once leaves the inbox unread just now, so look again once it is read.
            self._due = records.size_of(queue.inbox) > queue.ledger.inbox.offset
            if self._closed_since >= _PRUNE_AFTER_ENTRIES or time.monotonic() - self._pruned > _PRUNE_AFTER_SECONDS:
                self._pruned, self._closed_since = time.monotonic(), 0
                now = self._clock.now()
                queue.forget_old_ids(now)
                await asyncio.to_thread(self._prune, now)
                _give_back_memory()
        except (OSError, HeartbeatError) as error:
            log.warning("Cannot rotate or prune files: %s", error)

    def _on_closed(self, _: Record) -> None:
        self._due = True
        self._closed_since += 1

    def _rotate(self) -> None:
        queue, limits = self._context.queue, self._context.settings.retention
        if limits.rotate_io_dir or queue.inbox.parent == queue.paths.state:
            retention.rotate_inbox(queue, limits, time.time())
            retention.rotate_outbox(queue, limits)

    def _prune(self, now: float) -> None:
        settings = self._context.settings
        limits = settings.retention
        retention.prune(self._context.queue, limits, now)
        home = home_of(settings.claude)
        home.prune(id_prefix(self._context.paths.key), now - limits.transcripts, limits.transcripts_size)
        home.remove_stale_watch_tests(time.time())


def _give_back_memory() -> None:
    """Ended sessions hold cycles that Python is slow to collect, and glibc keeps what is freed unless asked."""
    gc.collect()
    if trim := getattr(_LIBC, "malloc_trim", None):
        trim(0)
