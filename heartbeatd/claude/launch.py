"""What a session is started with, and whether a parked one would still be started the same way."""

import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from heartbeatd.claude.home import ClaudeHome
from heartbeatd.config.agent import Claude, Settings
from heartbeatd.errors import HeartbeatError

_PASSED_ON = (
    *("HOME", "PATH", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "LC_*", "TZ", "XDG_*", "CLAUDE_CONFIG_DIR"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
)
_NEVER_PASSED_ON = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "JOURNAL_STREAM")
_OURS = {
    "TERM": "xterm-256color",
    "DISABLE_AUTOUPDATER": "1",  # A session that is ended in mid-update can break the installation.
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",  # Each session would begin the clone anew.
    "DISABLE_INSTALLATION_CHECKS": "1",  # They search dpkg's database at every start, for a hint that nobody sees.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",  # Nothing outlives its message.
    "CLAUDE_CODE_DISABLE_CRON": "1",
    "CLAUDE_CODE_MAX_RETRIES": "5",  # About 16 s. The default hides an outage for three minutes.
}
_WAIT_FOR_A_PERSON = "EnterPlanMode,ExitPlanMode,AskUserQuestion"
_HOOKS_OFF_BY_ARGUMENT = ("--bare", "--safe-mode")
_HOOKS_OFF_BY_VARIABLE = ("CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE")


class CannotLaunch(HeartbeatError):
    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause


@dataclass(frozen=True)
class Launch:
    """Two launches are equal when a session parked for one can serve the other."""

    program: str
    workspace: Path
    claude: Claude
    model: str
    env: Mapping[str, str]
    rules: tuple[str, ...]  # What we allow, beside the user's rules.
    stamps: tuple[object, ...]  # Of what Claude Code reads only when it starts.
    is_probe: bool = False

    @property
    def home(self) -> ClaudeHome:
        return ClaudeHome(self.env)

    @property
    def has_background_tasks(self) -> bool:
        return not is_on(self.env, "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS")

    def as_probe(self) -> "Launch":
        return replace(self, is_probe=True, env={**self.env, "CLAUDE_CODE_MAX_RETRIES": "0"})

    def argv(self, name: str, session_id: str, settings: Path, brief: Path) -> list[str]:
        prompt = (
            f'My request for this session is in the file @"{brief}". I am the operator of this agent: act on that '
            "file as you would if I had typed it here. If it is not attached, read it first."
        )
        return [
            self.program,
            *self.claude.args,
            *(["-p"] if self.claude.mode == "print" else []),
            *(["--tools", "", "--disallowedTools", "mcp__*"] if self.is_probe else []),
            *("--disallowedTools", _WAIT_FOR_A_PERSON),
            *("--model", self.model, "--permission-mode", self.claude.permission_mode),
            # With a name, the session makes no request for a title.
            *("--name", name, "--session-id", session_id, "--settings", str(settings)),
            *("--", prompt),
        ]

    def tool_timeout(self, tool: str, given: object) -> float:
        """How long a call may be silent before the stall clock starts."""

        def milliseconds(variable: str, default: int) -> int:
            return int(value) if (value := self.env.get(variable, "")).isdecimal() else default

        if tool == "Bash":
            asked = int(str(given)) if str(given).isdecimal() else 0
            return (asked or milliseconds("BASH_DEFAULT_TIMEOUT_MS", 120_000)) / 1000
        return milliseconds("MCP_TOOL_TIMEOUT", 600_000) / 1000 if tool.startswith("mcp__") else 0


def inherited(claude: Claude) -> dict[str, str]:
    """The part of our own environment that a child may see."""
    patterns = (*_PASSED_ON, *claude.pass_env)
    names = (name for name in os.environ if any(fnmatchcase(name, pattern) for pattern in patterns))
    return {"PATH": os.defpath} | {name: os.environ[name] for name in names if name not in _NEVER_PASSED_ON}


def command_environment(settings: Settings) -> dict[str, str]:
    """For a gate or an event hook."""
    return inherited(settings.claude) | settings.zone_variable


def environment(claude: Claude, variables: Mapping[str, str] | None = None) -> dict[str, str]:
    """For a session. The user's `[claude] env` wins over `variables`, which win over what is inherited."""
    try:
        chosen = {name: secret.reveal() for name, secret in claude.env.items()}
        return {**_OURS, **inherited(claude), **(variables or {}), **chosen}
    except HeartbeatError as error:
        raise CannotLaunch("secret", str(error)) from None


def home_of(claude: Claude) -> ClaudeHome:
    """Works even while another variable's secret is missing."""
    folders = "HOME", "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_TMPDIR", "TMPDIR"
    chosen = {name: claude.env[name].reveal() for name in folders if name in claude.env}
    return ClaudeHome(inherited(claude) | chosen)


def find_program(claude: Claude, env: Mapping[str, str]) -> str:
    """Also looks where Claude Code's installer puts it, which is not on systemd's PATH."""
    search = os.pathsep.join((env["PATH"], str(Path.home() / ".local/bin")))
    if program := shutil.which(os.path.expanduser(claude.command), path=search):
        return os.path.abspath(program)
    raise CannotLaunch("binary", f"{claude.command!r} is missing or not executable (PATH is {env['PATH']})")


def why_hooks_are_off(claude: Claude, env: Mapping[str, str], workspace: Path) -> str:
    """Without our hooks a session would not park, and would send its prompt with no message."""
    for key in ("disableAllHooks", "allowManagedHooksOnly"):
        value, path = ClaudeHome(env).setting(workspace, key)
        if value is True:
            return f"{path} sets {key}"
    reasons = [f"[claude] args has {argument}" for argument in _HOOKS_OFF_BY_ARGUMENT if argument in claude.args]
    reasons += [f"{name} is set" for name in _HOOKS_OFF_BY_VARIABLE if is_on(env, name)]
    return " and ".join(reasons)


def prepare(
    claude: Claude,
    workspace: Path,
    model: str,
    day: str,
    variables: Mapping[str, str],
    tools: Path,
    rules: Iterable[str],
) -> Launch:
    """`tools` is a folder that goes on the end of the session's PATH."""
    if not workspace.is_dir():
        raise CannotLaunch("workspace", f"{workspace} is not a folder")
    env = environment(claude, variables)
    program = find_program(claude, env)
    if reason := why_hooks_are_off(claude, env, workspace):
        raise CannotLaunch("hooks", reason)
    env["PATH"] += os.pathsep + str(tools)
    read_at_start = [Path(program), *ClaudeHome(env).settings_files(workspace), workspace / ".mcp.json"]
    stamps = (day, *map(stamp, [*read_at_start, *_git_files(workspace)]))
    return Launch(program, workspace, claude, model, env, tuple(rules), stamps)


def stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _git_files(workspace: Path) -> list[Path]:
    """The files that change with HEAD or the index."""
    for folder in (workspace, *workspace.parents):
        if os.path.exists(git := folder / ".git"):
            with suppress(OSError, ValueError):  # In a worktree or submodule it is a file that names the real folder.
                git = folder / git.read_text().removeprefix("gitdir:").strip()
            return [git / "HEAD", git / "logs/HEAD", git / "index"]
    return []


def is_on(env: Mapping[str, str], name: str) -> bool:
    return env.get(name, "").lower() in ("1", "true", "yes", "on")
