"""Files that cannot be read or written just now. The agent is blocked meanwhile, and nothing is given up.

These blocks are held in memory, because the ledger may be what cannot be written.
"""

import asyncio
import errno
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from heartbeatd.base.errors import describe
from heartbeatd.mail.ledger import Block
from heartbeatd.mail.unusable import cause_of
from heartbeatd.supervisor import policy

if TYPE_CHECKING:
    from heartbeatd.supervisor.services import Context

log = logging.getLogger(__name__)
T = TypeVar("T")

_SHORT_LOCK = 2.0  # Another writer may hold a lock this long before that is worth a word.
_LONGEST_PAUSE = {"inbox": 1, "outbox": 1, "state_file": 1, "disk": 10}


class Troubles:
    """Repeats what fails with an OSError until it works, and says why the agent waits."""

    def __init__(self, context: "Context") -> None:
        self._context = context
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
                    await asyncio.sleep(min(policy.pace(self._context.settings.limits), _LONGEST_PAUSE[cause]))
                else:
                    self._end(caller)
                    return result
        finally:
            self._blocks.pop(caller, None)

    def _begin(self, caller: object, error: OSError) -> str:
        cause = cause_of(error)
        block = self._context.describe_block(cause, describe(error))
        is_news = not self._has(cause)
        self._blocks[caller] = block
        self._context.changed()
        if is_news:
            self._context.report_block(block)
            if cause == "inbox":  # Of the others, no notice can leave before they end.
                self._tell(self._context.block_notice(block))
        return cause

    def _end(self, caller: object) -> None:
        block = self._blocks.pop(caller, None)
        if not block or self._has(block.cause):
            return
        log.info("The %s can be used again", block.cause)
        self._context.changed()
        stored = self._context.queue.ledger.blocked
        if block.cause != "inbox" and not (stored and block.cause in stored.told):
            self._tell(f"{self._context.paths.name} was blocked, and has resumed. {block.reason}.")

    def _has(self, cause: str) -> bool:
        return any(block.cause == cause for block in self._blocks.values())

    def _tell(self, text: str) -> None:
        try:
            with self._context.queue.change() as ledger:
                self._context.queue.notice(ledger, text)
        except OSError as error:
            log.warning("Cannot store a notice: %s", describe(error))
