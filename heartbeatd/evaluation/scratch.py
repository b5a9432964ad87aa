"""The temporary folder of an evaluation or a live check, and what its sessions leave among Claude Code's files.

Invariant: all of it is named after the agent, so the next one finds and removes what a killed one left.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.claude.environment import home_of
from heartbeatd.claude.home import ClaudeHome, private
from heartbeatd.config.agent import Settings
from heartbeatd.evaluation.journal import digest
from heartbeatd.store.fence import NO_FENCE
from heartbeatd.store.locks import locked

_KILLED_RUNS_END_WITHIN = 12


@contextmanager
def scratch_folder(live: AgentPaths, settings: Settings) -> Iterator[Path]:
    """An agent has one evaluation at a time."""
    live.evaluations.mkdir(mode=0o700, parents=True, exist_ok=True)
    refusal = f"cannot evaluate {live.name}: another evaluation of it is running. Wait for that"
    with folder_for("eval", live, settings, live.evaluations, refusal) as folder:
        yield folder


@contextmanager
def folder_for(job: str, live: AgentPaths, settings: Settings, lock: Path, refusal: str) -> Iterator[Path]:
    """Raises HeartbeatError with `refusal` if another process holds `lock`."""
    prefix = f"heartbeat-{job}-{digest(live.key)[:8]}-"

    def sweep() -> None:
        for folder in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
            if not folder.is_symlink() and folder.stat().st_uid == os.getuid():
                for slot in folder.glob("[0-9][0-9]"):
                    clear(slot, live, settings)
                NO_FENCE.remove(folder)

    with locked(lock, _KILLED_RUNS_END_WITHIN) as held:
        if not held:
            raise HeartbeatError(refusal)
        sweep()
        try:
            yield Path(tempfile.mkdtemp(prefix=prefix)).resolve()
        finally:
            sweep()


def key_of(slot: Path) -> str:
    """Marks the processes and sessions of the runs in this folder."""
    return digest(str(slot))[:12]


def clear(slot: Path, live: AgentPaths, settings: Settings) -> None:
    """Remove a run's folder, and all that Claude Code keeps of it."""
    outside = home_of(live, Settings(claude=settings.claude))
    for home in (outside, private(live.private_home)):
        _remove_traces(home, slot)
    if slot.exists():
        NO_FENCE.remove(slot)


def _remove_traces(home: ClaudeHome, slot: Path) -> None:
    workspace = slot / "workspace"
    project = home.project_folder(workspace)
    for trace in (*home.traces(f"{key_of(slot)[:8]}-"), project, home.cache / project.name):
        home.remove_trace(trace)
    with suppress(HeartbeatError):  # Its sessions have reported a file that is broken.
        if str(workspace) in home.state().get("projects", {}):
            home.forget(workspace)
