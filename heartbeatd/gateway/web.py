"""What the HTTP routes share: refusals as JSON, and limits on size and rate."""

import asyncio
import math
import time

from aiohttp import web

from heartbeatd.config.values import Size
from heartbeatd.errors import HeartbeatError

_TIME_FOR_A_BODY = 60


class Refusal(HeartbeatError):
    def __init__(self, status: int, text: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(text)
        self.status = status
        self.headers = headers or {}


class Allowance:
    """A token bucket that holds one minute's worth."""

    def __init__(self, per_minute: int, key: str) -> None:
        self._per_minute = per_minute
        self._key = key
        self._left = float(per_minute)
        self._at = time.monotonic()

    def spend(self) -> None:
        now = time.monotonic()
        self._left, self._at = min(self._per_minute, self._left + (now - self._at) * self._per_minute / 60), now
        if self._left < 1:
            wait = math.ceil((1 - self._left) * 60 / self._per_minute)
            text = f"cannot take more than {self._per_minute:,} a minute ({self._key}). Try again in {wait} s"
            raise Refusal(429, text, {"Retry-After": str(wait)})
        self._left -= 1


async def body_of(request: web.Request, limit: Size, key: str) -> bytes:
    """Refuses as soon as the size is known to be too large."""
    body = bytearray()
    try:
        async with asyncio.timeout(_TIME_FOR_A_BODY):
            while max(len(body), request.content_length or 0) <= limit:
                if not (block := await request.content.readany()):
                    return bytes(body)
                body += block
    except TimeoutError:
        raise Refusal(408, f"cannot take the request: its body took more than {_TIME_FOR_A_BODY} s") from None
    except (web.RequestPayloadError, ConnectionError):
        raise Refusal(400, "cannot take the request: its body is broken or cut short") from None
    raise Refusal(413, f"cannot take the request: it is larger than {limit} ({key}). Put the text in a file instead")
