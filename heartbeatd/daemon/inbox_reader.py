"""Reads the inbox whenever it changes."""

import asyncio
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from heartbeatd.mail.events import Accepted
from heartbeatd.mail.inbox import Inbox
from heartbeatd.mail.intake import Intake
from heartbeatd.mail.message import Message
from heartbeatd.mail.unusable import using
from heartbeatd.store import durable
from heartbeatd.store.watch import DELETION_ENDS_WITHIN, Bell, Watcher
from heartbeatd.supervisor.plugin import Plugin
from heartbeatd.supervisor.services import Services

log = logging.getLogger(__name__)
_LOGGED_SINGLY = 20


class InboxReader:
    """The loop that feeds the queue."""

    def __init__(self, services: Services, watcher: Watcher, plugins: Sequence[Plugin]) -> None:
        self._plugins = plugins
        self._services = services
        self._watcher = watcher
        self._inbox = Inbox(services.queue.inbox, services.paths.taken)
        self._intake = Intake(services.queue, self._inbox, self._answer_at_once)
        self._bell = Bell()
        self._was_deleted = False

    async def run(self) -> None:
        while True:
            if not await self._services.troubles.outlast(self.take):
                await self._bell.wait(self._inbox.look_again)

    async def catch_up(self) -> None:
        """Take all that can be taken now. It is `run` that reports a broken inbox."""
        with suppress(OSError):
            while await self.take():
                pass

    async def take(self) -> bool:
        """Commit one batch, and say whether there was one."""
        async with self._services.inbox_lock:
            self._watcher.drain()
            if self._was_deleted:
                if not os.path.lexists(self._inbox.path):
                    await asyncio.sleep(DELETION_ENDS_WITHIN)
                self._was_deleted = False
                self._inbox.note_deletion()
            with using("inbox"):
                self._watch()
            arrival = await asyncio.to_thread(self._intake.read)  # One line can take seconds.
            if arrival:
                self._announce(self._intake.accept(arrival, self._services.settings))
            return arrival is not None

    def _watch(self) -> None:
        """Each time anew, since the inbox may have become a link, or its folder another."""
        path = self._inbox.path
        durable.make_folder(path.parent)
        self._watcher.watch(path.parent, self._on_event)
        if path.is_symlink():
            durable.make_folder(Path(os.path.realpath(path)).parent)
        self._watcher.watch_path(path, self._bell.ring)

    def _on_event(self, name: str, deleted: bool) -> None:
        self._was_deleted |= deleted and name == self._inbox.path.name
        if not name or (name.startswith("inbox.") and name.endswith(".jsonl")):
            self._bell.ring()

    def _answer_at_once(self, message: Message) -> str | None:
        replies = (plugin.answer_at_once(message) for plugin in self._plugins)
        return next((reply for reply in replies if reply is not None), None)

    def _announce(self, accepted: list[Message]) -> None:
        if len(accepted) > _LOGGED_SINGLY:
            log.info("Accepted %d messages", len(accepted))
        for message in accepted:
            if len(accepted) <= _LOGGED_SINGLY:
                log.info("Accepted message %s", message.id, extra={"message_id": message.id})
                log.debug("Its text: %s", message.content[:2000], extra={"message_id": message.id})
            self._services.events.publish(Accepted(message))
