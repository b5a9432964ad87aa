"""The web page with 20 running agents and 100,000 past runs: its pages, a live change, and 50 open pages."""

import os
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from benchmarks import MIB, Figure, sandbox, seconds_of, wait_until_quiet
from benchmarks.gateway import _delay
from heartbeatd.base.text import DAY
from heartbeatd.mail.history import History, Record, RunRecord, Usage
from heartbeatd.mail.ledger import Ledger
from heartbeatd.mail.message import Message, new_id
from heartbeatd.store import records
from support.browser import Visitor, launch, signed_in_cookies
from support.screens import one_of_each
from support.telegram import Telegram
from support.world import World

AGENTS, RUNS, DAYS, THREADS = 20, 100_000, 30, 50
PAGES, ROUNDS, DELIVERIES = 50, 11, 100
SEARCHES = "history?q=build", "history?q=nowhere", "history?q=the+build+broke"
ASKED = "Please look at the failing build and tell me what broke"
REPLY = "The **linker** ran out of memory in `make release`.\n\n- It needs 3 GB.\n- The runner has 2.\n\n" * 3
_WHEN_SHOWN = """text => { window.shown = new Promise(done => new MutationObserver(
    () => document.body.textContent.includes(text) && requestAnimationFrame(() => done(Date.now()))
).observe(document.body, {subtree: true, childList: true, characterData: true})) }"""


def measure():
    with sandbox() as box, Telegram() as telegram:
        world = World(box)
        for name in ("coder", *(f"worker-{number}" for number in range(1, AGENTS))):
            _add_past(world.agent(name, start=False))
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(world.agent, world.agents))
        gateway, coder = world.gateway, world.agent()
        gateway.start(**gateway.settings, telegram=telegram.settings() | {"agent": "coder"})
        telegram.say("hello")
        coder.closed(1)
        coder.ctl("pause")
        process = psutil.Process(gateway.process.pid)
        wait_until_quiet(process)
        yield Figure("web: the machine's load before", os.getloadavg()[0], "")

        with launch() as browser:
            cookies = signed_in_cookies(browser, world.link())
            page = Visitor(browser, world.base, cookies)("account")
            addresses = one_of_each(page.request, world.base) | {f"/{each}": world.base + each for each in SEARCHES}
            cookie = "; ".join(f"{each['name']}={each['value']}" for each in cookies)
            yield from _pages(gateway, cookie, addresses)
            yield Figure("web: the heaviest, with style and script", _heaviest(page, addresses) / 1000, "kB", 150)
            page.goto("agents/coder/queue")
            shown = sorted(_until_shown(page, coder) for _ in range(ROUNDS))
            yield Figure("web: from an inbox line to the open page, median", median(shown), "ms", 300)
            yield Figure(f"web: the same, worst of {ROUNDS}", shown[-1], "ms", 300)

        wait_until_quiet(process)
        alone = _delays(gateway, telegram)
        for how, delays in alone.items():
            yield Figure(f"web: a delivery {how}, no page open, median", median(delays), "ms")
        paths = [("", "agents/coder/")[number % 2] for number in range(PAGES)]
        program = [sys.executable, Path(__file__).with_name("_open_pages.py"), world.base, cookie, *paths]
        pages = box.spawn("pages", program)
        box.wait_for(lambda: box.log("pages").count("\n") >= PAGES)
        for how, delays in _delays(gateway, telegram).items():
            yield Figure(f"web: a delivery {how}, {PAGES} pages open", median(delays), "ms", 1.25 * median(alone[how]))
            yield Figure("web: the same, at worst", max(delays), "ms")
        assert pages.poll() is None, box.log("pages")[-2000:]
        yield Figure("web: the gateway, resident", process.memory_info().rss / MIB, "MiB")
        yield Figure("web: the machine's load after", os.getloadavg()[0], "")


def _delays(gateway, telegram):
    """Each delivery makes every open page fetch itself again."""
    return {
        "by itself": [time.sleep(0.5) or _delay(gateway, telegram) for _ in range(DELIVERIES // 4)],
        "in a flood": [_delay(gateway, telegram) for _ in range(DELIVERIES)],
    }


def _add_past(agent):
    now, each, ledger, closed = time.time(), RUNS // AGENTS, Ledger(), []
    for number in range(each):
        at, id = now - DAYS * DAY * (1 - number / each), new_id()
        usage = Usage(input=900, output=350, cache_read=20_000, cost=0.03)
        run = RunRecord(str(uuid.uuid4()), at - 9, "sonnet", 9, "replied", usage=usage, tools={"Bash": 1})
        message = Message(id, ASKED, at - 9, thread=f"build-{number % THREADS}")
        closed.append(Record(id, at, "message", "reply", message, REPLY, (run,)))
        ledger.spend(time.strftime("%Y-%m-%d", time.localtime(at)), usage + Usage(runs=1))
    History(agent.state / "history").append(closed)
    records.save(agent.state / "ledger.json", ledger)


def _pages(gateway, cookie, addresses):
    def get(address):
        assert gateway.request(address[address.index("/ui/") :], token=None, Cookie=cookie).status == 200

    process = psutil.Process(gateway.process.pid)
    for pattern, address in addresses.items():
        before = sum(process.cpu_times()[:2])
        took = [seconds_of(partial(get, address)) for _ in range(ROUNDS)]
        used = (sum(process.cpu_times()[:2]) - before) / ROUNDS
        yield Figure(f"web: {pattern}", 1000 * median(took), "ms", 100)
        yield Figure("  in processor time, which other work hardly changes", 1000 * used, "ms")


def _heaviest(page, addresses):
    """As if nothing were cached or compressed."""
    sizes = "() => performance.getEntries().reduce((sum, each) => sum + (each.decodedBodySize ?? 0), 0)"
    return max(page.goto(address) and page.evaluate(sizes) for address in addresses.values())


def _until_shown(page, agent):
    time.sleep(0.3)  # Each change finds the page at rest.
    page.evaluate(_WHEN_SHOWN, text := new_id())
    began = time.time()
    agent.send(text)
    return page.evaluate("window.shown") - 1000 * began
