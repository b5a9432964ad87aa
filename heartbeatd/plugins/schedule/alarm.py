"""Waiting for a time on the wall clock, without polling."""

import asyncio
import math
import time
from contextlib import suppress


class Alarm:
    """Any number of waiters. Unlike a Bell it keeps no ring, so check and then wait with no `await` in between."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self, *_: object) -> None:
        self._rung.set()
        self._rung = asyncio.Event()

    async def wait(self, until: float = math.inf) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(None if until == math.inf else until - time.time()):
                await self._rung.wait()
