"""The proxy's process.

Its standard input is a packet socket to the daemon. Each packet from there is the rules as JSON, and may bring a new
Unix socket on which to wait for doors. The first packet back says that it is ready, and each other is a refusal. When
the daemon closes it, the proxy exits.
"""

import asyncio
import json
import os
import resource
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress

import h11

from heartbeatd.plugins.sandbox.proxy.client import Client
from heartbeatd.plugins.sandbox.proxy.inside import Inside, readable
from heartbeatd.plugins.sandbox.proxy.rules import LONGEST_PACKET, READY, Refused, Rules
from heartbeatd.plugins.sandbox.proxy.wire import Peer

_MOST_SANDBOXES = 256
_MOST_CONNECTIONS = 256  # Of one sandbox. More wait their turn.
_MOST_DESCRIPTORS = 1 << 16


class Proxy:
    """Serves all the sandboxes of one agent."""

    def __init__(self, daemon: socket.socket) -> None:
        self._daemon = daemon
        self._rules: Rules

    async def run(self) -> None:
        doors: set[asyncio.Task[None]] = set()
        while True:
            await readable(self._daemon.fileno())
            packet, descriptors, _, _ = socket.recv_fds(self._daemon, LONGEST_PACKET, 1)
            if not packet:
                return
            self._rules = Rules(**json.loads(packet))
            for descriptor in descriptors:
                doors.add(asyncio.create_task(_accept(socket.socket(fileno=descriptor), self._admit, _MOST_SANDBOXES)))

    async def _admit(self, channel: socket.socket) -> None:
        inside = Inside(channel)

        async def serve(connection: socket.socket) -> None:
            peer = Peer(h11.SERVER, *await asyncio.open_connection(sock=connection.dup()))
            await Client(peer, inside, lambda: self._rules, self._report).serve()

        listener, life = await inside.greeting()
        serving = asyncio.create_task(_accept(listener, serve, _MOST_CONNECTIONS))
        try:
            await readable(life)
        finally:
            os.close(life)
            serving.cancel()
            await asyncio.wait([serving])
            listener.close()

    def _report(self, refusal: Refused) -> None:
        with suppress(OSError):  # Only a flood fills the socket.
            self._daemon.send(json.dumps([str(refusal.target), refusal.why, refusal.line]).encode())


async def _accept(
    listener: socket.socket, serve: Callable[[socket.socket], Coroutine[None, None, None]], most: int
) -> None:
    """Until it is cancelled, which ends the connections too."""
    listener.setblocking(False)
    room, tasks = asyncio.Semaphore(most), set()

    async def serve_and_close(connection: socket.socket) -> None:
        with connection, suppress(OSError):
            connection.setblocking(False)
            await serve(connection)

    try:
        while True:
            await room.acquire()
            await readable(listener.fileno())
            try:
                task = asyncio.create_task(serve_and_close(listener.accept()[0]))
            except OSError:
                room.release()
                await asyncio.sleep(0.1)  # Descriptors have run out, most likely.
                continue
            tasks.add(task)
            task.add_done_callback(tasks.discard)
            task.add_done_callback(lambda _: room.release())
    finally:
        for task in tasks:
            task.cancel()


def main() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _MOST_DESCRIPTORS), hard))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A dump would hold the key.
    daemon = socket.socket(fileno=0)
    daemon.setblocking(False)
    with suppress(ConnectionError):
        daemon.send(READY)
        asyncio.new_event_loop().run_until_complete(Proxy(daemon).run())
    os._exit(0)  # An orderly exit would wait for look-ups that hang.
