"""The checks behind `heartbeatctl doctor`. They change no setting, message or workspace file."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import default_files
from heartbeatd.client.agent import Client
from heartbeatd.config.agent import Settings
from heartbeatd.config.env_file import EnvFile
from heartbeatd.config.files import keys_set_in
from heartbeatd.config.values import Size
from heartbeatd.setup.doctor.claude import of_claude, of_shared_login
from heartbeatd.setup.doctor.finding import Finding as Finding
from heartbeatd.setup.doctor.recall import of_recall
from heartbeatd.setup.doctor.worktrees import of_worktrees
from heartbeatd.system import units

_LOW_DISK = 100 * 1024 * 1024
_THREAD_ADVICE = (
    ("context", "resume", "a follow-up knows the files read and the commands run"),
    ("busy", "steer", "a message can correct the run that is under way"),
)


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
        fix = f"loginctl enable-linger {units.user_name()}"
        yield Finding("warning", "lingering", "off, so agents stop when you log out", fix)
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
    yield from _of_threads(client)
    yield from _of_delegates(client, settings)
    yield from of_env_file(client.paths.environment)
    yield from _of_shell_variables(client, settings)
    with units.as_the_unit_sees_it(client.paths.environment):
        yield from of_claude(client, settings)
        yield from of_worktrees(client.paths, settings)
        yield from of_recall(client.paths, settings)
    yield from of_shared_login(client)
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


def _of_threads(client: Client) -> Iterator[Finding]:
    chosen = keys_set_in([*default_files(), client.paths.settings], "threads")
    for key, value, gain in _THREAD_ADVICE:
        if key not in chosen:
            fix = f"add it under [threads] in {client.paths.settings}"
            yield Finding("advice", "threads", f'with [threads] {key} = "{value}", {gain}', fix)


def _of_delegates(client: Client, settings: Settings) -> Iterator[Finding]:
    fix = f"correct [tools] in {client.paths.settings}"
    if settings.tools.delegate and not settings.tools.enabled:
        yield Finding("warning", "delegate", "[tools] delegate has no effect without enabled = true", fix)
    for name in settings.tools.delegate:
        try:
            Client.existing(name)
        except HeartbeatError as error:
            yield Finding("problem", "delegate", str(error), fix)
            continue
        if name == client.name:
            yield Finding("warning", "delegate", f"{name} cannot hand work to itself", fix)
        else:
            yield Finding("ok", "delegate", name)


def of_env_file(path: Path) -> Iterator[Finding]:
    env_file = EnvFile.read(path)
    for fault in env_file.faults:
        yield Finding("problem", "variables", fault.text, fault.fix)
    for doubt in env_file.doubts:
        yield Finding("warning", "variables", doubt.text, doubt.fix)


def _of_shell_variables(client: Client, settings: Settings) -> Iterator[Finding]:
    """The other checks see this shell's variables, as a daemon in the foreground would. A unit does not."""
    if not units.find(units.AGENT_UNIT):
        return
    env_file = EnvFile.read(client.paths.environment)
    for kind, name in dict.fromkeys(secret.source for secret in settings.claude.env.values()):
        if kind == "env" and name in os.environ and name not in env_file.variables:
            text = f"{name} is set in this shell, which the unit does not inherit from"
            yield Finding("warning", "variables", text, f"set it in {env_file.path}")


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
        text = f"damaged files were set aside in {paths.damaged}"
        yield Finding("warning", "state", text, "read them, then delete them")
    folder = next(path for path in (paths.state, *paths.state.parents) if path.exists())
    if (free := Size(shutil.disk_usage(folder).free)) < _LOW_DISK:
        yield Finding("problem", "disk", f"only {free} is free under {folder}", "free some space")
    else:
        yield Finding("ok", "disk", f"{free} free")


def modes_of(private: list[Path]) -> Finding:
    exposed = [str(path) for path in dict.fromkeys(private) if os.path.exists(path) and path.stat().st_mode & 0o077]
    if exposed:
        text = f"others can get at {', '.join(exposed)}"
        return Finding("problem", "file modes", text, f"chmod go= {shlex.join(exposed)}")
    return Finding("ok", "file modes", "private")
