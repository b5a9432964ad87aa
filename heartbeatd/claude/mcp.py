"""The MCP server `heartbeat`, which the daemon serves itself.

What Claude Code starts as the server is only a shell pipe to two FIFOs, so a session costs no further Python process.
"""

import asyncio
import io
import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from heartbeatd import __version__
from heartbeatd.base.text import mended_json
from heartbeatd.claude.events import OwnToolCalled
from heartbeatd.claude.launch import SERVER, ToolSpec
from heartbeatd.store.files import open_fifo

_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_LONGEST_REQUEST = 16 * 1024 * 1024
_MOST_UNREAD = 16 * 1024 * 1024  # A client that asks on and never reads is cut off.
_MOST_CONNECTIONS = 4  # Claude Code makes another only when it has lost one.
# A session that is released before Claude Code has taken in the list tells the model that the tools are not there yet.
_HAS_READ = "listed"  # The id of a ping that follows the list, so its answer shows that the list was read.
_TAKES_EFFECT = 0.03
_BAD_JSON, _NO_SUCH_METHOD = -32700, -32601


class _Request(msgspec.Struct):
    """Of JSON-RPC. One with no id wants no answer."""

    method: str = ""
    id: str | int | None = None
    params: dict[str, Any] | None = None


class ToolServer:
    """Serves one session. It knows the tools' descriptions, and passes their calls on."""

    def __init__(
        self, tools: Sequence[ToolSpec], on_listed: Callable[[], None], on_call: Callable[[OwnToolCalled], None]
    ) -> None:
        self._tools = tools
        self._on_listed = on_listed
        self._on_call = on_call
        self._pipes: list[_Pipe] = []

    @property
    def is_connected(self) -> bool:
        return not all(pipe.is_closed for pipe in self._pipes)

    def connect(self, fifos: Path) -> None:
        if len(self._pipes) == _MOST_CONNECTIONS:
            self._pipes.pop(0).close()
        with suppress(OSError):  # The session then parks without its tools, and says so.
            self._pipes.append(_Pipe(fifos, self._on_line))

    def close(self) -> None:
        while self._pipes:
            self._pipes.pop().close()

    def _on_line(self, pipe: "_Pipe", line: bytes) -> None:
        try:  # The standard parser, because a model's text can hold a lone surrogate.
            request = msgspec.json.decode(mended_json(line), type=_Request)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            return pipe.send(None, error={"code": _BAD_JSON, "message": str(error)})
        if request.id is not None and request.method:
            self._answer(pipe, request.id, request.method, request.params or {})
        elif request.id == _HAS_READ:
            asyncio.get_running_loop().call_later(_TAKES_EFFECT, self._on_listed)
        return None

    def _answer(self, pipe: "_Pipe", id: str | int, method: str, params: dict[str, Any]) -> None:
        match method:
            case "initialize":
                wanted = params.get("protocolVersion")
                server = {"capabilities": {"tools": {}}, "serverInfo": {"name": SERVER, "version": __version__}}
                pipe.send(id, result={"protocolVersion": wanted if wanted in _VERSIONS else _VERSIONS[0], **server})
            case "ping":
                pipe.send(id, result={})
            case "tools/list":
                tools = [
                    {"name": name, "description": text, "inputSchema": schema} for name, text, schema in self._tools
                ]
                pipe.send(id, result={"tools": tools})
                pipe.send(_HAS_READ, method="ping")
            case "tools/call":
                answer = partial(_send_result, pipe, id)
                self._on_call(OwnToolCalled(str(params.get("name")), params.get("arguments") or {}, answer))
            case _:
                pipe.send(id, error={"code": _NO_SUCH_METHOD, "message": f"There is no method {method}"})


def _send_result(pipe: "_Pipe", id: str | int, text: str, failed: bool) -> None:
    pipe.send(id, result={"content": [{"type": "text", "text": text}], "isError": failed})


class _Pipe:
    """Lines in and out, without ever waiting. It closes when the client does, which waits for that before it exits."""

    def __init__(self, fifos: Path, on_line: Callable[["_Pipe", bytes], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_line = on_line
        self._received, self._unsent = bytearray(), bytearray()
        self._in = io.FileIO(open_fifo(f"{fifos}.in", os.O_RDONLY), "r")
        try:  # Open at both ends, since the other may not be there yet.
            self._out = io.FileIO(open_fifo(f"{fifos}.out", os.O_RDWR), "r+")
        except OSError:
            self._in.close()
            raise
        self._loop.add_reader(self._in, self._read)

    @property
    def is_closed(self) -> bool:
        return self._in.closed

    def send(self, id: str | int | None, **body: object) -> None:
        if len(self._unsent) > _MOST_UNREAD:
            self.close()
        if not self._out.closed:
            self._unsent += json.dumps({"jsonrpc": "2.0", "id": id, **body}).encode() + b"\n"
            self._write()

    def close(self) -> None:
        if self.is_closed:
            return
        self._loop.remove_reader(self._in)
        self._loop.remove_writer(self._out)
        self._in.close()
        self._out.close()

    def _read(self) -> None:
        data = self._in.read(1 << 16)
        if data == b"":
            self.close()
        if not data:
            return
        self._received += data
        del self._received[:-_LONGEST_REQUEST]  # What is left of such a line is no JSON, and is answered so.
        if b"\n" in data:
            *lines, self._received = self._received.split(b"\n")
            for line in filter(bytearray.strip, lines):
                self._on_line(self, bytes(line))

    def _write(self) -> None:
        del self._unsent[: self._out.write(self._unsent) or 0]
        if self._unsent:
            self._loop.add_writer(self._out, self._write)
        else:
            self._loop.remove_writer(self._out)
