"""One line of `heartbeatctl doctor`."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """What one check found, and how to mend it."""

    level: Literal["ok", "advice", "warning", "problem"]
    check: str
    text: str
    fix: str = ""
