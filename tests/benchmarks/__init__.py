"""Benchmarks. Each module has `measure()`, which yields figures; `python -m benchmarks [NAME…]` prints them."""

import tempfile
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
        yield made
