"""The longest gap in feeding the watchdog, while a real daemon meets input that is huge or odd.

`STALLS=word` runs only the cases that have that word in their name.
"""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import date, timedelta
from itertools import count, pairwise
from typing import NamedTuple

from benchmarks import MIB, Figure, sandbox
from heartbeatd.testing import Call, Say, steps
from support.agent import Agent

SIZE = 5 * MIB
TODAY = date.today()
LOG, YESTERDAYS_LOG = (f"memory/{TODAY - timedelta(back)}.md" for back in (0, 1))


def use_the_persona(agent):
    """The health card, a brief, a checkpoint and housekeeping."""
    small, large = (Call("Bash", {"command": "sleep 0.4"}, input_tokens=tokens) for tokens in (4000, 290_000))
    agent.model.script = steps(small, large, Say("done"))
    agent.send("status")
    agent.send("Which port has the database?")
    assert [line["kind"] for line in agent.closed(2, timeout=240)] == ["reply", "reply"]
    assert any("Context at" in text for text in agent.texts("notice"))
    agent.ctl("memory tidy", check=False, timeout=240)
    agent.ask("health check")


class Case(NamedTuple):
    name: str
    prepare: Callable[[Agent], object]  # With the daemon running and idle.
    exercise: Callable[[Agent], object] = use_the_persona


def filled(name, line, size=SIZE, encoding="utf-8"):
    """`line` may use `{number}` and `{day}`."""

    def prepare(agent):
        lines, length = [], 0
        for number in count():
            lines.append(line.format(number=number, day=TODAY - timedelta(number % 400)))
            if (length := length + len(lines[-1])) >= size:
                break
        (agent.workspace / name).write_text("".join(lines), encoding)

    return prepare


def notes(number, days):
    def prepare(agent):
        for each in range(number):
            name = f"memory/{TODAY - timedelta(each % days)}-topic-{each}.md"
            (agent.workspace / name).write_text(f"- the port of host {each}\n- [ ] check host {each}\n")

    return prepare


def a_week_of_full_logs(agent):
    for back in range(8):
        filled(f"memory/{TODAY - timedelta(back)}.md", f"- [ ] {back}-{{number}}\n", MIB)(agent)


def fifos(agent):
    for name in ("SOUL.md", "USER.md", "MEMORY.md", LOG, YESTERDAYS_LOG):
        (agent.workspace / name).unlink(missing_ok=True)
        os.mkfifo(agent.workspace / name)


def ask_for_many_cards(agent):
    agent.append("status\n" * 500)
    agent.closed(500)


def not_utf_8(line):
    def exercise(agent):
        agent.append(line * (2 * MIB // len(line)) + b"\n")
        agent.send("status")
        agent.wait_for(lambda: any("Advisor" in text for text in agent.texts("reply")), timeout=120)

    return exercise


def beat(agent):
    agent.ctl("beat")
    agent.wait_for(lambda: agent.ctl("history", "--source", "beat", "--json").stdout.strip() != "[]", timeout=60)


ENTRY = "- {day}: the database of host {number} listens on its usual port, and is backed up at night\n"
CASES = [
    Case("nothing unusual", lambda agent: None),
    Case("MEMORY.md of 5 MB", filled("MEMORY.md", ENTRY)),
    Case("MEMORY.md of 5 MB in tiny entries", filled("MEMORY.md", "- n{number}\n")),
    Case("MEMORY.md of one 5 MB line", filled("MEMORY.md", "port {number} ")),
    Case("MEMORY.md of 5 MB of unclosed comments", filled("MEMORY.md", "<!-- {number} is the port\n")),
    Case("MEMORY.md of 50 KB of punctuation", filled("MEMORY.md", "<!--[(*_ ", 50_000)),
    Case("USER.md of 5 MB", filled("USER.md", ENTRY)),
    Case("SOUL.md of 5 MB", filled("SOUL.md", "Be brief, {number}.\n\n")),
    Case("today's log of 5 MB in UTF-16", filled(LOG, ENTRY, SIZE // 2, "utf-16")),
    Case("yesterday's log of one 5 MB line", filled(YESTERDAYS_LOG, "語{number}")),
    Case("a week of logs with 500,000 open items", a_week_of_full_logs),
    Case("20,000 notes", notes(20_000, days=400)),
    Case("5,000 recent notes, and 500 cards at once", notes(5000, days=8), ask_for_many_cards),
    Case("FIFOs in place of the files", fifos),
    Case("HEARTBEAT.md of 5 MB", filled("HEARTBEAT.md", ENTRY), beat),
    Case("HEARTBEAT.md of 250 KB of unclosed comments", filled("HEARTBEAT.md", "<!-- {number}\n", 250_000), beat),
    Case("HEARTBEAT.md of 250 KB, mostly spaces", filled("HEARTBEAT.md", "{number}\n" + " " * 50_000, 250_000), beat),
    Case("inbox: 2 MiB not UTF-8, in one line", lambda agent: None, not_utf_8(b"\xff\x81\xe9")),
    Case("inbox: 2 MiB not UTF-8, in 8 lines", lambda agent: None, not_utf_8(b"\xe9" * (MIB // 4 - 1) + b"\n")),
]


def measure():
    for case in CASES:
        if os.environ.get("STALLS", "") in case.name:
            yield Figure(f"Watchdog gap: {case.name}", 1000 * longest_gap(case), "ms", at_most=500)


def longest_gap(case):
    with sandbox() as box, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(box.root / "notify"))
        threading.Thread(target=note_watchdog, args=(manager, fed := []), daemon=True).start()
        agent = Agent(box).configure()
        agent.ctl("init", "--persona")
        agent.start(env={"NOTIFY_SOCKET": manager.getsockname(), "WATCHDOG_USEC": "30000"}).parked()
        case.prepare(agent)
        began = time.monotonic()
        case.exercise(agent)
        moments = [began, *(moment for moment in fed if moment > began), time.monotonic()]
        return max(later - earlier for earlier, later in pairwise(moments))


def note_watchdog(manager, times):
    with suppress(OSError):
        while True:
            if manager.recv(4096) == b"WATCHDOG=1":
                times.append(time.monotonic())
