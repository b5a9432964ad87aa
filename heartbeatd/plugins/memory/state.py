"""What searching keeps outside the workspace."""

from pathlib import Path

from heartbeatd.base.paths import AgentPaths
from heartbeatd.store.records import Versioned


class RecallState(Versioned):
    """The part of persona.json that ranking reads. The persona's plug-in writes the file."""

    uses: dict[str, int] = {}  # How many messages each entry was recalled for.


def persona_file(paths: AgentPaths) -> Path:
    return paths.state / "persona.json"


def cache_file(paths: AgentPaths) -> Path:
    return paths.cache / "recall.sqlite"


def vector_file(paths: AgentPaths) -> Path:
    return paths.cache / "vectors.sqlite"


def trouble_file(paths: AgentPaths) -> Path:
    """Why the embedder last gave up."""
    return paths.cache / "vectors.trouble"
