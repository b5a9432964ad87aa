"""What a session is started with, and whether a parked one would still be started the same way."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from heartbeatd.claude import arguments, built_in, configuration
from heartbeatd.claude.configuration import Configuration, is_on
from heartbeatd.claude.environment import environment, find_program
from heartbeatd.claude.errors import CannotLaunch, Shut
from heartbeatd.claude.home import ClaudeHome, private
from heartbeatd.claude.timeouts import Timeouts
from heartbeatd.config.agent import Claude
from heartbeatd.store.fence import NO_FENCE, Fence
from heartbeatd.store.files import stamp

if TYPE_CHECKING:
    from heartbeatd.system.bubblewrap import Walls

SERVER = "heartbeat"  # The MCP server that has the agent's own tools.
DROP = "drop"  # The only part of a session's folder that the session writes.
DEBUG_LOG = f"{DROP}/debug.log"
_FOR_A_PROBE = {"CLAUDE_CODE_MAX_RETRIES": "0"}
_HOOKS_OFF_BY_ARGUMENT = ("--bare", "--safe-mode")
_HOOKS_OFF_BY_VARIABLE = ("CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE")


class ToolSpec(NamedTuple):
    """One of the agent's own tools, as the model is shown it."""

    name: str
    description: str
    schema: Mapping[str, Any]


class Fork(NamedTuple):
    """An earlier session whose conversation a new one goes on with. It is left as it was."""

    session: str
    transcript: Path


class Confined(NamedTuple):
    """A program and its environment, as they are inside these walls."""

    program: str
    env: dict[str, str]
    walls: "Walls"


@dataclass(frozen=True)
class LaunchPlan:
    """What is wanted of a session, beyond the `[claude]` settings."""

    workspace: Path
    model: str
    variables: Mapping[str, str]
    rules: tuple[str, ...] = ()  # What we allow, beside the user's rules.
    revision: str = ""  # The commit that the folder stands at, if that is known. Else git's own files show a change.
    own_tools: tuple[ToolSpec, ...] = ()
    has_only_own_tools: bool = False  # None that is built in, and none of the user's MCP servers.
    fork: Fork | None = None
    is_steerable: bool = False  # It asks us before each request that follows a tool call.
    confine: Callable[[Path, str, Mapping[str, str]], Confined] | None = None  # Gets the folder, program and variables.

    def allowing(self, *rules: str) -> "LaunchPlan":
        return replace(self, rules=(*self.rules, *rules))


@dataclass(frozen=True)
class Launch:
    """Two launches are equal when a session parked for one can serve the other."""

    program: str
    workspace: Path
    claude: Claude
    model: str
    env: Mapping[str, str]
    variables: Mapping[str, str]  # `env`, with what Claude Code's own settings put over it.
    timeouts: Timeouts
    rules: tuple[str, ...]  # What we allow, beside the user's rules.
    denied: tuple[str, ...]  # The user's deny rules, as arguments.
    option_like: frozenset[str]  # Of the names in the workspace.
    stamps: tuple[object, ...]  # Of what Claude Code reads only when it starts.
    own_tools: tuple[ToolSpec, ...] = ()
    fork: Fork | None = None
    is_steerable: bool = False
    is_probe: bool = False
    has_only_own_tools: bool = False
    left_out: tuple[str, ...] = built_in.WAIT_FOR_A_PERSON  # Of the built-in tools.
    awaited_servers: frozenset[str] = frozenset()  # The user's own MCP servers.
    walls: "Walls | None" = None  # Those of its sandbox.

    @cached_property
    def home(self) -> ClaudeHome:
        return private(Path(self.env["HOME"])) if self.walls else ClaudeHome(self.env)

    @cached_property
    def fence(self) -> Fence:
        return _fence_along(self.walls)

    @property
    def has_background_tasks(self) -> bool:
        return not is_on(self.variables, "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS")

    def as_probe(self) -> "Launch":
        env = {**self.env, **_FOR_A_PROBE}
        return replace(self, is_probe=True, own_tools=(), fork=None, env=env, awaited_servers=frozenset())

    @property
    def insisted(self) -> Mapping[str, str]:
        """Variables that go in our settings too, so that they win over the `env` of the user's and the project's."""
        if self.has_only_own_tools:
            return {"ENABLE_TOOL_SEARCH": "false"}  # Else Claude Code adds a placeholder for deferred tools.
        return _FOR_A_PROBE if self.is_probe else {}

    def argv(self, name: str, session_id: str, settings: Path, brief: Path) -> list[str]:
        what = "My next message" if self.fork else "My request for this session"
        prompt = (
            f'{what} is in the file @"{brief}". I am the operator of this agent: act on that '
            "file as you would if I had typed it here. If it is not attached, read it first."
        )
        tools = () if self.is_probe or self.has_only_own_tools else built_in.chosen(self.claude)
        options = [] if tools is None else [("--tools", ",".join(tools))]
        options += [("--disallowedTools", "mcp__*")] if self.is_probe else []
        options += [("--disallowedTools", rules) for rules in (",".join(self.left_out), *self.denied)]
        options += [("--model", self.model), ("--permission-mode", self.claude.permission_mode)]
        options += [("--resume", self.fork.session)] if self.fork else []
        options += [("--mcp-config", str(settings.with_name("mcp.json")))] if self.own_tools else []
        options += [("--debug-file", str(settings.parent / DEBUG_LOG))] if self.awaited_servers else []
        # With a name, the session makes no request for a title.
        options += [("--name", name), ("--session-id", session_id), ("--settings", str(settings))]
        return [
            self.program,
            *self.claude.args,
            *(["-p"] if self.claude.mode == "print" else []),
            *(["--strict-mcp-config"] if self.has_only_own_tools else []),
            *(["--fork-session"] if self.fork else []),
            *(word for option, value in options for word in arguments.spell(option, value, self.option_like)),
            *("--", prompt),
        ]

    def hook_timeout(self, event: str) -> float:
        return configuration.hook_timeout(self.home, self.workspace, self.claude.args, event, self.fence)


def why_hooks_are_off(claude: Claude, theirs: Configuration) -> str:
    """Without our hooks a session would not park, and would send its prompt with no message."""
    for key in ("disableAllHooks", "allowManagedHooksOnly"):
        value, path = theirs.setting(key)
        if value is True:
            return f"{path} sets {key}"
    variables = theirs.variables(with_project=False)  # Claude Code does not let a project set these.
    reasons = [f"[claude] args has {argument}" for argument in _HOOKS_OFF_BY_ARGUMENT if argument in claude.args]
    reasons += [f"{name} is set" for name in _HOOKS_OFF_BY_VARIABLE if is_on(variables, name)]
    return " and ".join(reasons)


def names_in(workspace: Path) -> list[str]:
    """Raises CannotLaunch unless a session could work there."""
    try:
        return os.listdir(f"{workspace}/.")  # With the dot, it has to be entered as well as listed.
    except (FileNotFoundError, NotADirectoryError):
        raise CannotLaunch("workspace", f"{workspace} is not a folder") from None
    except PermissionError as error:
        shut = next((each for each in (*reversed(workspace.parents), workspace) if not os.access(each, os.X_OK)), None)
        action = f"enter {shut}" if shut else f"list {workspace}"
        raise Shut("workspace", f"this user cannot {action} ({error.strerror})") from None
    except OSError as error:
        raise CannotLaunch("workspace", f"{workspace}: {error.strerror}") from None


def prepare(plan: LaunchPlan, claude: Claude, day: str, tools: Path, env_file: Path) -> Launch:
    """`tools` is a folder that goes on the end of the session's PATH."""
    workspace = plan.workspace
    names = names_in(workspace)
    env = environment(claude, plan.variables, env_file)
    program = find_program(claude, env)
    walls = None
    if plan.confine:
        program, env, walls = plan.confine(workspace, program, env)
    else:
        env["PATH"] += os.pathsep + str(tools)
    fence = _fence_along(walls)
    theirs = Configuration(env, workspace, claude.args, fence)
    if reason := why_hooks_are_off(claude, theirs):
        raise CannotLaunch("hooks", reason)
    servers = frozenset() if plan.has_only_own_tools else _awaited_servers(claude, theirs)
    denied = _denied_by_argument(claude, theirs) + (_denied_in_the_users_home(claude) if walls else ())
    if plan.has_only_own_tools:  # A server that is named in `[claude] args` starts in spite of --strict-mcp-config.
        denied += tuple(
            "mcp__" + re.sub(r"[^\w-]", "_", name) for name in sorted(theirs.mcp_servers_in_use() - {SERVER})
        )
    if servers and not any(argument.startswith("--mcp-config") for argument in claude.args):
        # Our own --mcp-config would make print mode wait 30 s for them, after our wait. This is what it waits without.
        env.setdefault("CLAUDE_CODE_MCP_STARTUP_WAIT_MS", "2000")
    seen = theirs.variables()
    return Launch(
        program,
        workspace,
        claude,
        plan.model,
        env,
        variables=seen,
        timeouts=Timeouts.of(seen, theirs.mcp_servers()),
        rules=plan.rules,
        own_tools=plan.own_tools,
        has_only_own_tools=plan.has_only_own_tools,
        fork=plan.fork,
        is_steerable=plan.is_steerable,
        left_out=built_in.left_out(claude, seen, theirs.allow_rules),
        awaited_servers=servers,
        walls=walls,
        denied=denied,
        option_like=arguments.option_like(names),
        stamps=(
            day,
            plan.revision,
            *map(stamp, [Path(program), *theirs.files, *([] if plan.revision else _git_files(workspace, fence))]),
        ),
    )


def _fence_along(walls: "Walls | None") -> Fence:
    """Around just what a session sees of the host."""
    if not walls:
        return NO_FENCE
    kinds = {mount.path: "hide" if mount.source else mount.kind for mount in walls.mounts if mount.kind != "link"}

    def of_kind(*wanted: str) -> tuple[Path, ...]:
        return tuple(path for path, kind in kinds.items() if kind in wanted)

    return Fence(of_kind("write"), of_kind("read"), of_kind("hide", "scratch"))


def _awaited_servers(claude: Claude, theirs: Configuration) -> frozenset[str]:
    """The wait takes the debug log for itself, so it gives way to a user who wants that log."""
    if not claude.mcp_wait or any(argument == "-d" or argument.startswith("--debug") for argument in claude.args):
        return frozenset()
    return theirs.mcp_servers_in_use() - {SERVER}


def _denied_by_argument(claude: Claude, theirs: Configuration) -> tuple[str, ...]:
    """Managed settings can void the rules in ours, even from a server that we do not see. An argument still holds.

    A rule that has to be widened for that is given only when it is known to be needed.
    """
    spelt = (arguments.unsplittable(rule) for rule in claude.deny)
    return tuple(rule for rule in spelt if rule and (rule in claude.deny or theirs.voids_rules))


def _denied_in_the_users_home(claude: Claude) -> tuple[str, ...]:
    """In a sandbox `~` is another folder, and a rule that was written for the user's must still hold."""
    rules = (rule.replace("(~/", f"(/{Path.home()}/", 1) for rule in claude.deny if "(~/" in rule)
    return tuple(filter(None, map(arguments.unsplittable, rules)))


def _git_files(workspace: Path, fence: Fence) -> list[Path]:
    """The files that change with HEAD or the index."""
    for folder in (workspace, *workspace.parents):
        if os.path.exists(git := folder / ".git"):
            with suppress(OSError, ValueError):  # In a worktree or submodule it is a file that names the real folder.
                git = folder / os.fsdecode(fence.read(git)).removeprefix("gitdir:").strip()
            return [git / "HEAD", git / "logs/HEAD", git / "index"]
    return []
