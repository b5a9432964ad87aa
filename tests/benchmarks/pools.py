"""A pool on one host: how much four members gain, and what the pool adds to a message."""

import json
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks import Figure
from heartbeatd.testing import Say, ScriptedModel
from support.hosts import Host

MESSAGES = 40


def measure():
    with tempfile.TemporaryDirectory() as root, ScriptedModel() as model:
        with closing(Host(Path(root), model, "quick", ["m1"]).start()) as host:
            pairs = [[_round_trip(host, to, number) for to in ("m1", "team")] for number in range(100)]
        direct, pooled = map(median, zip(*pairs, strict=True))
        yield Figure("Added by a pool to a message, median", (pooled - direct) * 1000, "ms", at_most=30)
        model.script = lambda request: Say("done", delay=5)
        four, one = (_seconds_for_all(Path(root), model, size) for size in (4, 1))
        yield Figure(f"{MESSAGES} messages of 5 s, one member", one, "s")
        yield Figure(f"{MESSAGES} messages of 5 s, four members", four, "s")
        yield Figure("Speed-up with four members", one / four, "times", at_least=3.5)


def _round_trip(host, to, number):
    """The sessions are scripted, since the real ones vary by more than a pool adds."""
    outbox, id = host.sandbox.state(to) / "outbox.jsonl", f"{to}-{number}"
    time.sleep(0.05)
    began = time.monotonic()
    host.send("hello", to, id=id)
    while not outbox.exists() or json.dumps(id).encode() not in outbox.read_bytes():
        time.sleep(0.0005)
    return time.monotonic() - began


def _seconds_for_all(root, model, size):
    with closing(Host(root, model, f"of-{size}", [f"m{each}" for each in range(size)], real=True).start()) as host:
        time.sleep(5)  # Their first sessions are being parked.
        began = time.monotonic()
        for number in range(MESSAGES):
            host.send(f"message {number}")
        while (so_far := len(host.closings())) < MESSAGES:
            host.wait_for(lambda so_far=so_far: time.sleep(0.1) or len(host.closings()) > so_far)
        return time.monotonic() - began
