"""The daemon's side of `heartbeatctl attach`.

A viewer sends one line, "ROWS COLUMNS read" or "ROWS COLUMNS write", and then keys. It gets the screen of whichever
session is current. One that falls behind is dropped, so that it never holds up a run.
"""

import asyncio
import logging
import os
import socket
from contextlib import suppress
from pathlib import Path

from heartbeatd.claude.terminal import Terminal
from heartbeatd.store import durable
from heartbeatd.store.watch import DELETION_ENDS_WITHIN, Bell, Watcher
from heartbeatd.supervisor.events import RuntimeLost, TerminalSwitched
from heartbeatd.supervisor.services import Services

log = logging.getLogger(__name__)

_CLEAR = b"\x1b[0m\x1b[2J\x1b[H"
_NO_SESSION = b"No session is running. The next one will appear here.\r\n"
_MOST_BEHIND = 1 << 20


class Viewers:
    """Serves the `attach` socket."""

    def __init__(self, services: Services, watcher: Watcher) -> None:
        self._events = services.events
        self._paths = services.paths
        self._watcher = watcher
        self._server: asyncio.Server | None = None
        self._socket_gone = Bell()
        self._writers: set[asyncio.StreamWriter] = set()
        self._terminal: Terminal | None = None
        self._size: tuple[int, int] | None = None
        self._typing = 0
        services.events.subscribe(TerminalSwitched, self._follow)

    def someone_can_type(self) -> bool:
        return self._typing > 0

    async def run(self) -> None:
        """The socket is also the sign that the runtime folder was deleted, and the parked session's files with it."""
        while True:
            await self._socket_gone.wait()
            await asyncio.sleep(DELETION_ENDS_WITHIN)
            if not os.path.exists(self._paths.runtime / "attach"):
                log.warning("The runtime folder was deleted, and is made again: %s", self._paths.runtime)
                await self.listen()
            self._events.publish(RuntimeLost())

    async def listen(self) -> None:
        if self._server:
            self._server.close()
        try:
            self._server = await self._listen_in(self._paths.runtime)
            self._watcher.watch_path(self._paths.runtime / "attach", self._socket_gone.ring)
        except OSError as error:
            log.warning("`heartbeatctl attach` will not work: %s", error)

    async def _listen_in(self, runtime: Path) -> asyncio.Server:
        durable.make_folder(runtime)
        listener = socket.socket(socket.AF_UNIX)
        folder = os.open(runtime, os.O_PATH)
        try:
            (runtime / "attach").unlink(missing_ok=True)
            listener.bind(f"/proc/self/fd/{folder}/attach")  # A socket's path may have only 107 bytes.
        finally:
            os.close(folder)
        (runtime / "attach").chmod(0o600)
        return await asyncio.start_unix_server(self._serve, sock=listener)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        may_type = False
        try:
            with suppress(OSError, ValueError, OverflowError, asyncio.CancelledError):
                rows, columns, mode = (await reader.readline()).split()
                self._size = min(max(int(rows), 10), 500), min(max(int(columns), 40), 1000)
                may_type = mode == b"write"
                if may_type:
                    self._typing += 1
                self._writers.add(writer)
                writer.write(self._open_screen())
                while keys := await reader.read(1024):
                    if may_type and self._terminal:
                        self._terminal.pass_on(keys)
        finally:
            if may_type:
                self._typing -= 1
            self._writers.discard(writer)
            writer.transport.abort()
            if self._terminal and not self._writers:
                self._terminal.show_to(None)

    def _follow(self, event: TerminalSwitched) -> None:
        if event.terminal is self._terminal:
            return
        if self._terminal:
            self._terminal.show_to(None)
        self._terminal = event.terminal
        if self._writers:
            self._show(self._open_screen())

    def _open_screen(self) -> bytes:
        if not self._terminal:
            return _CLEAR + _NO_SESSION
        self._terminal.show_to(self._show)
        if self._size:
            self._terminal.resize(*self._size)
        return _CLEAR + self._terminal.recent

    def _show(self, output: bytes) -> None:
        for writer in list(self._writers):
            if writer.is_closing() or writer.transport.get_write_buffer_size() > _MOST_BEHIND:
                self._writers.discard(writer)
                writer.transport.abort()
            else:
                writer.write(output)
