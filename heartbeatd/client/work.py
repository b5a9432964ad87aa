"""The branches that an agent has made, for a process with a umask of its own, such as the gateway."""

from functools import partial
from pathlib import Path

from heartbeatd.client.agent import Client
from heartbeatd.plugins.worktrees.review import Review
from heartbeatd.plugins.worktrees.workshop import Workshop
from heartbeatd.system.git import run_directly


def review_of(agent: Client) -> Review:
    paths, settings = agent.paths, agent.settings
    # Our unit's umask would make each merged file private. git's own folder shows what the owner's is.
    git_folder = Path(Workshop(paths, settings).git("rev-parse", "--absolute-git-dir"))
    return Review(Workshop(paths, settings, partial(run_directly, umask=~git_folder.stat().st_mode & 0o077)))
