"""A backlog in each mode, beside a `claude -p` loop. They take turns, so that they share any noise."""

import time
import tomllib
from itertools import product
from statistics import median

import psutil

from benchmarks import Figure, sandbox
from benchmarks.latency import Race
from heartbeatd.testing.sandbox import write_toml
from support.agent import FEWER_COLLECTIONS

ROUNDS = 3
MESSAGES = 20
LEAN = {"tools": ["Bash", "Read", "Edit", "Write"], "args": ["--disable-slash-commands"], "env": FEWER_COLLECTIONS}
TARGETS = {"interactive": 1.1, "print": 0.7}


def measure():
    for (mode, target), is_lean in product(TARGETS.items(), (False, True)):
        name = f"in {mode} mode{', lean' * is_lean}"
        with sandbox() as box:
            race = Race(box)
            settings = tomllib.loads((path := box.config / f"agents/{race.agent.name}.toml").read_text())
            settings["claude"] |= {"mode": mode, **(LEAN if is_lean else {})}
            settings["tools"]["enabled"] = not is_lean
            race.agent.stop()
            write_toml(path, settings)
            race.agent.start()
            rounds = [(*_loop(race), *_backlog(race)) for _ in range(ROUNDS)]
        loop, loop_used, ours, used, own = (1000 * median(each) / MESSAGES for each in zip(*rounds, strict=True))
        yield Figure("A backlog, per message: a claude -p loop", loop, "ms")
        yield Figure("  its processor time", loop_used, "ms")
        yield Figure(f"A backlog, per message: heartbeatd {name}", ours, "ms")
        yield Figure("  the processor time of its sessions", used, "ms")
        yield Figure("  that of the daemon", own, "ms")
        yield Figure("  against the loop", ours / loop, "x", at_most=target)


def _loop(race):
    race.wait_for_parked()
    before, began = _used(psutil.Process())[0], time.monotonic()
    for _ in range(MESSAGES):
        race.print_once()
    return time.monotonic() - began, _used(psutil.Process())[0] - before


def _backlog(race):
    daemon = psutil.Process(race.agent.process.pid)
    before, began = _used(daemon), race.heartbeatd(MESSAGES)
    return time.monotonic() - began, *(now - then for now, then in zip(_used(daemon), before, strict=True))


def _used(process):
    """Seconds of processor time: that of its children which have ended, and its own."""
    times = process.cpu_times()
    return times.children_user + times.children_system, times.user + times.system
