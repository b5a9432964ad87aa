"""All of a gateway's pools, under one reading of its settings."""

import asyncio
import time

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.gateway import extra
from heartbeatd.gateway.agents import Agents
from heartbeatd.gateway.health import Health
from heartbeatd.gateway.pools.pool import Pool
from heartbeatd.store.locks import Lock
from heartbeatd.store.watch import Watcher

_COMMAND_ENDS_WITHIN = 30  # With no gateway in sight, heartbeatctl takes a pool's lock for a moment.


class Pools:
    """Making it reads the secrets, and touches no state."""

    def __init__(self, settings: GatewaySettings, agents: Agents, health: Health) -> None:
        self._settings = settings
        self._agents = agents
        self._health = health
        self._pools: dict[str, Pool] = {}
        self._linking: asyncio.Task[None] | None = None
        self._link = None
        if settings.nats:
            with extra.libraries():
                from heartbeatd.gateway.pools.nats.link import Link

            self._link = Link(settings.nats, self._pools, agents, health)

    async def start(self, group: asyncio.TaskGroup, watcher: Watcher) -> None:
        for name in self._settings.pools:
            agent = self._agents.get(name)
            lock, give_up = Lock(agent.paths.lock), time.monotonic() + _COMMAND_ENDS_WITHIN
            while not lock.take():
                if time.monotonic() > give_up:
                    raise HeartbeatError(f"cannot serve the pool {name}: another process holds {lock.path}. End it")
                await asyncio.sleep(0.02)
            pool = self._pools[name] = Pool(agent, lock, self._settings, self._agents, self._health)
            pool.open(watcher)
            group.create_task(pool.run(watcher))
        if self._link:
            self._linking = group.create_task(self._link.run())

    def stop(self) -> None:
        if self._linking:
            self._linking.cancel()
        for pool in self._pools.values():
            pool.stop()
