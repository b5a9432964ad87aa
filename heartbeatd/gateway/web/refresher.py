"""Renders the pages that only keep themselves fresh: one at a time, and once for all who wait for the same one."""

import asyncio
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

T = TypeVar("T")


class Refresher(Generic[T]):
    """Only work that has not begun is shared, so nobody gets a result that is older than their request."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "live-page")
        self._not_begun: dict[Hashable, asyncio.Task[T]] = {}
        self._turn = asyncio.Lock()

    async def result_of(self, key: Hashable, work: Callable[[], T]) -> T:
        if key not in self._not_begun:
            self._not_begun[key] = task = asyncio.create_task(self._in_turn(key, work))
            task.add_done_callback(lambda done: done.cancelled() or done.exception())  # All may have left.
        return await asyncio.shield(self._not_begun[key])

    def close(self) -> None:
        for task in self._not_begun.values():
            task.cancel()
        self._thread.shutdown(wait=False)

    async def _in_turn(self, key: Hashable, work: Callable[[], T]) -> T:
        async with self._turn:
            del self._not_begun[key]
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
