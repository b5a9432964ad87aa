"""What all the loops of one agent's daemon share."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import Settings
from heartbeatd.mail.history import Usage
from heartbeatd.mail.ledger import Block
from heartbeatd.mail.queue import Queue
from heartbeatd.supervisor import policy
from heartbeatd.supervisor.plugin import Companion, Emit, Source
from heartbeatd.supervisor.troubles import Troubles
from heartbeatd.system.processes import Children

log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass
class Context:
    paths: AgentPaths
    settings: Settings
    queue: Queue
    children: Children
    changed: Callable[[], None]  # Something that the status shows has changed.
    emit: Emit = lambda event, context: None
    sources: dict[str, Source] = field(default_factory=dict)
    companions: list[Companion] = field(default_factory=list)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)  # Held for a run, or for what must not overlap one.

    def __post_init__(self) -> None:
        self.troubles = Troubles(self)

    @property
    def workspace(self) -> Path:
        return self.settings.workspace_of(self.paths)

    @property
    def today(self) -> str:
        return self.settings.day(time.time())

    @property
    def spent_today(self) -> Usage:
        return self.queue.ledger.usage.get(self.today, Usage())

    @property
    def blocked(self) -> Block | None:
        return self.troubles.block or self.queue.ledger.blocked

    def describe_block(self, cause: str, detail: str, until: float = 0) -> Block:
        reason, remedy = policy.BLOCKS[cause]
        remedy = remedy.format(name=self.paths.name, runtime=self.paths.runtime)
        return Block(cause, f"{reason}: {detail.rstrip('.')}" if detail else reason, remedy, time.time(), until)

    def block_notice(self, block: Block) -> str:
        return (
            f"{self.paths.name} is blocked. {block.reason}.\n{block.remedy}. Messages wait, and it resumes by itself."
        )

    def report_block(self, block: Block) -> None:
        log.error("Blocked. %s. %s.", block.reason, block.remedy, extra={"cause": block.cause})
        self.emit("agent:blocked", {"cause": block.cause, "reason": block.reason, "remedy": block.remedy})

    async def patiently(self, write: Callable[[], T]) -> T:
        """Repeat a write until the disk takes it. Meanwhile the agent is blocked, and nothing is given up."""

        async def attempt() -> T:
            return write()

        return await self.troubles.outlast(attempt)
