"""The repository that `[worktree]` needs: checking it, making it, and leaving it."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

from heartbeatd.base.errors import HeartbeatError, SettingsError
from heartbeatd.base.paths import AgentPaths, default_files
from heartbeatd.claude.environment import command_environment
from heartbeatd.config.agent import Settings
from heartbeatd.config.files import load_layers
from heartbeatd.plugins.sandbox.guard.visits import inspect_what_is_left
from heartbeatd.plugins.worktrees.closing_down import close_down
from heartbeatd.plugins.worktrees.repository import Repository
from heartbeatd.plugins.worktrees.state import WorksFile
from heartbeatd.plugins.worktrees.workshop import Workshop
from heartbeatd.system.git import Git


def need_repository(paths: AgentPaths, settings: Settings, workspace: Path) -> None:
    """Raises SettingsError if there is none. Only the agent's own workspace is made into one."""
    git = Git(workspace, command_environment(settings))
    if workspace.resolve() == paths.default_workspace.resolve() and not (workspace / ".git").exists():
        workspace.mkdir(parents=True, exist_ok=True)
        git("init", "--quiet")
    Repository(git)


def settings_even_if_removed(paths: AgentPaths) -> Settings:
    own = paths.settings if paths.settings.exists() else paths.removed_settings
    return load_layers(Settings, [*default_files(), own])


def leave_repository(paths: AgentPaths) -> Iterator[str]:
    """Before a purge. Yields what is kept."""
    findings: list[str] = []
    asyncio.run(inspect_what_is_left(paths, findings.append))
    yield from findings
    if not WorksFile(paths).path.exists():
        return
    try:
        settings = settings_even_if_removed(paths)
        try:
            workshop = Workshop(paths, settings)
        except SettingsError:
            yield f"Kept {paths.worktrees}: its repository is gone, so the files there may be the only copy."
            return
        yield from close_down(workshop)
    except HeartbeatError as error:
        raise HeartbeatError(f"cannot purge {paths.name}, which is stopped: {error}") from None
