"""One line of `heartbeatctl doctor`."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "warning", "problem"]
    check: str
    text: str
    fix: str = ""
