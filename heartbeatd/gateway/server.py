"""Wires the gateway's loops together. If any of them fails, the gateway exits, and systemd starts it again."""

import asyncio
import logging
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import cache, partial
from typing import TYPE_CHECKING

from heartbeatd import __version__
from heartbeatd.base.back_off import back_off
from heartbeatd.base.errors import HeartbeatError, SettingsError
from heartbeatd.base.paths import state_home
from heartbeatd.client.fleet import fleet_file
from heartbeatd.config.gateway import GatewaySettings, load_gateway_settings
from heartbeatd.gateway import extra, secrets, services
from heartbeatd.gateway.access import Access
from heartbeatd.gateway.agents import Agents
from heartbeatd.gateway.health import Health
from heartbeatd.gateway.inbound.router import ChatRouter
from heartbeatd.gateway.lull import Lull
from heartbeatd.gateway.outbound.courier import Courier
from heartbeatd.gateway.outbound.follower import Follower, agents_at_first_start
from heartbeatd.gateway.outbound.presence import Presence
from heartbeatd.gateway.outbound.progress.messages import ProgressMessages
from heartbeatd.gateway.outbound.progress.runs import ChatProgress
from heartbeatd.gateway.paths import GatewayPaths
from heartbeatd.gateway.services.base import ChatService
from heartbeatd.gateway.services.errors import Halted, TryAgain, as_failures
from heartbeatd.store import durable
from heartbeatd.store.locks import locked
from heartbeatd.store.watch import Bell, Watcher
from heartbeatd.system import allocator, journal
from heartbeatd.system.notify import Notifier
from heartbeatd.system.units import as_the_unit_sees_it

if TYPE_CHECKING:
    from aiohttp import ClientSession

log = logging.getLogger(__name__)

_TIME_FOR_CHUNKS_IN_FLIGHT = 5


def run() -> None:
    allocator.share_one_heap()
    journal.start_logging("heartbeat-gateway")
    secrets.keep_out_of_the_log()
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Until the loop can handle a reload.
    load_gateway_settings()  # Without settings, no state is made.
    paths = GatewayPaths()
    with locked(paths.lock, patience=0.5) as held:  # `status` takes it for a moment.
        if not held:
            raise HeartbeatError("cannot start the gateway: it is already running. See `heartbeatctl gateway status`")
        asyncio.run(_serve(paths))


async def _serve(paths: GatewayPaths) -> None:
    """A reload makes a new Gateway. The old one is stopped only when the new one's settings have proved usable."""
    notifier = Notifier()
    health = Health(paths, notifier.status)
    async with AsyncExitStack() as at_the_end:

        @cache
        def session() -> "ClientSession":
            """Made on first use, so that a gateway with only pools needs no extra."""
            from heartbeatd.gateway.services.transport import new_session

            at_the_end.push_async_callback((made := new_session()).close)
            return made

        def prepare() -> Gateway:
            # systemd reads that file only at a start, and in the foreground nothing else does.
            with as_the_unit_sees_it(paths.environment, forgiving=True):
                return Gateway(load_gateway_settings(), paths, session, health)

        gateway = prepare()
        successor: Gateway | None = gateway

        def stop() -> None:
            nonlocal successor
            successor = None
            loop.add_signal_handler(signal.SIGHUP, lambda: None)
            notifier.stopping(4 * _TIME_FOR_CHUNKS_IN_FLIGHT)
            gateway.stopped.ring()

        def reload() -> None:
            nonlocal successor
            try:
                with extra.libraries():
                    new = prepare()
                if new.http:
                    new.http.check_move_from(gateway.http)
            except HeartbeatError as error:
                health.failing("reloading", f"keeping the last good settings: {error}")
            else:
                log.info("Reloading the settings")
                successor = new
                gateway.stopped.ring()

        loop = asyncio.get_running_loop()
        for number, handler in ((signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGHUP, reload)):
            loop.add_signal_handler(number, handler)
        while successor:
            gateway, successor = successor, None
            await gateway.serve(notifier)
    log.info("Stopped")


class Gateway:
    """Everything that runs under one reading of the settings."""

    def __init__(
        self, settings: GatewaySettings, paths: GatewayPaths, session: "Callable[[], ClientSession]", health: Health
    ) -> None:
        """Reads the secrets, and touches no state."""
        self.stopped = Bell()
        self._settings = settings
        self._paths = paths
        self._health = health
        self._agents = Agents()
        self._services = {channel: services.make(channel, settings, session()) for channel in settings.channels}
        self._chats = {name: each for name, each in self._services.items() if isinstance(each, ChatService)}
        self._pools = None
        if settings.pools or settings.nats:
            from heartbeatd.gateway.pools.pools import Pools

            self._pools = Pools(settings, self._agents, health)
        self._lull = Lull()
        self.http = None
        if settings.listens:
            from heartbeatd.gateway.http.server import HttpServer

            self.http = HttpServer(settings, self._agents, health, self._lull)
        self._followers: dict[str, tuple[Follower, asyncio.Task[None]]] = {}

    async def serve(self, notifier: Notifier) -> None:
        settings, health = self._settings, self._health
        health.troubles.clear()
        health.page = ""
        self._watcher = Watcher()
        self._access = Access(settings, self._paths)
        self._courier = Courier(settings, self._paths, self._services, self._agents, self._access, health, self._lull)
        self._presence = Presence(self._chats, self._access)
        progress_messages = ProgressMessages(self._paths, self._chats, self._courier)
        self._progress = ChatProgress(settings, self._access, progress_messages)
        self._old_agents = agents_at_first_start(self._paths)
        router = ChatRouter(settings, self._paths, self._chats, self._agents, self._access, self._courier, health)
        self._clear_what_pools_left()
        self._courier.recover()
        progress_messages.recover()
        try:
            async with asyncio.TaskGroup() as group:
                self._find_agents(group)
                if self._pools:
                    await self._pools.start(group, self._watcher)
                router.resume()
                delivering = group.create_task(self._courier.run(self._watcher))
                loops = [self._watch_agents(group), notifier.feed_watchdog(lambda: True)]
                loops += [self._listen(channel, service, router) for channel, service in self._chats.items()]
                tasks = [group.create_task(loop) for loop in loops]
                if self.http:
                    await self.http.start()
                self._announce(notifier)
                await self.stopped.wait()
                for task in (*tasks, *(task for _, task in self._followers.values())):
                    task.cancel()
                if self._pools:
                    self._pools.stop()
                self._courier.stop()
                await asyncio.wait([delivering], timeout=_TIME_FOR_CHUNKS_IN_FLIGHT)
                delivering.cancel()
        except* (HeartbeatError, OSError) as errors:
            raise errors.exceptions[0] from None
        finally:
            if self.http:
                await self.http.close()
            await progress_messages.close()
            for part in (router, self._presence, self._watcher):
                part.close()

    def _clear_what_pools_left(self) -> None:
        """A pool that was removed must not hold up the rotation of its members' outboxes."""
        readers = state_home().glob("*/readers/gateway-pool-*.json")
        left = [path for path in readers if path.stem.removeprefix("gateway-pool-") not in self._settings.pools]
        for path in left if self._settings.nats else [*left, fleet_file()]:
            with suppress(OSError):
                path.unlink()

    def _announce(self, notifier: Notifier) -> None:
        for channel, section in self._settings.chat_sections.items():
            if not section.allow:
                log.warning("[%s] allow is empty, so nobody is heard. Write to the bot to see your id here", channel)
        for key, name in self._settings.agents():
            try:
                self._agents.get(name)
            except HeartbeatError as error:
                log.warning("%s: %s", key, error)
        self._health.publish()
        notifier.ready()
        serving = [*self._services, "http"] if self.http else list(self._services)
        serving += [f"the pool {name}" for name in self._settings.pools]
        log.info("heartbeat-gateway %s is ready, and serves %s", __version__, ", ".join(serving) or "nothing yet")

    async def _watch_agents(self, group: asyncio.TaskGroup) -> None:
        while True:
            await self._agents.changed.wait()
            await self._courier.patiently(partial(self._find_agents, group))

    def _find_agents(self, group: asyncio.TaskGroup) -> None:
        durable.make_folder(folder := self._paths.settings.with_name("agents"))
        for each in (folder, folder.parent):
            self._watcher.watch(each, self._agents.changed.ring)
        self._agents.refresh()
        for name, (follower, task) in list(self._followers.items()):
            follower.bell.ring()
            if self._agents.by_name.get(name) is not follower.agent:
                task.cancel()
                del self._followers[name]
        for name, agent in self._agents.by_name.items():
            if name not in self._followers:
                parts = self._settings, self._paths, self._access, self._courier, self._presence
                follower = Follower(agent, name not in self._old_agents, *parts)
                with suppress(OSError):  # Its loop tries again, and reports it.
                    follower.take()  # Before anything is sent: see the follower's invariant.
                self._followers[name] = follower, group.create_task(self._follow(follower))

    async def _follow(self, follower: Follower) -> None:
        await asyncio.gather(follower.run(self._watcher), self._progress.follow(follower.agent))

    async def _listen(self, channel: str, service: ChatService, router: ChatRouter) -> None:
        what, pace = f"receiving from {channel}", self._settings.delivery.retry_delay
        has_worked = False

        def on_working() -> None:
            nonlocal has_worked
            if not has_worked:
                log.info("Connected to %s", channel)
            has_worked = True
            self._health.working(what)

        while True:
            try:
                with as_failures():
                    await service.listen(router.receive, on_working)
                await asyncio.sleep(pace / 10)
            except Halted as error:
                self._health.failing(what, str(error))
                return
            except SettingsError:
                raise
            except Exception as error:  # One service's surprise must not take the others down.
                failures = self._health.failing(what, secrets.explain(error))
                if failures == 1 and not isinstance(error, HeartbeatError):
                    log.exception("That was unexpected")
                # It starts gently, since most breaks are short and someone is waiting.
                own = pace * back_off(0.1, failures, longest=30, growth=1.2)
                await asyncio.sleep(max(own, error.after if isinstance(error, TryAgain) else 0))
