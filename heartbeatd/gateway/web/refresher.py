"""Renders the pages that only keep themselves fresh: one at a time, and each address once for each change."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from heartbeatd.gateway.lull import Lull

T = TypeVar("T")

_KEPT = 1  # Seconds. Words that tell of time go stale with no change at all.


class Refresher(Generic[T]):
    """A result is shared only if its work began after the last `forget`."""

    def __init__(self, lull: Lull) -> None:
        self._lull = lull
        self._thread = ThreadPoolExecutor(1, "live-page")
        self._not_begun: dict[str, asyncio.Task[T]] = {}
        self._begun: dict[str, asyncio.Task[T]] = {}
        self._turn = asyncio.Lock()

    async def result_of(self, address: str, work: Callable[[], T]) -> T:
        if not (task := self._begun.get(address) or self._not_begun.get(address)):
            self._not_begun[address] = task = asyncio.create_task(self._in_turn(address, work))
            task.add_done_callback(lambda done: done.cancelled() or done.exception())  # All may have left.
        result = await asyncio.shield(task)
        await self._lull.wait()
        return result

    def forget(self) -> None:
        """Something has changed."""
        self._begun.clear()

    def close(self) -> None:
        for task in self._not_begun.values():
            task.cancel()
        self._thread.shutdown(wait=False)

    async def _in_turn(self, address: str, work: Callable[[], T]) -> T:
        async with self._turn:
            await self._lull.wait()
            loop = asyncio.get_running_loop()
            self._begun[address] = self._not_begun.pop(address)
            loop.call_later(_KEPT, self._begun.pop, address, None)
            return await loop.run_in_executor(self._thread, work)
