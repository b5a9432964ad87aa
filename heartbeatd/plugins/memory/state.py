"""What persona and context health remember between runs, in the agent's state folder.

Invariant: only the daemon writes these files, each replaced whole. A sitting is written after the reply that it
follows from, so after a crash it can be one reply behind history; `last` shows that, and the daemon catches up.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from heartbeatd.base.errors import describe
from heartbeatd.base.paths import AgentPaths
from heartbeatd.plugins.persona.chat_days import Sitting
from heartbeatd.store import records

log = logging.getLogger(__name__)
S = TypeVar("S", bound=records.Versioned)
V = TypeVar("V")


class PersonaState(records.Versioned):
    last: str = ""  # The run of the last reply that the sittings know of.
    messages: int = 0  # Toward `tidy_every`.
    sittings: dict[str, Sitting] = {}  # The latest of each route.
    uses: dict[str, int] = {}  # How many messages each entry was recalled for.
    told: dict[str, str] = {}  # For each trouble with a file, the day of its last notice.


class Crossing(msgspec.Struct, frozen=True):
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


class ContextState(records.Versioned):
    crossings: list[Crossing] = []
    carried: dict[str, Carried] = {}


def persona_file(paths: AgentPaths) -> Path:
    return paths.state / "persona.json"


def context_file(paths: AgentPaths) -> Path:
    return paths.state / "context.json"


def cache_file(paths: AgentPaths) -> Path:
    return paths.cache / "recall.sqlite"


def peek(path: Path, kind: type[S]) -> S:
    """For readers other than the daemon, which reports the damage and can do without what was lost."""
    with suppress(records.Damaged):
        return records.load(path, kind) or kind()
    return kind()


def put(table: dict[str, V], key: str, value: V, most: int) -> None:
    """Set a key, and drop those that were set longest ago."""
    table.pop(key, None)
    table[key] = value
    for oldest in list(table)[:-most]:
        del table[oldest]


class Kept(Generic[S]):
    """The daemon's copy of one file. It stays right in memory while the disk is full."""

    def __init__(self, path: Path, kind: type[S], damaged: Path, tell: Callable[[str], None]) -> None:
        self._path = path
        self._may_save = True
        self.state = kind()
        try:
            try:
                self.state = records.load(path, kind) or self.state
            except records.Damaged:
                tell(f"{path} was damaged, and starts afresh. A copy is in {records.set_aside(path, damaged)}.")
                self.save()
        except OSError as error:
            self._may_save = False
            tell(f"Cannot use {describe(error)}. It is left as it is until the agent is started again.")

    def save(self) -> bool:
        try:
            if self._may_save:
                records.save(self._path, self.state)
        except OSError as error:
            log.warning("Cannot save state: %s", describe(error))
            return False
        return self._may_save
