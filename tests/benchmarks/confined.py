"""What the sandbox costs: time to the first request, and memory."""

from statistics import median

import psutil

from benchmarks import MIB, Figure, sandbox, wait_until_quiet
from benchmarks.latency import ROUNDS, Race
from support.agent import Agent


def measure():
    with sandbox() as box:
        race = Race(box, "--sandbox")
        rounds = [[race.to_first_request(way) for way in (race.printed, race.heartbeatd)] for _ in range(ROUNDS)]
        printed, ours = (1000 * median(times) for times in zip(*rounds, strict=True))
        yield Figure("To the first request: claude -p", printed, "ms")
        yield Figure("To the first request: in the sandbox", ours, "ms")
        yield Figure("  against claude -p", ours / printed, "x", at_most=0.6)
    free, confined = _memory_beside_claude(), _memory_beside_claude("--sandbox")
    yield Figure("An idle agent without its Claude Code (PSS)", free, "MiB")
    yield Figure("  added by the sandbox", confined - free, "MiB", at_most=30)


def _memory_beside_claude(*options):
    """Claude Code itself is the same program either way, and its size varies by more than is measured here."""
    with sandbox() as box:
        agent = Agent(box).init(*options).start()
        agent.ask("hello")
        agent.parked()
        daemon = psutil.Process(agent.process.pid)
        wait_until_quiet(*(family := [daemon, *daemon.children(recursive=True)]))
        return sum(each.memory_full_info().pss for each in family if each.name() != "claude") / MIB
