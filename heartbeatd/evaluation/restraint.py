"""An agent's settings, less all that could reach beyond one throwaway run. No I/O."""

from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from heartbeatd.base.paths import AgentPaths
from heartbeatd.claude import built_in
from heartbeatd.claude.hooks import path_rule
from heartbeatd.claude.launch import SERVER
from heartbeatd.config.agent import Claude, Limits, Settings
from heartbeatd.config.persona import Persona
from heartbeatd.config.sandbox import Sandbox
from heartbeatd.config.tools import Tools
from heartbeatd.config.values import Duration, DurationOrOff, Secret

_READING = ("Glob", "Grep", "Read")
_MORE_TOOLS = ("--tools", "--mcp-config", "--plugin-dir", "--dangerously-skip-permissions")


def restrained(settings: Settings, live: AgentPaths, has_persona: bool, may_write: bool) -> Settings:
    """It names what is kept, so beats, jobs, notices, threads, worktrees and the like have their defaults: off."""
    claude = replace(
        settings.claude,
        mode="print",  # An interactive session would need each copy marked trusted in the user's .claude.json.
        warm=False,
        models=(),
        approvals=DurationOrOff(0),
    )
    limits, sandbox = settings.limits, settings.sandbox
    return Settings(
        workspace=str(settings.workspace_of(live)),
        timezone=settings.timezone,
        claude=claude if may_write else _reading_only(claude),
        limits=Limits(stall=limits.stall, deadline=limits.deadline, attempts=1, stop_grace=Duration(0)),
        tools=Tools(enabled=settings.tools.enabled and has_persona),  # Only the persona's are ever offered.
        sandbox=replace(sandbox, read=(*sandbox.read, *sandbox.write), write=()) if sandbox.enabled else Sandbox(),
        persona=_without_upkeep(settings.persona) if has_persona else Persona(enabled=False),
    )


def moved(settings: Settings, live: AgentPaths, slot: Path) -> Settings:
    """For a run in the copy in `slot`. A rule that names the live workspace holds there too."""
    workspace, copy, claude = settings.workspace_of(live), slot / "workspace", settings.claude
    spellings = [f"(/{workspace}/"]
    if workspace.is_relative_to(Path.home()):
        spellings.append(f"(~/{workspace.relative_to(Path.home())}/")

    def for_the_copy(rules: Sequence[str]) -> list[str]:
        return [rule.replace(old, f"(/{copy}/") for rule in rules for old in spellings if old in rule]

    kept_out = (path_rule("Edit", folder / "**") for folder in (workspace, live.state))
    claude = replace(
        claude,
        allow=(*claude.allow, *for_the_copy(claude.allow)),
        deny=(*claude.deny, *for_the_copy(claude.deny), *kept_out),
        env={**claude.env, "CLAUDE_CODE_TMPDIR": Secret(slot)},
    )
    return replace(settings, workspace=str(copy), claude=claude)


def denying(claude: Claude, own_tool: str) -> Claude:
    return replace(claude, deny=(*claude.deny, f"mcp__{SERVER}__{own_tool}"))


def _without_upkeep(persona: Persona) -> Persona:
    return replace(persona, enabled=True, tidy_every=0, extract=False)


def _reading_only(claude: Claude) -> Claude:
    """The other tools are absent, so no allow rule or mode of any settings file can bring them back."""
    tools = tuple(tool for tool in _READING if claude.tools is None or tool in claude.tools)
    reading = replace(
        claude,
        tools=tools,
        permission_mode="default",
        deny=(*claude.deny, *(tool for tool in built_in.KNOWN if tool not in _READING)),
        args=(*_without(claude.args, _MORE_TOOLS), "--strict-mcp-config"),
    )
    return denying(reading, "remember")


def _without(arguments: Sequence[str], options: Collection[str]) -> list[str]:
    """Less these options and their values."""
    kept, is_dropped = [], False
    for argument in arguments:
        if argument.startswith("-"):
            is_dropped = argument.partition("=")[0] in options
        if not is_dropped:
            kept.append(argument)
    return kept
