"""Reads the inbox whenever it changes."""

import asyncio
import logging

from heartbeatd.mail.inbox import Inbox
from heartbeatd.mail.intake import Intake
from heartbeatd.mail.message import Message
from heartbeatd.store import durable
from heartbeatd.store.watch import Bell, Watcher
from heartbeatd.supervisor.context import Context

log = logging.getLogger(__name__)
_LOGGED_SINGLY = 20


class Reception:
    def __init__(self, context: Context, watcher: Watcher) -> None:
        self._context = context
        self._watcher = watcher
        self._inbox = Inbox(context.queue.inbox, context.paths.taken)
        self._intake = Intake(context.queue, self._inbox, self._answer_at_once)
        self._bell = Bell()
        self._real_name: str | None = None  # The inbox may be a link. None until its folder is watched.

    async def run(self) -> None:
        while True:
            if await self._context.patiently(self.take):
                await asyncio.sleep(0)  # A long backlog must not starve the other loops.
            else:
                await self._bell.wait(self._inbox.look_again)

    def take(self) -> bool:
        """Commit one batch, and say whether there was one."""
        self._watcher.drain()
        if self._real_name is None:
            self._watch()
        accepted = self._intake.take(self._context.settings)
        if accepted:
            self._announce(accepted)
        return accepted is not None

    def _watch(self) -> None:
        real = self._inbox.path.resolve()
        for folder in {self._inbox.path.parent, real.parent}:
            durable.make_folder(folder)
            self._watcher.watch(folder, self._on_event)
        self._real_name = real.name

    def _on_event(self, name: str, deleted: bool) -> None:
        if name == self._inbox.path.name and deleted:
            self._inbox.note_deletion()
        if not name:
            self._real_name = None
        if name in ("", self._real_name) or (name.startswith("inbox.") and name.endswith(".jsonl")):
            self._bell.ring()

    def _answer_at_once(self, message: Message) -> str | None:
        replies = (companion.answer_at_once(message) for companion in self._context.companions)
        return next((reply for reply in replies if reply is not None), None)

    def _announce(self, accepted: list[Message]) -> None:
        if len(accepted) > _LOGGED_SINGLY:
            log.info("Accepted %d messages", len(accepted))
        for message in accepted:
            if len(accepted) <= _LOGGED_SINGLY:
                log.info("Accepted message %s", message.id, extra={"message_id": message.id})
                log.debug("Its text: %s", message.content[:2000], extra={"message_id": message.id})
            self._context.emit("message:received", message.described())
