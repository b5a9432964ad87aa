"""The proxy's side of a sandbox's door: the sockets that it sends, and the way to its own loopback."""

import asyncio
import os
import socket
from contextlib import suppress

import h11

from heartbeatd.config.hosts import Target
from heartbeatd.plugins.sandbox.proxy.rules import own_addresses
from heartbeatd.plugins.sandbox.proxy.wire import Peer

_PATIENCE = 10.0


class Inside:
    """One sandbox, by its connection to the proxy's Unix socket."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._one_at_a_time = asyncio.Lock()

    async def greeting(self) -> tuple[socket.socket, int]:
        """The socket that listens inside, and a descriptor that is readable once the sandbox's program has ended."""
        listener, life = await self._receive(2)
        try:
            return _tcp_socket(listener), life
        except OSError:
            os.close(life)
            raise

    async def connect(self, target: Target) -> Peer | None:
        """To a server that runs in the sandbox, if there is one."""
        for address in own_addresses(target.host):
            with suppress(OSError), await self._new_socket(address) as made:
                await asyncio.get_running_loop().sock_connect(made, (address, target.port))
                return Peer(h11.CLIENT, *await asyncio.open_connection(sock=made.dup()))
        return None

    async def _new_socket(self, address: str) -> socket.socket:
        async with self._one_at_a_time:
            self._channel.send(bytes([socket.AF_INET6 if ":" in address else socket.AF_INET]))
            return _tcp_socket(*await self._receive(1))

    async def _receive(self, count: int) -> list[int]:
        await asyncio.wait_for(readable(self._channel.fileno()), _PATIENCE)
        descriptors = socket.recv_fds(self._channel, 1, count)[1]
        if len(descriptors) != count:
            for descriptor in descriptors:
                os.close(descriptor)
            raise OSError("the door did not send its sockets")
        return descriptors


async def readable(descriptor: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)


def _tcp_socket(descriptor: int) -> socket.socket:
    try:
        made = socket.socket(fileno=descriptor)
    except OSError:
        os.close(descriptor)
        raise
    if made.proto != socket.IPPROTO_TCP or made.family not in (socket.AF_INET, socket.AF_INET6):
        made.close()
        raise OSError("the door sent a socket of another kind")
    made.setblocking(False)
    return made
