"""A backlog in each mode, beside a `claude -p` loop. They take turns, so that they share any noise."""

import time
from statistics import median

import psutil

from benchmarks import Figure, sandbox
from benchmarks.latency import Race

ROUNDS = 3
MESSAGES = 20
FEWER_COLLECTIONS = """
[claude.env]
BUN_GC_TIMER_DISABLE = "1"
BUN_JSC_largeHeapSize = "134217728"
BUN_JSC_percentCPUPerMBForEdenTimer = "0.00001"
BUN_JSC_percentCPUPerMBForFullTimer = "0.00001"
"""
CASES = (
    ("in interactive mode", "interactive", "", 1.1),
    ("with fewer collections", "interactive", FEWER_COLLECTIONS, 1.1),
    ("in print mode", "print", "", 0.7),
)


def measure():
    for name, mode, more, target in CASES:
        with sandbox() as box:
            race = Race(box)
            settings = box.config / f"agents/{race.agent.name}.toml"
            race.agent.stop()
            settings.write_text(settings.read_text().replace("[claude]\n", f'[claude]\nmode = "{mode}"\n') + more)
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
