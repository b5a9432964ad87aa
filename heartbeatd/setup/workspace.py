"""Setting an agent up: its settings, its workspace and its inbox. Nothing that exists is overwritten."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from heartbeatd.base.errors import SettingsError
from heartbeatd.base.paths import AgentPaths, default_files, gateway_settings, shipped
from heartbeatd.claude import built_in
from heartbeatd.claude.environment import home_of
from heartbeatd.config.agent import Settings, load_settings
from heartbeatd.config.files import keys_set_in
from heartbeatd.config.pools import names_a_pool
from heartbeatd.plugins.memory import model_files
from heartbeatd.plugins.schedule.checklist import add_checklist
from heartbeatd.store import durable

# Left out is what reaches a remote, changes git's settings, or wipes work wholesale: clean, reset --hard, stash clear.
_LOCAL_GIT = (
    *(f"{verb} *" for verb in ("status", "diff", "log", "show", "init", "add", "mv", "rm", "restore", "apply")),
    *(f"{verb} *" for verb in ("commit", "branch", "switch", "checkout", "tag")),
    *(f"{verb} *" for verb in ("merge", "rebase", "cherry-pick", "revert")),
    *("stash", "stash -*"),
    *(f"stash {verb} *" for verb in ("push", "save", "pop", "apply", "drop", "list", "show")),
    *("reset", "reset HEAD~", "reset HEAD~1", "reset HEAD^"),
    *(f"reset {how} *" for how in ("HEAD", "--", "--soft", "--mixed")),
)

_CHOSEN_BY_INIT = {"threads": {"context", "busy"}, "tools": {"enabled"}}

PRESETS = {
    "coder": (
        *(f"Bash(git {command})" for command in _LOCAL_GIT),
        *("Bash(make *)", "Bash(pytest *)", "Bash(python3 -m pytest *)", "Bash(npm test *)", "Bash(npm run *)"),
        *("Bash(cargo build *)", "Bash(cargo test *)", "Bash(go build *)", "Bash(go test *)"),
    ),
    "monitor": (
        *(f"Bash({command} *)" for command in ("df", "du", "free", "uptime", "ps", "ping", "journalctl")),
        *(f"Bash(systemctl {verb} *)" for verb in ("status", "is-active", "--failed")),
        *(f"Bash(systemctl --user {verb} *)" for verb in ("status", "is-active", "--failed")),
        *("Bash(docker ps *)", "Bash(docker logs *)", "WebFetch"),
    ),
    "research": ("WebSearch", "WebFetch"),
}
_PRESET_TOOLS = {
    "coder": ("Bash", "Read", "Edit", "Write", "NotebookEdit", "Agent", "Skill", "ToolSearch", "WebFetch", "WebSearch"),
    "monitor": ("Bash", "Read", "Edit", "Write", "WebFetch"),
    "research": ("Bash", "Read", "Edit", "Write", "Agent", "WebFetch", "WebSearch"),
}
# In a sandbox these reach only what the agent was given.
SAFE_IN_A_SANDBOX = ("Bash", "Read", "Edit", "Write", "WebFetch")
# What each will want under [sandbox].
PRESET_HOSTS = {
    "coder": "the host of your git remote, and those that your package manager downloads from",
    "monitor": "the hosts and ports that it is to check. It sees none of this host's processes, units or journal",
    "research": "the hosts of the sites that it may read. A web search needs none",
}


class Choices(NamedTuple):
    """What `init` is asked for, in the order in which `initialise` takes it."""

    workspace: Path | None = None
    model: str = ""
    allow: Sequence[str] = ()
    tools: Sequence[str] = ()
    has_persona: bool = False
    has_worktrees: bool = False
    has_sandbox: bool = False


def refuse_name_of_a_pool(paths: AgentPaths) -> None:
    if not paths.settings.exists() and names_a_pool(paths.name):
        raise SettingsError(
            f"cannot make an agent named {paths.name}: that is a pool in {gateway_settings()}, and the two would "
            "share a state folder. Choose another name. A pool is run by the gateway"
        )


def rules_of(preset: str | None, is_confined: bool) -> list[str]:
    rules = PRESETS.get(preset or "", ())
    if is_confined:
        return [*SAFE_IN_A_SANDBOX, *(rule for rule in rules if rule.partition("(")[0] not in SAFE_IN_A_SANDBOX)]
    return list(rules)


def tools_of(preset: str, allow: Sequence[str]) -> list[str]:
    """What the preset needs, and what these rules would be void without."""
    return list(dict.fromkeys((*_PRESET_TOOLS[preset], *built_in.named_in(allow))))


def write_settings(
    paths: AgentPaths,
    top: dict[str, Any],
    claude: dict[str, Any],
    is_adopted: bool = False,
    turned_on: Sequence[str] = (),
    beats_left_to: str = "",
) -> bool:
    """Write the commented template with these choices in it, unless the agent has settings."""
    template = shipped("etc/agent.toml").read_text()
    # Its own choices give way to the shared defaults, and to what an adopted folder is used to.
    for section, keys in _CHOSEN_BY_INIT.items():
        for key in keys if is_adopted else keys.intersection(keys_set_in(default_files(), section)):
            template = re.sub(rf"(?m)^({key} = .*?)(?:  (?= +#)|$)", r"# \1", template)
    for section, key in (name.split(".") for name in turned_on):
        template = re.sub(rf"(?m)^# (\[{section}\])", r"\1  ", template)
        template = re.sub(rf"(?m)^(\[{section}\].*\n(?:.+\n)*?)# (?={key} =)", r"\1", template)
    if beats_left_to:
        line = 'every = "off"'.ljust(34) + f"# {beats_left_to} goes through the HEARTBEAT.md that they share"
        template = template.replace('# every = "30m"', line, 1)
    opening, _, rest = template.partition("\n\n")
    text = f"{opening}\n\n{_as_toml(top)}{rest}".replace("\n[claude]\n", f"\n[claude]\n{_as_toml(claude)}")
    return durable.create(paths.settings, text.encode())


def may_exist(folder: Path) -> bool:
    """One that cannot be looked at is not set up afresh: a launch names what is wrong with it."""
    try:
        folder.lstat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True


def prepare(paths: AgentPaths, settings: Settings) -> None:
    durable.make_folder(paths.state)
    settings.workspace_of(paths).mkdir(parents=True, exist_ok=True)
    durable.create(settings.io_dir_of(paths) / "inbox.jsonl", b"")
    add_checklist(paths, settings)


def trust(paths: AgentPaths, settings: Settings) -> Path:
    """Returns the file that holds the mark."""
    home = home_of(paths, settings)
    home.mark_trusted(settings.workspace_of(paths))
    return home.state_file


def initialise(
    paths: AgentPaths,
    workspace: Path | None = None,
    model: str = "",
    allow: Sequence[str] = (),
    tools: Sequence[str] = (),
    has_persona: bool = False,
    has_worktrees: bool = False,
    has_sandbox: bool = False,
    *,
    beats_left_to: str = "",
) -> bool:
    """Says whether the agent is new."""
    refuse_name_of_a_pool(paths)
    if paths.removed_settings.exists() and not paths.settings.exists():
        durable.rename(paths.removed_settings, paths.settings)
    shared = load_settings(paths)  # Bad shared settings should stop this before anything is written.
    claude: dict[str, Any] = {"model": model, "tools": list(tools), "allow": list(allow)}
    if (
        has_persona
        and shared.persona.enabled is not False
        and "auto_memory" not in keys_set_in(default_files(), "claude")
    ):
        claude["auto_memory"] = False
    turned_on = ["worktree.enabled"] * has_worktrees + ["sandbox.enabled"] * has_sandbox
    if has_persona:
        keys = {"extract", "embedding"} if model_files.is_extra_installed() else {"extract"}
        turned_on += (f"persona.{key}" for key in keys.difference(keys_set_in(default_files(), "persona")))
    top = {"workspace": workspace and str(workspace)}
    is_new = write_settings(paths, top, claude, turned_on=turned_on, beats_left_to=beats_left_to)
    prepare(paths, load_settings(paths))
    return is_new


def _as_toml(choices: dict[str, Any]) -> str:
    def spell(value: Any) -> str:
        if isinstance(value, list):
            return "[\n" + "".join(f"  {spell(item)},\n" for item in value) + "]"
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")

    return "".join(f"{key} = {spell(value)}\n" for key, value in choices.items() if value or value is False)
