"""What all the loops of one agent's daemon share."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from heartbeatd.config.agent import Settings
from heartbeatd.errors import describe
from heartbeatd.mail import outbox
from heartbeatd.mail.history import Usage
from heartbeatd.mail.ledger import PEOPLE, Block, Entry
from heartbeatd.mail.outbox import Line
from heartbeatd.mail.queue import Queue
from heartbeatd.paths import AgentPaths
from heartbeatd.processes import Children
from heartbeatd.supervisor import policy
from heartbeatd.supervisor.seams import Companion, Emit, Source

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
    disk_trouble: Block | None = None  # Only in memory: the ledger cannot be written then.
    _waiting_for_disk: int = 0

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
        return self.disk_trouble or self.queue.ledger.blocked

    def notice_about(self, entry: Entry, text: str, **more: str) -> Line:
        """For its sender. One who came through no chat may not be watching, so then it goes to the operator."""
        if entry.source == PEOPLE and (entry.message.channel_id or not self.settings.notify):
            return outbox.answer(entry.message, "notice", text, **more)
        return outbox.announce(self.settings.notify, "notice", text, reply_to=entry.id, **more)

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
        try:
            return write()
        except OSError as error:
            if not self.disk_trouble:
                self.disk_trouble = self.describe_block("disk", describe(error))
                self.report_block(self.disk_trouble)
                self.changed()
        self._waiting_for_disk += 1
        try:
            while True:
                await asyncio.sleep(min(policy.pace(self.settings.limits), 10))
                try:
                    result = write()
                except OSError:
                    continue
                if self._waiting_for_disk == 1:
                    self._disk_is_back()
                return result
        finally:
            self._waiting_for_disk -= 1

    def _disk_is_back(self) -> None:
        trouble, self.disk_trouble = self.disk_trouble, None
        log.info("The disk can be written again")
        self.changed()
        try:
            with self.queue.change() as ledger:
                if trouble and not (ledger.blocked and "disk" in ledger.blocked.told):
                    self.queue.notice(ledger, f"{self.paths.name} was blocked, and has resumed. {trouble.reason}.")
        except OSError:
            log.warning("Cannot store the notice about the disk")
