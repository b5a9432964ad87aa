"""Files that cannot be read or written just now. The agent is blocked meanwhile, and nothing is given up.

These blocks are held in memory, because the ledger may be what cannot be written.
"""

import asyncio
import errno
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from heartbeatd.base.errors import describe
from heartbeatd.config.agent import Settings
from heartbeatd.mail.ledger import Block
from heartbeatd.mail.queue import Queue
from heartbeatd.mail.unusable import cause_of
from heartbeatd.supervisor import policy
from heartbeatd.supervisor.events import Blocked, StatusChanged
from heartbeatd.supervisor.remedies import block_notice, describe_block

log = logging.getLogger(__name__)
T = TypeVar("T")

_SHORT_LOCK = 2.0  # Another writer may hold a lock this long before that is worth a word.
_LONGEST_PAUSE = {"inbox": 1, "outbox": 1, "state_file": 1, "disk": 10}


class Troubles:
    """Repeats what fails with an OSError until it works, and says why the agent waits."""

    def __init__(self, queue: Queue, current_settings: Callable[[], Settings]) -> None:
        self._queue = queue
        self._settings = current_settings
        self._blocks: dict[object, Block] = {}  # One for each caller that waits.

    @property
    def block(self) -> Block | None:
        return next(iter(self._blocks.values()), None)

    async def outlast(self, action: Callable[[], Awaitable[T]]) -> T:
        caller, began = object(), time.monotonic()
        try:
            while True:
                try:
                    result = await action()
                except OSError as error:
                    if error.errno == errno.EWOULDBLOCK and time.monotonic() - began < _SHORT_LOCK:
                        await asyncio.sleep(0.02)
                        continue
                    cause = self._begin(caller, error)
                    await asyncio.sleep(min(policy.pace(self._settings().limits), _LONGEST_PAUSE[cause]))
                else:
                    self._end(caller)
                    return result
        finally:
            self._blocks.pop(caller, None)

    def _begin(self, caller: object, error: OSError) -> str:
        cause = cause_of(error)
        block = describe_block(self._queue.paths, cause, describe(error))
        is_news = not self._has(cause)
        self._blocks[caller] = block
        self._queue.events.publish(StatusChanged())
        if is_news:
            self._queue.events.publish(Blocked(block))
            if cause == "inbox":  # Of the others, no notice can leave before they end.
                self._tell(block_notice(self._queue.paths.name, block))
        return cause

    def _end(self, caller: object) -> None:
        block = self._blocks.pop(caller, None)
        if not block or self._has(block.cause):
            return
        log.info("The %s can be used again", block.cause)
        self._queue.events.publish(StatusChanged())
        stored = self._queue.ledger.blocked
        if block.cause != "inbox" and not (stored and block.cause in stored.told):
            self._tell(f"{self._queue.paths.name} was blocked, and has resumed. {block.reason}.")

    def _has(self, cause: str) -> bool:
        return any(block.cause == cause for block in self._blocks.values())

    def _tell(self, text: str) -> None:
        try:
            with self._queue.change() as ledger:
                self._queue.notice(ledger, text)
        except OSError as error:
            log.warning("Cannot store a notice: %s", describe(error))
