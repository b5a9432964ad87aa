"""The HTTP server's connections: how many there may be, and how long each may take over its headers.

Invariant: clients never hold all of the descriptors, and a newcomer always gets in, since the idlest gives way.
"""

import asyncio
import logging
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from aiohttp import web

log = logging.getLogger(__name__)

_TIME_FOR_HEADERS = 10
_MOST = 2048
_OTHER_DESCRIPTORS = 320  # For chats, deliveries, files and uploads.
_MOST_LARGE_UPLOADS = 32
_BACKLOG = 1024
_ACCEPTED_AT_ONCE = 8
_QUIET = 600  # After this long, a crowd is a new one, and is logged again.


class Connection(asyncio.Protocol):
    """Stands between a socket and aiohttp, to see when the client was last heard."""

    def __init__(self, handler: asyncio.Protocol, everyone: "Connections") -> None:
        self.last_heard = time.monotonic()
        self.is_known = False  # It has shown the token or a good signature.
        self.is_owed_an_answer = False  # It is known, has sent its whole request, and is silent with good reason.
        self.is_uploading = False
        self._handler = handler
        self._everyone = everyone
        self._is_in_request = False
        self._deadline: asyncio.TimerHandle | None = None

    @staticmethod
    def of(request: web.Request) -> "Connection":
        protocol = request.transport.get_protocol() if request.transport else None
        if not isinstance(protocol, Connection):
            raise ConnectionResetError("the client has gone")
        return protocol

    @contextmanager
    def in_request(self) -> Iterator[None]:
        """From the end of a request's headers until its answer."""
        self._stop_deadline()
        self._is_in_request = True
        try:
            yield
        finally:
            self._is_in_request = self.is_owed_an_answer = self.is_uploading = False
            self.last_heard = time.monotonic()

    def spare(self) -> None:
        """The request is whole and its sender is known, so it gives way to nobody."""
        self.is_known = self.is_owed_an_answer = True
        self.is_uploading = False

    def begin_large_upload(self) -> None:
        self._everyone.make_room_for_upload()
        self.is_uploading = True

    def abort(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport
        self._handler.connection_made(transport)
        self._start_deadline()
        self._everyone.add(self)

    def data_received(self, data: bytes) -> None:
        self.last_heard = time.monotonic()
        if not self._is_in_request and not self._deadline:
            self._start_deadline()
        self._handler.data_received(data)

    def eof_received(self) -> bool | None:
        return self._handler.eof_received()

    def pause_writing(self) -> None:
        self._handler.pause_writing()

    def resume_writing(self) -> None:
        self._handler.resume_writing()

    def connection_lost(self, error: Exception | None) -> None:
        self._stop_deadline()
        self._everyone.discard(self)
        self._handler.connection_lost(error)

    def _start_deadline(self) -> None:
        why = f"its headers took more than {_TIME_FOR_HEADERS} s"
        self._deadline = asyncio.get_running_loop().call_later(_TIME_FOR_HEADERS, self._everyone.shed, self, why)

    def _stop_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None


class Connections:
    """All that are open, kept within what the limit on descriptors allows."""

    def __init__(self, on_shed: Callable[[], None]) -> None:
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.most = min(_MOST, max(descriptors // 2, descriptors - _OTHER_DESCRIPTORS))
        self._open: set[Connection] = set()
        self._on_shed = on_shed
        self._last_shed = float("-inf")

    async def listen(self, new_handler: Callable[[], asyncio.Protocol], host: str, port: int) -> asyncio.Server:
        # asyncio accepts a whole backlog before we see any of it. So it is told a short one, and the kernel a long one.
        server = await asyncio.get_running_loop().create_server(
            lambda: Connection(new_handler(), self), host, port, backlog=_ACCEPTED_AT_ONCE
        )
        for each in server.sockets:
            with each.dup() as listener:
                listener.listen(_BACKLOG)
        return server

    def add(self, connection: Connection) -> None:
        self._open.add(connection)
        if len(self._open) > self.most:
            idle = [each for each in self._open if not each.is_owed_an_answer]
            strangers = [each for each in idle if not each.is_known]
            # A few strangers are no crowd: every honest client begins as one.
            crowd = strangers if len(strangers) > self.most // 8 else idle
            self.shed(_idlest(crowd), f"it was the idlest of more than {self.most}")

    def discard(self, connection: Connection) -> None:
        self._open.discard(connection)

    def make_room_for_upload(self) -> None:
        uploads = [each for each in self._open if each.is_uploading]
        if len(uploads) >= _MOST_LARGE_UPLOADS:
            self.shed(_idlest(uploads), f"it was the idlest of {_MOST_LARGE_UPLOADS} large uploads")

    def shed(self, connection: Connection, why: str) -> None:
        self.discard(connection)
        connection.abort()
        self._on_shed()
        if time.monotonic() - self._last_shed > _QUIET:
            log.warning("Closed an HTTP connection: %s. More of them are only counted, as refused in /metrics", why)
        self._last_shed = time.monotonic()

    def close(self) -> None:
        for connection in list(self._open):
            connection.abort()


def _idlest(connections: list[Connection]) -> Connection:
    return min(connections, key=lambda each: each.last_heard)
