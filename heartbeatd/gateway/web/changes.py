"""Tells open pages whose files have changed, as server-sent events. All pages share one watcher.

An event holds only names: of agents, or `*` for anything. The page then fetches itself again.
"""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from aiohttp import web

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.gateway.agents import AgentHandle, Agents
from heartbeatd.gateway.http.guards import HttpError
from heartbeatd.gateway.lull import Lull
from heartbeatd.gateway.paths import GatewayPaths
from heartbeatd.gateway.web.keys import Keys
from heartbeatd.mail.status import live_status
from heartbeatd.plugins.worktrees.state import WorksFile
from heartbeatd.store.watch import Bell, Listener, Watcher

_SETTLE = 0.015  # One change is several writes.
_PACE = 0.06
_PACE_FOR_EACH = 0.003  # Many pages are told less often, since each of them then asks.
_LOOK_AROUND = 2  # A daemon that is killed writes nothing, and new folders need a watch.
_KEEP_ALIVE = 20  # It also moves on the words that tell of time.
_TIME_TO_READ = 10


class _Stream:
    """One browser's connection, and what it has yet to be told."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.names: set[str] = set()
        self.bell = Bell()
        self.is_signed_out = False


class Changes:
    """Watches only while a page is open."""

    def __init__(self, agents: Agents, keys: Keys, lull: Lull, most: int, before_telling: Callable[[], None]) -> None:
        self._agents = agents
        self._keys = keys
        self._lull = lull
        self._most = most
        self._before_telling = before_telling
        self._streams: set[_Stream] = set()
        self._changed: set[str] = set()
        self._bell = Bell()
        self._listeners: dict[str, Listener] = {}
        self._watching: asyncio.Task[None] | None = None
        self._is_closing = False

    async def serve(self, request: web.Request, key: str, headers: dict[str, str]) -> web.StreamResponse:
        if len(self._streams) >= self._most:
            raise HttpError(429, f"cannot send events: {self._most} pages are open already. Close one")
        if not self._watching or self._watching.done():
            self._watching = asyncio.create_task(self._watch(Watcher()))
        response = web.StreamResponse(
            headers=headers | {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
        )
        response.force_close()
        self._streams.add(stream := _Stream(key))
        try:
            with suppress(ConnectionError, TimeoutError):
                await response.prepare(request)
                while not self._is_closing and not stream.is_signed_out:
                    names, stream.names = stream.names or {"*"}, set()
                    async with asyncio.timeout(_TIME_TO_READ):
                        await response.write(f"data: {' '.join(sorted(names))}\n\n".encode())
                    await stream.bell.wait(_KEEP_ALIVE)
                if stream.is_signed_out:
                    await response.write(b"data: !\n\n")
        finally:
            self._streams.remove(stream)
        return response

    def close(self) -> None:
        self._is_closing = True
        self._bell.ring()
        for stream in self._streams:
            stream.bell.ring()

    def _note(self, name: str, *_: object) -> None:
        self._changed.add(name)
        self._bell.ring()

    async def _watch(self, watcher: Watcher) -> None:
        running: dict[str, bool] = {}
        watched: set[tuple[str, Path]] = set()
        look_at = 0.0
        with closing(watcher):
            while self._streams and not self._is_closing:
                if time.monotonic() >= look_at or self._agents.by_name.keys() != running.keys():
                    before = running, watched
                    running, watched = await asyncio.to_thread(self._survey, list(self._agents.by_name.values()))
                    for name, folder in watched:
                        with suppress(OSError):
                            watcher.watch(folder, self._listeners.setdefault(name, partial(self._note, name)))
                    if (running, watched) != before:
                        self._note("*")
                    look_at = time.monotonic() + _LOOK_AROUND
                await self._bell.wait(look_at - time.monotonic())
                if self._changed:
                    await asyncio.sleep(_SETTLE)
                    await self._lull.wait()
                    await self._tell()
                    await asyncio.sleep(_PACE + _PACE_FOR_EACH * len(self._streams))

    async def _tell(self) -> None:
        changed, self._changed = self._changed, set()
        if "*" in changed:
            keys = {stream.key for stream in self._streams}
            revoked = await asyncio.to_thread(lambda: {key for key in keys if not self._keys.is_signed_in(key)})
            for stream in self._streams:
                stream.is_signed_out |= stream.key in revoked
        self._before_telling()
        for stream in self._streams:
            stream.names |= changed
            stream.bell.ring()

    def _survey(self, agents: list[AgentHandle]) -> tuple[dict[str, bool], set[tuple[str, Path]]]:
        """Which daemons run, and the folders to watch, each with whose it is."""
        paths = GatewayPaths()
        folders = {("*", each) for each in (self._keys.browsers, paths.settings.with_name("agents"))}
        folders |= {(".gateway", each) for each in (paths.state, paths.set_aside)}
        running = dict.fromkeys((agent.name for agent in agents), False)
        for agent in agents:
            own = agent.paths.state, agent.paths.history, agent.paths.failed, WorksFile(agent.paths).folder
            folders |= {(agent.name, each) for each in own}
            with suppress(HeartbeatError, OSError):  # Its page says what is wrong.
                running[agent.name] = live_status(agent.paths.status) is not None
                folders.add((agent.name, agent.client.io_dir))
        return running, {(name, folder) for name, folder in folders if os.path.isdir(folder)}
