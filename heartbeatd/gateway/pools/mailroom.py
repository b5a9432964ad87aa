"""The files that a pool has like any agent: its inbox, its commands, its status and their retention."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.config.agent import Settings
from heartbeatd.mail import control, retention
from heartbeatd.mail.clock import CautiousClock
from heartbeatd.mail.inbox import Inbox
from heartbeatd.mail.intake import Intake
from heartbeatd.mail.queue import Queue
from heartbeatd.store import durable
from heartbeatd.store.watch import Watcher

log = logging.getLogger(__name__)

_PRUNE_AFTER = 3600


class Mailroom:
    """Only the pool's own task calls it, so the queue has one user even while a thread does the work."""

    def __init__(self, queue: Queue, knows_models: bool, ring: Callable[[], None]) -> None:
        self.inbox = Inbox(queue.inbox, queue.paths.taken)
        self._queue = queue
        self._knows_models = knows_models
        self._ring = ring
        self._intake = Intake(queue, self.inbox)
        self._clock = CautiousClock(queue.paths.state, queue.paths.ledger)
        self._has_mail = self._has_commands = True
        self._was_deleted = False
        self._pruned = float("-inf")

    def watch(self, watcher: Watcher) -> None:
        """Safe to repeat. It also makes up for an event that was missed."""
        self._has_mail = self._has_commands = True
        durable.make_folder(self._queue.paths.control)
        watcher.watch(self._queue.paths.control, self._on_command)
        watcher.watch(self._queue.paths.state, self._on_file)

    async def take_mail(self, settings: Settings) -> bool:
        """Commit one batch, and say whether there was one."""
        if not self._has_mail and self.inbox.look_again is None:
            return False
        self._has_mail = False
        if self._was_deleted:
            self._was_deleted = False
            self.inbox.note_deletion()
        if not (arrival := await asyncio.to_thread(self._intake.read)):
            return False
        self._on_file("", False)
        self._intake.accept(arrival, settings, self._knows_models)
        return True

    async def apply_commands(self, settings: Settings, handlers: Mapping[str, control.Handler]) -> None:
        if self._has_commands:
            self._has_commands = False
            if commands := control.waiting(self._queue.paths):
                self._has_mail = True
                while await self.take_mail(settings):  # One may be about a message that was sent a moment ago.
                    pass
                await asyncio.to_thread(control.apply_all, self._queue.paths, commands, handlers)

    async def tidy(self, settings: Settings) -> None:
        queue, limits = self._queue, settings.retention
        try:
            retention.rotate_inbox(queue, limits, time.time())
            retention.rotate_outbox(queue, limits)
            if time.monotonic() - self._pruned > _PRUNE_AFTER:
                self._pruned = time.monotonic()
                await asyncio.to_thread(self._prune, settings, self._clock.now())
        except (OSError, HeartbeatError) as error:
            log.warning("Cannot rotate or prune the files of %s: %s", queue.paths.name, error)

    def _prune(self, settings: Settings, now: float) -> None:
        self._queue.forget_old_ids(now)
        retention.prune(self._queue, settings.retention, now)

    def _on_file(self, name: str, deleted: bool) -> None:
        self._was_deleted |= deleted and name == self.inbox.path.name
        if not name or (name.startswith("inbox.") and name.endswith(".jsonl")):
            self._has_mail = True
            self._ring()

    def _on_command(self, name: str, deleted: bool) -> None:
        if name.endswith(".json") and not deleted:
            self._has_commands = True
            self._ring()
