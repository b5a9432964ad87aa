"""What an agent's daemon offers to the supervisor and to plug-ins."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeVar

from heartbeatd.base.errors import describe
from heartbeatd.base.events import EventStream
from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import Settings
from heartbeatd.mail.history import Usage
from heartbeatd.mail.ledger import Block, Entry
from heartbeatd.mail.queue import Queue
from heartbeatd.store.fence import Fence
from heartbeatd.supervisor.troubles import Troubles
from heartbeatd.system.processes import Children

log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass(frozen=True)
class Services:
    """The same for a daemon's whole life. It holds nothing of any run."""

    paths: AgentPaths
    current_settings: Callable[[], Settings]
    events: EventStream
    queue: Queue
    troubles: Troubles
    children: Children
    workspace_lock: asyncio.Lock  # Held for a run, or for work that must not overlap one.
    inbox_lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # A rotation in mid-read would pass for a rewrite.

    @classmethod
    def open(cls, paths: AgentPaths, current_settings: Callable[[], Settings], children: Children) -> Self:
        """The caller holds the agent's lock."""
        settings, events = current_settings(), EventStream()
        queue = Queue(paths, settings.io_dir_of(paths), settings.notify, events)
        return cls(paths, current_settings, events, queue, Troubles(queue, current_settings), children, asyncio.Lock())

    @property
    def settings(self) -> Settings:
        return self.current_settings()

    @property
    def workspace(self) -> Path:
        return self.settings.workspace_of(self.paths)

    @property
    def fence(self) -> Fence:
        return self.settings.fence_of(self.paths)

    @property
    def today(self) -> str:
        return self.settings.day(time.time())

    @property
    def spent_today(self) -> Usage:
        return self.queue.ledger.usage.get(self.today, Usage())

    @property
    def blocked(self) -> Block | None:
        return self.troubles.block or self.queue.ledger.blocked

    def notify(self, text: str, about: Entry | None = None) -> None:
        """A notice for the operator, or for the chat whose entry it is about."""
        try:
            with self.queue.change() as ledger:
                if about:
                    ledger.unsent += self.queue.notices_about(about, text)
                else:
                    self.queue.notice(ledger, text)
        except OSError as error:
            log.warning("Cannot store a notice: %s", describe(error))

    async def retry_until_written(self, write: Callable[[], T]) -> T:
        """Repeat a write until the disk takes it. Meanwhile the agent is blocked, and nothing is given up."""

        async def attempt() -> T:
            return write()

        return await self.troubles.outlast(attempt)
