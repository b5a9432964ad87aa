"""The checks of what `[worktree]` needs."""

import re
from collections.abc import Iterator
from pathlib import Path

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.claude.environment import command_environment
from heartbeatd.config.agent import Settings
from heartbeatd.plugins.worktrees.repository import Repository
from heartbeatd.setup.doctor.finding import Finding
from heartbeatd.system.git import Git

_OLDEST_GIT = (2, 38)  # The first with `merge-tree --write-tree`.


def of_worktrees(paths: AgentPaths, settings: Settings) -> Iterator[Finding]:
    if not settings.worktree.enabled:
        return
    git, base = Git(Path("/"), command_environment(settings)), settings.worktree.base
    try:
        version = git("version")
    except HeartbeatError as error:
        yield Finding("problem", "git", str(error), "install git 2.38 or later")
        return
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_GIT:
        yield Finding("problem", "git", f"{version} is too old for [worktree]", "install git 2.38 or later")
        return
    yield Finding("ok", "git", version)
    try:
        repository = Repository(git.at(settings.workspace_of(paths)))
        is_known = repository.git.commit_of(base) or base in ("HEAD", repository.git.branch())
    except HeartbeatError as error:
        yield Finding("problem", "worktree", str(error), f"run `git init` there, or correct {paths.settings}")
        return
    if is_known:
        yield Finding("ok", "worktree", f"branches are cut from {base} of {repository.top}")
    else:
        text = f"[worktree] base names no commit of {repository.top}: {base}"
        yield Finding("problem", "worktree", text, f"correct it in {paths.settings}")
