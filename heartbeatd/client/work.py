"""The branches that an agent has made, for a process with a umask of its own, such as the gateway."""

import time
from functools import lru_cache, partial
from pathlib import Path

from heartbeatd.client.agent import Client
from heartbeatd.plugins.worktrees.review import Review
from heartbeatd.plugins.worktrees.state import Work, WorksFile
from heartbeatd.plugins.worktrees.workshop import Workshop
from heartbeatd.system.git import run_directly

_GIT_IS_BELIEVED = 30  # Seconds.


def review_of(agent: Client) -> Review:
    paths, settings = agent.paths, agent.settings
    # Our unit's umask would make each merged file private. git's own folder shows what the owner's is.
    git_folder = Path(Workshop(paths, settings).git("rev-parse", "--absolute-git-dir"))
    return Review(Workshop(paths, settings, partial(run_directly, umask=~git_folder.stat().st_mode & 0o077)))


def to_review(agent: Client) -> list[Work]:
    """Its finished branches that are neither merged nor discarded, newest first. It is cheap to ask often."""
    works = WorksFile(agent.paths).read().all
    left = [work for work in works if work.branch and not (work.open or work.merged or work.discarded)]
    if not left:
        return []
    unmerged = _unmerged(agent, tuple(work.tip for work in left), time.monotonic() // _GIT_IS_BELIEVED)
    return sorted((work for work in left if work.branch in unmerged), key=lambda work: -work.used)


@lru_cache(maxsize=64)
def _unmerged(agent: Client, *as_of: object) -> list[str]:
    """Only git knows what the owner has merged or deleted by hand."""
    git = Workshop(agent.paths, agent.settings).git
    return git("for-each-ref", "--format=%(refname:lstrip=2)", "--no-merged=HEAD", "refs/heads").split()
