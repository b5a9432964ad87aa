"""The gateway against loopback doubles: durable HTTP messages, the delay of a delivery, and memory."""

import asyncio
import statistics
import threading
import time

import aiohttp
import psutil

from benchmarks import MIB, Figure, sandbox
from support.crowd import HALF_A_REQUEST, USUAL_LIMIT, crowd
from support.discord import Discord
from support.gateway import HTTP, TOKEN, Gateway
from support.slack import Slack
from support.telegram import Telegram

MESSAGES = 5000
DELIVERIES = 300
STALLED = 1100


def measure():
    with sandbox() as box, Discord() as discord, Slack() as slack, Telegram() as telegram:
        gateway, chats = Gateway(box), (discord, slack, telegram)
        gateway.add_agent()
        gateway.start(http=HTTP, delivery={"retry_delay": "1m"}, **{chat.name: chat.settings() for chat in chats})
        for number, chat in enumerate(chats, 1):
            chat.say("hello")
            gateway.write(gateway.inbox(number)[-1]["thread"], "**hello** yourself")
        box.wait_for(lambda: all(chat.sent for chat in chats))
        process = psutil.Process(gateway.process.pid)
        yield Figure("gateway: resident, all three chats in use", process.memory_info().rss / MIB, "MiB", at_most=70)

        delays = sorted(_delay(gateway, telegram) for _ in range(DELIVERIES))
        yield Figure("gateway: outbox line to outgoing request, median", statistics.median(delays), "ms", at_most=20)
        yield Figure("gateway: the same, 99th percentile", delays[DELIVERIES * 99 // 100], "ms")

        for clients in (1, 16):
            before = len(gateway.inbox())
            rate = MESSAGES / asyncio.run(_post(gateway.port, clients))
            assert len(gateway.inbox()) == before + MESSAGES
            yield Figure(f"gateway: durable HTTP messages, {clients} at a time", rate, "a sec", at_least=500)
        gateway.request("/metrics")
        yield Figure("gateway: resident after all that", process.memory_info().rss / MIB, "MiB", at_most=70)

        gateway.stop()
        gateway.start(descriptors=USUAL_LIMIT)
        _delay(gateway, telegram)  # The first one loads the markup's library.
        with crowd(gateway, STALLED, HALF_A_REQUEST):
            worst = max(_delay(gateway, telegram) for _ in range(100))  # All within the time allowed for headers.
        yield Figure(f"gateway: a delivery beside {STALLED:,} stalled clients, worst of 100", worst, "ms", at_most=100)


def _delay(gateway, telegram):
    arrived = threading.Event()
    telegram.on_sent = lambda sent: sent.text.startswith("A reply") and arrived.set()
    time.sleep(0.02)  # Each line finds the gateway idle.
    began = time.monotonic()
    gateway.write("telegram:4711", "A reply with **some** `markup`.\n\n" * 10)
    assert arrived.wait(10)
    return (telegram.sent[-1].at - began) * 1000


async def _post(port, clients):
    async def client(session):
        for _ in left:
            async with session.post(f"http://127.0.0.1:{port}/inject", json={"content": "x" * 200}) as answer:
                assert (await answer.json())["ok"]

    left = iter(range(MESSAGES))
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {TOKEN}"}) as session:
        began = time.monotonic()
        await asyncio.gather(*(client(session) for _ in range(clients)))
        return time.monotonic() - began
