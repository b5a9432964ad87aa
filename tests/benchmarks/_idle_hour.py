"""`make bench-hour`: the first request after an idle hour. An agent can show that once, so several wait together."""

import time
from contextlib import ExitStack
from statistics import median

from benchmarks import sandbox
from benchmarks.latency import Race

AGENTS = 7
IDLE = 65 * 60  # Past the hour, at which a parked session is replaced.

with ExitStack() as stack:
    races = [Race(stack.enter_context(sandbox())) for _ in range(AGENTS)]
    for race in races:
        race.heartbeatd()
        race.printed()
    time.sleep(IDLE)
    rounds = [[race.to_first_request(way) for way in (race.heartbeatd, race.printed)] for race in races]
    ours, printed = (1000 * median(times) for times in zip(*rounds, strict=True))
    print(f"After the idle hour: {ours:.0f} ms, against {printed:.0f} for claude -p: {ours / printed:.2f}x")
