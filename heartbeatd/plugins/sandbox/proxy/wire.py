"""One HTTP/1.1 connection, to a client or to a server."""

import asyncio
from collections.abc import Iterable
from typing import Any

import h11

Headers = list[tuple[bytes, bytes]]
BROKEN = (OSError, h11.ProtocolError)
_AT_ONCE = 1 << 16
_FOR_ONE_HOP = frozenset(
    {b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"te", b"trailer", b"upgrade"}
)
_FRAMING = frozenset({b"content-length", b"transfer-encoding"})


class Peer:
    """`role` is ours."""

    def __init__(self, role: Any, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.http = h11.Connection(role, max_incomplete_event_size=_AT_ONCE)
        self.reader = reader
        self.writer = writer

    async def receive(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.reader.read(_AT_ONCE))
        return event

    async def send(self, event: h11.Event) -> None:
        if self.writer.is_closing():
            raise ConnectionResetError("the connection was closed")
        self.writer.write(self.http.send(event) or b"")
        await self.writer.drain()

    async def has_hung_up(self) -> bool:
        """Waits for whatever follows a whole message."""
        if self.http.trailing_data[0]:
            return False
        self.http.receive_data(data := await self.reader.read(_AT_ONCE))
        return not data

    def start_over(self) -> bool:
        """Get ready for another request, if the connection can take one."""
        if self.http.our_state is not h11.DONE or self.http.their_state is not h11.DONE:
            return False
        self.http.start_next_cycle()
        return True

    def end_output(self) -> None:
        """TLS cannot be closed by half."""
        if self.writer.can_write_eof():
            self.writer.write_eof()
        else:
            self.writer.close()

    async def pour_into(self, other: "Peer") -> None:
        """One direction of a tunnel."""
        try:
            other.writer.write(self.http.trailing_data[0])
            while (data := await self.reader.read(_AT_ONCE)) and not other.writer.is_closing():
                other.writer.write(data)
                await other.writer.drain()
            other.end_output()
        except OSError:
            other.writer.close()


def passed_on(message: h11.Request | h11.Response | h11.InformationalResponse, *dropped: bytes) -> Headers:
    """Without the headers that concern only one connection, and with only one way to tell where the body ends."""
    left_out = {*_FOR_ONE_HOP, *dropped, *(_words(message.headers, b"connection") - _FRAMING)}
    if _words(message.headers, b"transfer-encoding"):
        left_out.add(b"content-length")
    return [(name, value) for name, value in message.headers.raw_items() if name.lower() not in left_out]


def _words(headers: Iterable[tuple[bytes, bytes]], wanted: bytes) -> set[bytes]:
    return {word.strip().lower() for name, value in headers if name == wanted for word in value.split(b",")}
