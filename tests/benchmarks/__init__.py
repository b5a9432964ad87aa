"""Benchmarks. Each module has `measure()`, which yields figures; `python -m benchmarks [NAME…]` prints them."""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from heartbeatd.testing import Sandbox, ScriptedModel

MIB = 1024 * 1024


class Figure(NamedTuple):
    name: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def verdict(self):
        if self.at_most is not None:
            return f"<= {self.at_most:g}", "met" if self.value <= self.at_most else "MISSED"
        if self.at_least is not None:
            return f">= {self.at_least:g}", "met" if self.value >= self.at_least else "MISSED"
        return "", ""


@contextmanager
def sandbox():
    with tempfile.TemporaryDirectory() as root, ScriptedModel() as model, Sandbox(Path(root), model) as made:
        made.env["HF_HUB_OFFLINE"] = "1"  # `init --persona` names a model.
        yield made


def wait_until_quiet(*processes):
    """A process that has just started goes on loading for a while."""
    used = float("-inf")
    while (now := sum(sum(each.cpu_times()[:2]) for each in processes)) - used > 0.015:
        used = now
        time.sleep(0.3)


def seconds_of(action):
    began = time.monotonic()
    action()
    return time.monotonic() - began


def from_proc(process, field):
    """A number from /proc/PID/status."""
    return int(Path(f"/proc/{process.pid}/status").read_text().partition(f"\n{field}:")[2].split()[0])
