"""This host's place in the fleet: connects for as long as the gateway runs, beats, and hears the other hosts' beats."""

import asyncio
import logging
import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace
from nats.js.errors import KeyNotFoundError

from heartbeatd import __version__
from heartbeatd.base.back_off import back_off
from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import is_name, state_home
from heartbeatd.base.text import DAY
from heartbeatd.client.fleet import Fleet, Host, fleet_file
from heartbeatd.config.gateway import Nats
from heartbeatd.gateway.agents import Agents
from heartbeatd.gateway.health import Health
from heartbeatd.gateway.pools.nats.exchange import Exchange
from heartbeatd.gateway.pools.nats.leases import Beat, Leases
from heartbeatd.gateway.pools.nats.session import PATIENCE, TROUBLES, Session, connected, decode, options_of, why
from heartbeatd.gateway.pools.pool import Pool
from heartbeatd.mail.failed import file_name
from heartbeatd.mail.message import new_id
from heartbeatd.mail.status import Status
from heartbeatd.store import records
from heartbeatd.store.watch import Bell

log = logging.getLogger(__name__)

_WHAT = "the link to NATS"
_TOLD_AFTER = 5
_BEATS_A_SECOND = 30  # Of the whole fleet, for news between the regular ones. Every host hears each.
_SHOWN_FOR = DAY


class NameTaken(HeartbeatError):
    """Another running gateway has this host's name."""


class Link:
    """Making it reads the secrets, and touches nothing."""

    def __init__(self, settings: Nats, pools: dict[str, Pool], agents: Agents, health: Health) -> None:
        self._options = options_of(settings)
        self._host, self._pools, self._agents, self._health = settings.host_name, pools, agents, health
        self._leases = Leases(settings.lease)
        self._machine, self._started = machine(), time.time()
        self._session_id = ""
        self._beats: dict[str, tuple[Beat, float]] = {}  # With when each was heard.
        self._exchanges: dict[str, Exchange] = {}
        self._beating, self._changed = Bell(), Bell()
        self._standings: dict[str, object] = {}
        self._away_since: float | None = time.monotonic()
        self._last_echo = 0.0
        self._trouble = "it is connecting to NATS"

    async def run(self) -> None:
        for pool in self._pools.values():
            pool.after_turn = partial(self._after_turn, pool)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_the_snapshot())
            while True:
                # In a task of its own, since the library cancels what waits on a connection that breaks.
                [error] = await asyncio.gather(self._hold_a_session(), return_exceptions=True)
                self._on_trouble(error or ConnectionError())
                await asyncio.sleep(back_off(0.1, self._health.troubles[_WHAT].failures, longest=20))

    async def _hold_a_session(self) -> None:
        async with connected(self._options) as session:
            await session.open_stores()
            await check_the_name(session, self._host)
            self._session_id, self._last_echo = new_id(), time.monotonic()
            self._leases.begin_again()
            async with asyncio.TaskGroup() as group:
                try:
                    for name, pool in self._pools.items():
                        self._exchanges[name] = Exchange(pool, self._host, session, self._leases, group)
                        group.create_task(self._exchanges[name].run())
                    group.create_task(self._listen(session, group))
                    await session.closed.wait()
                    raise session.client.last_error or ConnectionError("the server closed the connection")
                finally:
                    self._exchanges.clear()

    async def _beat(self, session: Session) -> None:
        while True:
            await session.bucket.put(f"host.{self._host}", msgspec.msgpack.encode(self._own_beat(), enc_hook=str))
            gap = min(max(len(self._beats) / _BEATS_A_SECOND, 0.1), self._leases.period)
            await asyncio.sleep(gap)
            await self._beating.wait(self._leases.period - gap)
            if time.monotonic() - self._last_echo > 2 * self._leases.period + PATIENCE:
                raise TimeoutError("its own beats do not come back")

    def _own_beat(self) -> Beat:
        pools = {name: pool for name, pool in self._pools.items() if not pool.failure}
        beat = Beat(self._machine, self._session_id, self._started, time.time(), float(self._leases.lease), __version__)
        beat.pools = {name: pool.crew.standings(pool.book) for name, pool in pools.items()}
        for name, pool in pools.items():
            beat.owns[name] = [f"{job.origin or self._host} {ticket}" for ticket, job in pool.book.jobs.items()]
        for agent in self._agents.by_name.values():
            with suppress(OSError, HeartbeatError):
                beat.agents.append(_without_text(agent.client.status(), self._host))
        return beat

    async def _listen(self, session: Session, group: asyncio.TaskGroup) -> None:
        is_old = True  # What the bucket had before we came proves nobody alive.
        async for entry in await session.bucket.watch("host.*", inactive_threshold=30):
            if entry is None:
                is_old = False
                group.create_task(self._beat(session))
                continue
            host = entry.key.removeprefix("host.")
            try:
                beat = decode(entry.value or b"", Beat)
            except ValueError as error:
                self._beats.pop(host, None)
                log.debug("Passed over the beat of %r: %s", host, error)
                continue
            if is_name(host) and host != self._host:
                self._on_beat(host, beat, is_old)
            elif host == self._host and not is_old:
                self._on_echo(beat)

    def _on_beat(self, host: str, beat: Beat, is_old: bool) -> None:
        before = self._beats.get(host)
        self._beats[host] = beat, min(beat.at, time.time()) if is_old else time.time()
        self._changed.ring()
        if is_old:
            return
        if not before or before[0].session != beat.session:
            self._beating.ring()  # It knows nothing of us yet.
            for exchange in self._exchanges.values():
                exchange.on_return_of(host)
        for name, pool in self._pools.items():
            if name in beat.pools:
                self._leases.renew(host, name, min(beat.lease, DAY))
                if pool.roster.note(host, beat.pools[name]):
                    pool.bell.ring()

    def _on_echo(self, beat: Beat) -> None:
        if beat.machine != self._machine:
            if (beat.started, beat.machine) < (self._started, self._machine):
                raise _name_taken(self._host)
            return
        self._last_echo = time.monotonic()
        if self._away_since:
            log.info("Connected to NATS as %s", self._host)
            self._away_since, self._trouble = None, ""
            self._health.working(_WHAT)
            self._tell("")
        for host, name in self._leases.on_echo(self._last_echo):
            log.warning("%s has been silent for its whole lease, and is out of the pool %s", host, name)
            self._pools[name].roster.forget(host)
            self._pools[name].bell.ring()
        for pool in self._pools.values():
            pool.roster.is_complete = self._leases.all_have_spoken

    def _after_turn(self, pool: Pool) -> None:
        if exchange := self._exchanges.get(pool.name):
            exchange.after_turn()
        if (now := set(pool.crew.standings(pool.book))) != self._standings.get(pool.name):
            self._standings[pool.name] = now
            self._beating.ring()

    def _on_trouble(self, error: BaseException) -> None:
        """A surprise here must not take the chats down either."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        reason = "the connection broke" if isinstance(error, asyncio.CancelledError) else why(error)
        if not isinstance(error, (*TROUBLES, NameTaken, asyncio.CancelledError)) and reason not in self._trouble:
            log.error("That was unexpected", exc_info=error)
        self._away_since, self._trouble = self._away_since or time.monotonic(), f"NATS is away: {reason}"
        self._health.failing(_WHAT, reason)
        self._changed.ring()
        if time.monotonic() - self._away_since > min(_TOLD_AFTER, self._leases.lease / 2):
            self._tell(
                f"{self._host} cannot use NATS: {reason.rstrip('.')}. Messages are kept, this host's members go on, "
                "and it keeps trying. See `heartbeatctl gateway status`."
            )

    def _tell(self, text: str) -> None:
        """Through one pool, so that it is said once."""
        if pool := next(iter(self._pools.values()), None):
            pool.troubles["nats"] = text
            pool.bell.ring()
        self._changed.ring()

    async def _keep_the_snapshot(self) -> None:
        while True:
            now, others = time.time(), []
            for name, (beat, seen) in sorted(self._beats.items()):
                if now - seen < _SHOWN_FOR:
                    pools = {pool: [each.agent for each in members] for pool, members in beat.pools.items()}
                    agents = [each for each in beat.agents if is_name(each.agent)]
                    others.append(Host(name, seen, now - seen > beat.lease, beat.version, pools, agents))
            fleet, draft = Fleet(self._host, now, self._trouble, others), fleet_file().with_suffix(".tmp")
            with suppress(OSError):  # It is a hint, and so is not synced either.
                draft.write_bytes(records.encode_lines([fleet]))
                draft.replace(fleet_file())
            await asyncio.sleep(max(0.2, len(others) / _BEATS_A_SECOND))
            await self._changed.wait(self._leases.period)


def machine() -> str:
    """The same for a gateway that is started again, and different for a copy of its home or its disk."""
    boot = ""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return file_name(ascii((boot, os.uname().nodename, state_home())))


async def check_the_name(session: Session, host: str) -> None:
    with suppress(KeyNotFoundError, ValueError):
        beat = decode((await session.bucket.get(f"host.{host}")).value or b"", Beat)
        if beat.machine != machine() and abs(time.time() - beat.at) < beat.lease:
            raise _name_taken(host)


def _name_taken(host: str) -> NameTaken:
    return NameTaken(f"another gateway is already using the host name {host}. Give each its own [nats] host")


def _without_text(status: Status, host: str) -> Status:
    """What people wrote to an agent stays on its host."""
    return replace(
        status,
        current=status.current and replace(status.current, text="", route=""),
        approvals=[replace(each, input="", route="") for each in status.approvals],
        questions={},
        running=[],
        members=[each for each in status.members if each.host == host],
    )
