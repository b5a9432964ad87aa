"""The checks behind `heartbeatctl doctor`. They change nothing."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from heartbeatd.claude import launch
from heartbeatd.claude.home import ClaudeHome
from heartbeatd.client import Client
from heartbeatd.config.agent import Settings
from heartbeatd.config.values import Size
from heartbeatd.errors import HeartbeatError
from heartbeatd.service import units
from heartbeatd.text import decode

TESTED_VERSION = (2, 1, 358)
_LOW_DISK = 100 * 1024 * 1024
# In the order in which Claude Code prefers them.
_BILLING = {
    "CLAUDE_CODE_USE_BEDROCK": "Amazon Bedrock",
    "CLAUDE_CODE_USE_VERTEX": "Google Vertex AI",
    "CLAUDE_CODE_USE_FOUNDRY": "Microsoft Foundry",
    "ANTHROPIC_AUTH_TOKEN": "whoever issued that token",
    "ANTHROPIC_API_KEY": "API billing, by the token, even if you also have a subscription",
    "CLAUDE_CODE_OAUTH_TOKEN": "your subscription",
}


class Finding(NamedTuple):
    level: Literal["ok", "warning", "problem"]
    check: str
    text: str
    fix: str = ""


def of_host() -> Iterator[Finding]:
    unit = units.find(units.AGENT_UNIT)
    if not unit:
        yield Finding("warning", "units", "not installed, so agents run only in the foreground", "heartbeatctl install")
        return
    command = re.search(r"(?m)^ExecStart=(.+)$", unit.read_text())
    if command and os.access(shlex.split(command[1])[0].replace("%%", "%"), os.X_OK):
        yield Finding("ok", "units", str(unit))
    else:
        yield Finding("problem", "units", f"{unit} starts a program that is gone", "heartbeatctl install")
    try:
        units.systemctl("show", "--property=Version")
    except HeartbeatError as error:
        yield Finding("warning", "systemd", str(error), "log in as this user, or turn on lingering")
    if units.lingers():
        yield Finding("ok", "lingering", "on")
    else:
        yield Finding(
            "warning",
            "lingering",
            "off, so agents stop when you log out",
            f"loginctl enable-linger {units.user_name()}",
        )
    recorded = (units.recorded_path() or "/usr/local/bin:/usr/bin:/bin").split(os.pathsep)
    if missing := [each for each in os.get_exec_path() if each not in recorded and os.path.isdir(each)]:
        yield Finding("warning", "PATH", f"the units' PATH lacks {', '.join(missing)}", "heartbeatctl install")
    else:
        yield Finding("ok", "PATH", "the units have yours")


def of_agent(client: Client) -> Iterator[Finding]:
    try:
        settings = client.settings
    except HeartbeatError as error:
        yield Finding("problem", "settings", str(error), "correct that file")
        return
    yield Finding("ok", "settings", str(client.paths.settings))
    for job in settings.jobs:
        if job.cron and job.cron.reading:
            yield Finding("ok", "jobs", f"{job.name}: {job.cron.reading}")
    with as_the_unit_sees_it(client.paths.environment):
        yield from _of_claude(client, settings)
    yield from _of_files(client, settings)
    status = client.status()
    if status.state == "blocked":
        yield Finding("problem", "daemon", f"blocked. {status.reason}", status.remedy or "")
    elif status.state == "stopped":
        yield Finding("warning", "daemon", "stopped", f"systemctl --user start {client.paths.unit}")
    elif client.needs_reload(status):
        yield Finding("warning", "daemon", "runs on older settings", f"systemctl --user reload {client.paths.unit}")
    else:
        yield Finding("ok", "daemon", status.state)


@contextmanager
def as_the_unit_sees_it(environment_file: Path) -> Iterator[None]:
    saved = dict(os.environ)
    if path := units.recorded_path():
        os.environ["PATH"] = path
    with suppress(OSError):
        for name, value in re.findall(r"(?m)^\s*(\w+)\s*=(.*)$", decode(environment_file.read_bytes())):
            os.environ[name] = value.strip().strip("\"'")
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(saved)


def _of_claude(client: Client, settings: Settings) -> Iterator[Finding]:
    claude, workspace = settings.claude, settings.workspace_of(client.paths)
    env = launch.inherited(claude)
    for name, secret in claude.env.items():
        try:
            env[name] = secret.reveal()
        except HeartbeatError as error:
            env[name] = "unreadable"
            # Only the unit is given its credentials.
            level: Literal["warning", "problem"] = "warning" if secret.startswith("credential:") else "problem"
            yield Finding(level, "secret", str(error), f"put it in place, or correct {name} in [claude] env")
    yield from _of_workspace(client, ClaudeHome(env), workspace)
    if reason := launch.why_hooks_are_off(claude, env, workspace):
        yield Finding("problem", "hooks", f"switched off: {reason}", "remove that; heartbeatd works through hooks")
    else:
        yield Finding("ok", "hooks", "on")
    if claude.permission_mode == "bypassPermissions" and os.getuid() == 0 and "IS_SANDBOX" not in env:
        yield Finding("problem", "permissions", "Claude Code refuses to bypass them as root", "run as another user")
    try:
        program = launch.find_program(claude, env)
    except HeartbeatError as error:
        yield Finding("problem", "binary", str(error), "install Claude Code, or set [claude] command")
        return
    yield _of_binary(program, env)
    yield from _of_sign_in(program, env, workspace)


def _of_workspace(client: Client, home: ClaudeHome, workspace: Path) -> Iterator[Finding]:
    init = f"heartbeatctl init {client.name}"
    if not workspace.is_dir():
        yield Finding("problem", "workspace", f"{workspace} is not a folder", init)
    try:
        if not home.state().get("hasCompletedOnboarding"):
            yield Finding(
                "problem", "first run", "Claude Code has never been set up for this user", "run `claude` once"
            )
        if home.trusts(workspace):
            yield Finding("ok", "trust", str(workspace))
        else:
            yield Finding("problem", "trust", f"{workspace} is not marked trusted", init)
    except HeartbeatError as error:
        yield Finding("problem", "trust", str(error), "restore or reset that file")
    for path in home.settings_files(workspace):
        try:
            json.loads(decode(path.read_bytes()).strip() or "{}")
        except OSError:
            pass
        except ValueError as error:
            yield Finding("problem", "Claude settings", f"{path} is not JSON: {error}", "correct that file")


def _of_binary(program: str, env: Mapping[str, str]) -> Finding:
    version = re.search(r"(\d+)\.(\d+)\.(\d+)", _output([program, "--version"], env))
    if not version:
        return Finding("problem", "binary", f"{program} does not give a version", "install Claude Code again")
    if tuple(map(int, version.groups())) < TESTED_VERSION:
        tested = ".".join(map(str, TESTED_VERSION))
        return Finding("warning", "binary", f"{program} is version {version[0]}; {tested} is tested", "claude update")
    return Finding("ok", "binary", f"{program}, version {version[0]}")


def _of_sign_in(program: str, env: Mapping[str, str], workspace: Path) -> Iterator[Finding]:
    home = ClaudeHome(env)
    theirs, _ = home.setting(workspace, "env")
    given = {**env, **(theirs if isinstance(theirs, dict) else {})}
    if variable := next((name for name in _BILLING if given.get(name)), None):
        yield Finding("ok", "sign-in", f"{variable} is set. Billing: {_BILLING[variable]}")
    elif helper := home.setting(workspace, "apiKeyHelper")[1]:
        yield Finding("ok", "sign-in", f"{helper} has an apiKeyHelper. Billing: API billing, by the token")
    else:
        yield _of_stored_login(program, env)
    if "ANTHROPIC_API_KEY" in os.environ and "ANTHROPIC_API_KEY" not in given:
        yield Finding("ok", "sign-in", "ANTHROPIC_API_KEY is in your environment, but is not passed to the agent")


def _of_stored_login(program: str, env: Mapping[str, str]) -> Finding:
    """Claude Code is asked, since we never read its login. It says only that one exists, not that it still works."""
    with suppress(ValueError, KeyError, TypeError):
        if (answer := json.loads(_output([program, "auth", "status"], env)))["loggedIn"]:
            plan = answer.get("subscriptionType")
            billing = f"your {plan} subscription" if plan else f"the account of that login ({answer.get('authMethod')})"
            return Finding("ok", "sign-in", f"Claude Code's stored login. Billing: {billing}")
    fix = "run `claude` and sign in, or name a token from `claude setup-token` in [claude] env"
    return Finding("problem", "sign-in", "Claude Code is not signed in", fix)


def _of_files(client: Client, settings: Settings) -> Iterator[Finding]:
    paths = client.paths
    private = [paths.state, paths.state / "inbox.jsonl", paths.state / "outbox.jsonl", paths.environment]
    for name, secret in settings.claude.env.items():
        if re.search("KEY|TOKEN|SECRET|PASSWORD", name):
            private += secret.files(paths.settings)
    yield modes_of(private)
    try:
        client.ledger()
    except HeartbeatError as error:
        yield Finding("problem", "state", str(error), f"systemctl --user restart {paths.unit}")
    if paths.damaged.is_dir() and any(paths.damaged.iterdir()):
        yield Finding(
            "warning", "state", f"damaged files were set aside in {paths.damaged}", "read them, then delete them"
        )
    folder = next(path for path in (paths.state, *paths.state.parents) if path.exists())
    if (free := Size(shutil.disk_usage(folder).free)) < _LOW_DISK:
        yield Finding("problem", "disk", f"only {free} is free under {folder}", "free some space")
    else:
        yield Finding("ok", "disk", f"{free} free")


def modes_of(private: list[Path]) -> Finding:
    if exposed := [str(path) for path in dict.fromkeys(private) if path.exists() and path.stat().st_mode & 0o077]:
        return Finding(
            "problem", "file modes", f"others can get at {', '.join(exposed)}", f"chmod go= {shlex.join(exposed)}"
        )
    return Finding("ok", "file modes", "private")


def _output(argv: list[str], env: Mapping[str, str]) -> str:
    try:
        done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return decode(done.stdout)
