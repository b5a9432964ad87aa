"""`GET /agents/NAME/events`: an agent's steps as server-sent events.

Each stream reads `progress.jsonl` for itself, so nothing piles up in memory for a client that is slow.
"""

import asyncio
import time
from contextlib import closing, suppress

from aiohttp import web

from heartbeatd.gateway.agents import AgentHandle, Agents
from heartbeatd.gateway.http.connections import Connection, Connections
from heartbeatd.gateway.http.guards import HttpError
from heartbeatd.mail.progress import ProgressFollower
from heartbeatd.store import records
from heartbeatd.store.watch import Bell

_MOST = 64
_KEEP_ALIVE = 15
_TIME_TO_READ = 10
_COMMENT = b": keep-alive\n\n"
# The last one keeps nginx from holding events back.
_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}


class EventStreams:
    """The streams that are open."""

    def __init__(self, agents: Agents, connections: Connections) -> None:
        self._agents = agents
        self._connections = connections
        self._most = min(_MOST, connections.most // 16)  # They give way to nobody, and neither do those that wait.
        self._open: set[Bell] = set()
        self._writing: set[Connection] = set()
        self._is_closing = False

    async def serve(self, request: web.Request, agent: AgentHandle) -> web.StreamResponse:
        if len(self._open) >= self._most:
            text = f"cannot send events: {self._most} streams are open already. Close one"
            raise HttpError(429, text, {"Retry-After": "10"})
        connection, response = Connection.of(request), web.StreamResponse(headers=_HEADERS)
        connection.spare()
        response.force_close()
        with agent.progress_bell() as bell, closing(ProgressFollower(agent.paths.progress)) as follower:
            self._open.add(bell)
            try:
                with suppress(ConnectionError):
                    await response.prepare(request)
                    keep_alive_at = 0.0
                    while not self._is_closing and self._agents.by_name.get(agent.name) is agent:
                        for step in follower.read():
                            await self._write(connection, response, b"data: %b\n\n" % records.encoder.encode(step))
                        if time.monotonic() >= keep_alive_at:
                            await self._write(connection, response, _COMMENT)
                            keep_alive_at = time.monotonic() + _KEEP_ALIVE
                        await bell.wait(keep_alive_at - time.monotonic())
            finally:
                self._open.remove(bell)
        return response

    def close(self) -> None:
        self._is_closing = True
        for bell in self._open:
            bell.ring()
        for connection in self._writing:
            connection.abort()

    async def _write(self, connection: Connection, response: web.StreamResponse, data: bytes) -> None:
        self._writing.add(connection)
        try:
            async with asyncio.timeout(_TIME_TO_READ):
                await response.write(data)
        except TimeoutError:
            self._connections.shed(connection, f"it left its events unread for {_TIME_TO_READ} s")
            raise ConnectionResetError("the client is too slow") from None
        finally:
            self._writing.remove(connection)
