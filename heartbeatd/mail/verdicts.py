"""How an agent's last permission requests ended, for whoever answers one too late. It is a hint only."""

from contextlib import suppress
from typing import Literal

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.store import records

Verdict = Literal["approved", "denied", "timed_out", "run_ended"]
_KEPT = 100


class _Verdicts(records.Versioned):
    """What `verdicts.json` holds."""

    requests: dict[str, Verdict] = {}  # Oldest first.


def verdicts_of(paths: AgentPaths) -> dict[str, Verdict]:
    with suppress(HeartbeatError, OSError):
        if found := records.load(paths.verdicts, _Verdicts):
            return found.requests
    return {}


def note_verdict(paths: AgentPaths, request: str, verdict: Verdict) -> None:
    kept = [*verdicts_of(paths).items(), (request, verdict)][-_KEPT:]
    with suppress(OSError):
        records.save(paths.verdicts, _Verdicts(requests=dict(kept)))
