"""100 hosts and 100,000 waiting messages, through the real nats-server.

The host that has the messages is a real gateway, and so is one other. The other 98 are simulated in this process: each
has its own connection, beats, draws offers and calls as a crew does, and its one member answers at once.
"""

import asyncio
import json
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import msgspec
import psutil

from benchmarks import Figure, from_proc, seconds_of
from heartbeatd.gateway.pools.nats.leases import Beat
from heartbeatd.gateway.pools.nats.session import WORK, connected
from heartbeatd.gateway.pools.talk import Answer, Call, Standing
from heartbeatd.mail import outbox
from heartbeatd.mail.pool_book import Report
from heartbeatd.mail.status import Status
from heartbeatd.testing import ScriptedModel
from support.gateway import HTTP
from support.hosts import Host, NatsServer

HOSTS, MESSAGES, SECONDS = 100, 100_000, 30
_FREE = [Standing("m", "idle", is_usable=True, is_free=True)]


def measure():
    with tempfile.TemporaryDirectory() as root, ScriptedModel() as model:
        nats = NatsServer(Path(root, "nats")).start()
        origin, worker = Host(Path(root), model, "origin"), Host(Path(root), model, "worker", ["m"])
        try:
            with closing(origin), closing(worker):
                origin.start(nats=nats.settings("origin", "1m"), http=HTTP | {"agent": "team"})
                yield from _measure(nats, origin, worker)
        finally:
            nats.kill()


def _measure(nats, origin, worker):
    lines = (json.dumps({"id": f"m{number}", "content": "x" * 200}) + "\n" for number in range(MESSAGES))
    began, slowest = time.monotonic(), 0
    origin.sandbox.append("team", "".join(lines))
    while origin.status().queued < MESSAGES:
        slowest = max(slowest, seconds_of(lambda: origin.gateway.request("/healthz")))
        time.sleep(0.01)
    yield Figure(f"A pool takes in {MESSAGES:,} messages", time.monotonic() - began, "s")
    yield Figure("Slowest answer of its gateway meanwhile", slowest * 1000, "ms")
    worker.start(nats=nats.settings("worker", "1m"))
    process = psutil.Process(origin.gateway.process.pid)
    closed, used = len(origin.closings()), sum(process.cpu_times()[:2])
    seconds = seconds_of(lambda: asyncio.run(_simulate(nats.url)))
    used, closings = sum(process.cpu_times()[:2]) - used, origin.closings()
    assert set(closings.values()) == {1}
    assert len({line["host"] for line in origin.lines("reply")}) == HOSTS - 1
    yield Figure(f"Closed by {HOSTS} hosts", (len(closings) - closed) / seconds, "/s")
    yield Figure("CPU of the gateway that has them, for each", used * 1000 / (len(closings) - closed), "ms")
    yield Figure("Memory of that gateway", from_proc(origin.gateway.process, "VmRSS") / 1024, "MiB")
    yield Figure("Memory of another host's gateway", from_proc(worker.gateway.process, "VmRSS") / 1024, "MiB")


async def _simulate(url):
    with suppress(TimeoutError):
        async with asyncio.timeout(SECONDS):
            await asyncio.gather(*(_host(url, f"host-{number}") for number in range(HOSTS - 2)))


async def _host(url, name):
    async with connected({"servers": [url]}) as session:
        await session.open_stores()
        offers = await session.streams.pull_subscribe_bind("team", WORK)
        number, beat_at = 0, 0

        async def call(**fields):
            data = msgspec.msgpack.encode(Call("epoch", _FREE, **fields))
            answer = await session.client.request(f"heartbeat.call.team.origin.{name}", data, 30)
            return await session.unpack(answer, Answer)

        while True:
            if time.monotonic() >= beat_at:
                beat_at, status = time.monotonic() + 3, Status(agent="m", state="idle")
                beat = Beat(name, name, 0, time.time(), 60, "0", {"team": _FREE}, {}, [status])
                await session.bucket.put(f"host.{name}", msgspec.msgpack.encode(beat))
            with suppress(TimeoutError):
                await (await offers.fetch(1, timeout=3))[0].ack()
                for order in (await call(claims=["m"])).orders:
                    number, line = number + 1, outbox.answer(order.message, "reply", "done")
                    await call(held={order.ticket: True}, reports=[Report(number, "closed", "m", order.ticket, line)])
