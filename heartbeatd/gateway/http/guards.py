"""What the HTTP routes share: refusals as JSON, and limits on size and rate."""

import asyncio
import math
import time
from typing import IO

from aiohttp import web

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.config.values import Size
from heartbeatd.gateway.http.connections import Connection

IN_MEMORY = 256 * 1024
_TIME_FOR_A_BODY = 60


class HttpError(HeartbeatError):
    """A request that is refused, with the status of the answer."""

    def __init__(self, status: int, text: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(text)
        self.status = status
        self.headers = headers or {}


class RateLimit:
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
            raise HttpError(429, text, {"Retry-After": str(wait)})
        self._left -= 1


async def read_body(request: web.Request, file: IO[bytes], limit: Size, key: str, is_stranger: bool = False) -> None:
    """Refuses as soon as it is known to be too large. Past IN_MEMORY, a stranger's is one of the few large uploads."""
    connection = Connection.of(request)
    too_large = f"cannot take the request: it is larger than {limit} ({key}). Put the text in a file instead"
    if (request.content_length or 0) > limit:
        raise HttpError(413, too_large)
    try:
        async with asyncio.timeout(_TIME_FOR_A_BODY):
            async for block in request.content.iter_any():
                size = file.tell() + len(block)
                if size > limit:
                    raise HttpError(413, too_large)
                if is_stranger and size > IN_MEMORY and not connection.is_uploading:
                    connection.begin_large_upload()
                file.write(block)
    except TimeoutError:
        raise HttpError(408, f"cannot take the request: its body took more than {_TIME_FOR_A_BODY} s") from None
    except (web.RequestPayloadError, ConnectionError):
        raise HttpError(400, "cannot take the request: its body is broken or cut short") from None
