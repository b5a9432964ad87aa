"""Lets deliveries go before work that can wait, since all of the gateway shares one interpreter."""

import asyncio

_LONGEST_WAIT = 0.08  # By then a delivery only waits for the network.


class Lull:
    """The time between deliveries. However many there are, and however slow, one comes soon."""

    def __init__(self) -> None:
        self._is_on = asyncio.Event()
        self._is_on.set()
        self._timer: asyncio.TimerHandle | None = None

    def end(self) -> None:
        self._is_on.clear()
        self._timer = self._timer or asyncio.get_running_loop().call_later(_LONGEST_WAIT, self.begin)

    def begin(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        self._is_on.set()

    async def wait(self) -> None:
        await self._is_on.wait()
