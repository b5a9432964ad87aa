"""Waiting for a time on the wall clock, without polling."""

import asyncio
import ctypes
import math
import os
import struct
import time
from collections.abc import Callable
from contextlib import suppress

_ABSOLUTE_AND_CANCEL_ON_SET = 3


class Alarm:
    """Any number of waiters. Unlike a Bell it keeps no ring, so check and then wait with no `await` in between."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self._rung.set()
        self._rung = asyncio.Event()

    async def wait(self, until: float = math.inf) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(None if until == math.inf else until - time.time()):
                await self._rung.wait()


def on_clock_jump(listener: Callable[[], None]) -> None:
    """asyncio's timers notice neither a suspend nor a clock that is set. The kernel cancels this timer on both."""
    libc = ctypes.CDLL(None)
    timer = libc.timerfd_create(time.CLOCK_REALTIME, os.O_NONBLOCK | os.O_CLOEXEC)
    never = struct.pack("4l", 0, 0, min(2**33, 2 ** (8 * struct.calcsize("l") - 1) - 1), 0)

    def jumped() -> None:
        with suppress(OSError):
            os.read(timer, 8)
        libc.timerfd_settime(timer, _ABSOLUTE_AND_CANCEL_ON_SET, never, None)
        listener()

    asyncio.get_running_loop().add_reader(timer, jumped)
    jumped()
