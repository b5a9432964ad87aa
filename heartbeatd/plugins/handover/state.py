"""What context health remembers between runs."""

from pathlib import Path

import msgspec

from heartbeatd.base.paths import AgentPaths
from heartbeatd.store.records import Versioned


class Crossing(msgspec.Struct, frozen=True):
    """A run's use of its context reached a level."""

    at: float
    message: str
    run: str
    level: int
    percent: int


class Carried(msgspec.Struct, frozen=True):
    """What the next session of an unfinished message gets."""

    checkpoint: str = ""
    own_words: str = ""  # The agent's, or Claude Code's summary.
    handovers: int = 0


class ContextState(Versioned):
    """The whole of context.json. `carried` is by the id of an open entry."""

    crossings: list[Crossing] = []
    carried: dict[str, Carried] = {}


def context_file(paths: AgentPaths) -> Path:
    return paths.state / "context.json"
