"""Applies the commands that arrive in the agent's `control/` folder."""

import asyncio
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.daemon.inbox_reader import InboxReader
from heartbeatd.daemon.status import StatusWriter
from heartbeatd.mail import control
from heartbeatd.mail.commands import queue_commands
from heartbeatd.store import durable
from heartbeatd.store.watch import DELETION_ENDS_WITHIN, Bell, Watcher
from heartbeatd.supervisor.events import StateLost
from heartbeatd.supervisor.plugin import Plugin
from heartbeatd.supervisor.services import Services
from heartbeatd.supervisor.supervisor import Supervisor

log = logging.getLogger(__name__)


class CommandReader:
    """Knows the queue's commands, `approve` and `deny`, and those of the plug-ins."""

    def __init__(
        self,
        services: Services,
        watcher: Watcher,
        plugins: Sequence[Plugin],
        supervisor: Supervisor,
        inbox: InboxReader,
        status: StatusWriter,
    ) -> None:
        self._services = services
        self._watcher = watcher
        self._supervisor = supervisor
        self._inbox = inbox
        self._status = status
        self._bell = Bell()
        self._handlers = queue_commands(services.queue, daemon_runs=True)
        self._handlers |= {"approve": partial(self._decide, True), "deny": partial(self._decide, False)}
        for plugin in plugins:
            self._handlers.update(plugin.commands())
        services.events.subscribe(StateLost, self._bell.ring)

    def watch(self) -> None:
        durable.make_folder(self._services.paths.control)
        self._watcher.watch(self._services.paths.control, self._bell.ring)

    async def run(self) -> None:
        while True:
            await self._services.troubles.outlast(self._apply_waiting)
            await self._bell.wait()
            if not os.path.isdir(self._services.paths.control):
                await asyncio.sleep(DELETION_ENDS_WITHIN)

    async def _apply_waiting(self) -> None:
        self.watch()
        paths = self._services.paths
        if commands := control.waiting(paths):
            await self._inbox.catch_up()  # One may be about a message that was sent a moment ago.
            control.apply_all(paths, commands, {verb: partial(self._apply, verb) for verb in self._handlers})

    def _apply(self, verb: str, **arguments: str) -> str:
        """When heartbeatctl returns, the outbox and the status already show what it did."""
        result = self._handlers[verb](**arguments)
        if verb == "resume":
            self._supervisor.blocks.check_now()
        with suppress(OSError):  # The command has acted. The outbox's writer reports this, and tries again.
            self._services.queue.flush()
        self._status.write()
        log.info("Applied the command %s", verb)
        return result

    def _decide(self, allow: bool, id: str) -> str:
        if not self._supervisor.current:
            raise HeartbeatError(f"cannot decide on {id}: no request is waiting. It may have timed out")
        return self._supervisor.current.approvals.decide(id, allow)
