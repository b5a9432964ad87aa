"""Sends what is queued. Each route has a lane of its own, in order, so that trouble on one never delays another.

Invariant: no chunk is sent until the one before it is recorded as sent. On a full disk a lane therefore waits.
"""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from heartbeatd.base.back_off import back_off
from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.routes import Route
from heartbeatd.base.text import one_line
from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.gateway.access import Access
from heartbeatd.gateway.agents import Agents
from heartbeatd.gateway.health import Health
from heartbeatd.gateway.lull import Lull
from heartbeatd.gateway.outbound import deliveries
from heartbeatd.gateway.outbound.deliveries import UNKNOWN_CHANNEL, Delivery, file_of
from heartbeatd.gateway.paths import GatewayPaths
from heartbeatd.gateway.secrets import explain
from heartbeatd.gateway.services.base import Service
from heartbeatd.gateway.services.errors import DeadAddress, PartRefused, Refused, TryAgain, as_failures
from heartbeatd.mail.clock import CautiousClock
from heartbeatd.store import durable
from heartbeatd.store.watch import Bell, Watcher

log = logging.getLogger(__name__)
T = TypeVar("T")

_LONGEST_BACK_OFF = 300  # Times the first.
_LEAST_RETRIES = 3  # However old it is: after a long stop, the network may not be up yet.
_MOST_CHUNKS = 500
_QUICK_TO_RENDER = 8000  # Longer Markdown can take seconds, for which no other route should wait.
_PRUNE_AFTER = 100


class Courier:
    """Sends each delivery chunk by chunk, tries again, and sets aside what cannot be sent."""

    def __init__(
        self,
        settings: GatewaySettings,
        paths: GatewayPaths,
        services: Mapping[str, Service],
        agents: Agents,
        access: Access,
        health: Health,
        lull: Lull,
    ) -> None:
        self._settings = settings
        self._paths = paths
        self._services = services
        self._agents = agents
        self._access = access
        self._health = health
        self._lull = lull
        self._lanes: dict[str, deque[tuple[str, str]]] = {}  # Ids and agents only: the text stays on disk.
        self._idle_lanes: list[str] = []
        self._queued: dict[str, float] = {}  # Since when its wait has not been counted, by the monotonic clock.
        self._clock = CautiousClock(paths.state, paths.health)
        self._bell = Bell()
        self._stopping = asyncio.Event()
        self._set_aside_since = 0
        self._told_of: set[str] = set()  # The routes with a dead address, of which `notify` has heard.
        self.waiting: Counter[str] = Counter()  # By agent.

    def store(self, delivery: Delivery) -> None:
        """Put it on disk. It is sent after `release`, or after a restart."""
        if delivery.id not in self._queued:
            deliveries.save(self._paths.queue, delivery)

    def release(self, delivery: Delivery) -> None:
        if delivery.id in self._queued:
            return
        self._queued[delivery.id] = time.monotonic()
        self.waiting[delivery.agent] += 1
        self._lull.end()
        if delivery.route not in self._lanes:
            self._idle_lanes.append(delivery.route)
            self._bell.ring()
        self._lanes.setdefault(delivery.route, deque()).append((delivery.id, delivery.agent))

    def is_sending_to(self, route: str) -> bool:
        """Whether anything waits for that chat, in any of its threads."""
        chat = route.partition("/")[0]
        return any(lane.partition("/")[0] == chat for lane in self._lanes)

    def say(self, route: str, text: str) -> None:
        """A line from the gateway itself."""
        self.store(delivery := Delivery(route=route, content=text, literal=True))
        self.release(delivery)

    async def send_somehow(self, delivery: Delivery) -> None:
        """Through the queue, or straight to the service if the disk has no room for it."""
        try:
            self.store(delivery)
        except OSError:
            self._check(delivery)
            await self._services[delivery.channel].send_at_once(delivery)
        else:
            self.release(delivery)

    def recover(self) -> None:
        """Take up what an earlier gateway left queued."""
        for path in self._oldest_first(self._paths.queue):
            if delivery := self._load(path):
                self.release(delivery)
        self._prune()

    async def run(self, watcher: Watcher) -> None:
        """Returns after `stop`, once the chunks in flight have arrived."""
        arrived = True

        def on_event(*_: object) -> None:
            nonlocal arrived
            arrived = True
            self._bell.ring()

        async with asyncio.TaskGroup() as lanes:
            while not self._stopping.is_set():
                if arrived:
                    arrived = False
                    await self.patiently(lambda: durable.make_folder(self._paths.incoming))
                    watcher.watch(self._paths.incoming, on_event)
                    await self.patiently(self._take_incoming)
                while self._idle_lanes:
                    lanes.create_task(self._work(self._idle_lanes.pop()))
                await self._bell.wait()

    def stop(self) -> None:
        self._clock.now()  # Else the next start takes all the time since the last reading for a leap.
        self._stopping.set()
        self._bell.ring()

    async def patiently(self, write: Callable[[], T], what: str = "the disk") -> T:
        while True:
            try:
                result = write()
            except OSError as error:
                failures = self._health.failing(what, describe(error))
                await asyncio.sleep(min(failures, 10) * self._settings.delivery.retry_delay)
            else:
                self._health.working(what)
                return result

    def _load(self, path: Path) -> Delivery | None:
        """The file's name is the id, whatever the file says."""
        if delivery := self._paths.load(path, Delivery, "Its text is not delivered"):
            delivery.id = path.stem
        return delivery

    def _oldest_first(self, folder: Path) -> list[Path]:
        """Only one text is in memory at a time."""
        found = (self._load(file_of(folder, id)) for id in deliveries.ids_in(folder))
        return [file_of(folder, id) for _, id in sorted((each.queued, each.id) for each in found if each)]

    def _take_incoming(self) -> None:
        for path in self._oldest_first(self._paths.incoming):
            if found := self._load(path):
                delivery = replace(found, failures=0, not_before=0, error="", waited=0, retried=time.time())
                deliveries.save(self._paths.incoming, delivery)
                durable.rename(path, file_of(self._paths.queue, delivery.id))
                self.release(delivery)

    async def _work(self, route: str) -> None:
        lane = self._lanes[route]
        while lane and not self._stopping.is_set():
            id, agent = lane[0]
            await self._settle(id)
            lane.popleft()
            del self._queued[id]
            self.waiting[agent] -= 1
            if not self._queued:
                self._lull.begin()
            await asyncio.sleep(0)  # A lane of refusals never waits otherwise.
        del self._lanes[route]

    async def _settle(self, id: str) -> None:
        if not (delivery := await self.patiently(partial(self._load, file_of(self._paths.queue, id)))):
            return
        try:
            await self._deliver(delivery)
        except Exception as error:  # Whatever it is, one delivery must not stop the gateway at every start.
            delivery.error = explain(error)
            await self._set_aside(delivery, is_bug=not isinstance(error, HeartbeatError))
            if isinstance(error, DeadAddress):
                await self.patiently(lambda: self._tell_of_dead_address(delivery))

    def _tell_of_dead_address(self, delivery: Delivery) -> None:
        """Once, until the route has worked again."""
        agent, route = self._agents.by_name.get(delivery.agent), delivery.route
        notify = agent.client.settings.notify if agent else None
        if notify and notify != route and route not in self._told_of and not self._settings.objection_to(notify):
            cause = delivery.error.rstrip(".")
            self.say(notify, f"A mail to {route} was set aside. {cause}. See `heartbeatctl gateway status`.")
            self._told_of.add(route)

    async def _deliver(self, delivery: Delivery) -> None:
        self._check(delivery)
        service = self._services[delivery.channel]
        max_file = self._settings.delivery.max_file
        workspace = self._agents.get(delivery.agent).workspace(max_file) if delivery.files else None
        split = partial(service.chunks, delivery, workspace)
        chunks = split() if len(delivery.content) <= _QUICK_TO_RENDER else await asyncio.to_thread(split)
        if len(chunks) > _MOST_CHUNKS:
            raise Refused(f"it would take {len(chunks):,} messages there, and the limit is {_MOST_CHUNKS}")
        longest = delivery.back_off or _LONGEST_BACK_OFF * self._settings.delivery.retry_delay
        pause = min(delivery.not_before - time.time(), longest)
        any_arrived = delivery.sent > 0
        while delivery.sent < len(chunks):
            if await self._rest(pause):
                return
            try:
                with as_failures():
                    pause = await chunks[delivery.sent]()
            except TryAgain as failure:
                self._back_off(delivery, failure)
                pause = delivery.back_off
            except PartRefused as refusal:
                await self._set_aside(refusal.part)
                delivery.advance()
                pause, any_arrived = 0, any_arrived or refusal.rest_arrived
            else:
                any_arrived = True
                delivery.advance()
                self._health.working(f"sending to {delivery.route}")
            if delivery.sent < len(chunks):
                await self.patiently(lambda: deliveries.save(self._paths.queue, delivery))
        await self.patiently(lambda: durable.remove(file_of(self._paths.queue, delivery.id)))
        if any_arrived:
            self._told_of.discard(delivery.route)
            self._health.counts["delivered", delivery.channel] += 1
            log.info("Delivered %s to %s", delivery.id, delivery.route, extra={"message_id": delivery.reply_to})
        await self._rest(pause)

    def _check(self, delivery: Delivery) -> None:
        """At the last moment, so that it holds for a retry too, under the settings of today."""
        agent = delivery.agent
        own = self._agents.get(agent).routes if agent else set()
        if delivery.channel == UNKNOWN_CHANNEL:
            if len(meant := self._access.resolve(agent, own, delivery.address)) != 1:
                raise Refused(
                    f"the line has no `channel`, and {one_line(delivery.address, 80)} is not the id of exactly one of "
                    f"{agent}'s routes. Add the route to {agent} under [routes] in gateway.toml"
                )
            delivery.route = str(meant[0])
        if why := self._access.objection_to(agent, own, Route(delivery.route)):
            raise Refused(why)

    def _back_off(self, delivery: Delivery, failure: TryAgain) -> None:
        limits, now = self._settings.delivery, time.monotonic()
        delivery.waited += now - self._queued[delivery.id]
        self._queued[delivery.id] = now
        if delivery.waited > limits.give_up and delivery.failures >= _LEAST_RETRIES:
            raise Refused(f"still failing after {limits.give_up}: {failure}")
        own = limits.retry_delay * back_off(1, delivery.failures, _LONGEST_BACK_OFF)
        delivery.back_off = max(failure.after, own / 10) if failure.after else own
        delivery.not_before = time.time() + delivery.back_off
        delivery.failures, delivery.error = delivery.failures + 1, explain(failure)
        self._health.counts["retried", delivery.channel] += 1
        self._health.failing(f"sending to {delivery.route}", delivery.error)

    async def _rest(self, seconds: float) -> bool:
        """Says whether the gateway is stopping."""
        if seconds > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), seconds)
        return self._stopping.is_set()

    async def _set_aside(self, delivery: Delivery, is_bug: bool = False) -> None:
        log.error("Set aside %s for %s: %s", delivery.id, one_line(delivery.route), delivery.error, exc_info=is_bug)
        self._health.counts["set_aside", delivery.channel] += 1
        self._health.working(f"sending to {delivery.route}")
        await self.patiently(partial(self._move_aside, delivery))

    def _move_aside(self, delivery: Delivery) -> None:
        deliveries.save(self._paths.queue, delivery)
        durable.rename(file_of(self._paths.queue, delivery.id), file_of(self._paths.set_aside, delivery.id))
        self._set_aside_since += 1
        if self._set_aside_since % _PRUNE_AFTER == 0:
            self._prune()

    def _prune(self) -> None:
        with suppress(OSError):
            if dropped := deliveries.prune(self._paths, self._clock.now()):
                log.warning("Deleted the oldest %d deliveries that were set aside", dropped)
