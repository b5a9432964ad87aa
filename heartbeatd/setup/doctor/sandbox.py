"""The checks of what `[sandbox]` needs. They make one, and start Claude Code in it."""

import asyncio
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import decode, one_line
from heartbeatd.claude.errors import CannotLaunch
from heartbeatd.config.agent import Settings
from heartbeatd.config.files import keys_set_in
from heartbeatd.plugins.sandbox.visit import visit
from heartbeatd.setup.doctor.finding import Finding
from heartbeatd.supervisor.remedies import describe_block

_TIME_LIMIT = 30


def of_sandbox(paths: AgentPaths, settings: Settings, program: str, env: Mapping[str, str]) -> Iterator[Finding]:
    try:
        yield asyncio.run(_try(paths, settings, program, env))
    except CannotLaunch as error:
        block = describe_block(paths, error.cause, str(error))
        yield Finding("problem", "sandbox", block.reason, block.remedy)
    yield from of_hidden_repository(paths, settings)
    if not settings.tools.enabled:
        text = "heartbeatctl does not work inside, so without its own tools the agent cannot add tasks or send files"
        yield Finding("advice", "sandbox", text, f"set enabled = true under [tools] in {paths.settings}")


def of_unused_settings(paths: AgentPaths) -> Iterator[Finding]:
    """For an agent without a sandbox, whose owner may think that it has one."""
    if (keys := keys_set_in([paths.settings], "sandbox")) and "enabled" not in keys:
        text = f"[sandbox] sets {', '.join(sorted(keys))} but is not enabled, so the agent is not confined"
        yield Finding("warning", "sandbox", text, f"set enabled = true under [sandbox] in {paths.settings}")


def of_hidden_repository(paths: AgentPaths, settings: Settings) -> Iterator[Finding]:
    """For a workspace that is a subfolder of a repository."""
    workspace = Path(os.path.realpath(settings.workspace_of(paths)))
    top = next((folder for folder in (workspace, *workspace.parents) if os.path.lexists(folder / ".git")), None)
    # A home that is kept in git is no project of the agent's.
    is_a_project = top and not Path(os.path.realpath(Path.home())).is_relative_to(top)
    if top and is_a_project and not settings.worktree.enabled and not settings.fence_of(paths).shows(top):
        text = f"git does not work inside, since the sandbox hides the repository at {top}"
        yield Finding("advice", "sandbox", text, "list that folder in [sandbox] write, or turn on [worktree]")


async def _try(paths: AgentPaths, settings: Settings, program: str, env: Mapping[str, str]) -> Finding:
    workspace = settings.workspace_of(paths)
    async with visit(paths, settings) as (enclosure, children):
        inside = enclosure.around_session(workspace, program, env)
        command = inside.walls.around([inside.program, "--version"], workspace)
        done = await children.run(command, inside.env, workspace, _TIME_LIMIT)
    if done.status != 0:
        text = f"Claude Code does not start in it: {one_line(decode(done.errors)) or 'it said nothing'}"
        return Finding("problem", "sandbox", text, "if it needs more files, list them in [sandbox] read")
    hosts = ", ".join(("the model's endpoint", *settings.sandbox.hosts))
    return Finding("ok", "sandbox", f"bubblewrap runs Claude Code, which reaches only {hosts}")
