"""Whether Claude Code would start for an agent, and do as the agent's settings say."""

import json
import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from heartbeatd.base.errors import HeartbeatError, suggest
from heartbeatd.base.paths import AgentPaths, agent_names
from heartbeatd.base.text import decode
from heartbeatd.claude import built_in, launch, versions
from heartbeatd.claude.arguments import unsplittable
from heartbeatd.claude.configuration import Configuration
from heartbeatd.claude.environment import find_program, inherited
from heartbeatd.claude.errors import CannotLaunch, Shut
from heartbeatd.claude.home import ClaudeHome
from heartbeatd.client.agent import Client
from heartbeatd.config.agent import Claude, Settings, load_settings
from heartbeatd.config.reach import objection_to_running
from heartbeatd.plugins.sandbox.home import PrivateHome
from heartbeatd.setup.doctor.finding import Finding
from heartbeatd.setup.doctor.sandbox import of_sandbox, of_unused_settings
from heartbeatd.system.units import as_the_unit_sees_it

# In the order in which Claude Code prefers them.
_BILLING = {
    "CLAUDE_CODE_USE_BEDROCK": "Amazon Bedrock",
    "CLAUDE_CODE_USE_VERTEX": "Google Vertex AI",
    "CLAUDE_CODE_USE_FOUNDRY": "Microsoft Foundry",
    "ANTHROPIC_AUTH_TOKEN": "whoever issued that token",
    "ANTHROPIC_API_KEY": "API billing, by the token, even if you also have a subscription",
    "CLAUDE_CODE_OAUTH_TOKEN": "your subscription",
}


def of_claude(client: Client, settings: Settings) -> Iterator[Finding]:
    claude, workspace = settings.claude, settings.workspace_of(client.paths)
    env, of_secrets = _environment(client.paths, claude)
    yield from of_secrets
    is_confined = settings.sandbox.enabled
    inside = PrivateHome(client.paths.private_home).environment(env) if is_confined else env
    theirs = Configuration(inside, workspace, claude.args, settings.fence_of(client.paths))
    yield from _of_workspace(client, workspace, theirs)
    if not is_confined:  # There, each launch answers the dialogs.
        yield from _of_state(client, ClaudeHome(env), workspace)
    if reason := launch.why_hooks_are_off(claude, theirs):
        yield Finding("problem", "hooks", f"switched off: {reason}", "remove that; heartbeatd works through hooks")
    else:
        yield Finding("ok", "hooks", "on")
    yield from _of_permissions(claude, theirs)
    yield from _of_tools(claude)
    if any(argument.partition("=")[0] == "--settings" for argument in claude.args):
        text = "--settings in [claude] args has no effect: Claude Code takes only the last one, which is heartbeatd's"
        yield Finding("warning", "Claude settings", text, f"move them to {workspace}/.claude/settings.local.json")
    try:
        program = find_program(claude, env)
    except HeartbeatError as error:
        yield Finding("problem", "binary", str(error), "install Claude Code, or set [claude] command")
        return
    if why := objection_to_running([program], workspace, {client.name: settings.fence_of(client.paths)}):
        yield Finding("warning", "binary", f"not run outside the sandbox, since {why}", "install Claude Code elsewhere")
    else:
        yield _of_binary(program, env, settings)
    if is_confined:
        yield from of_sandbox(client.paths, settings, program, env)
    else:
        yield from of_unused_settings(client.paths)
    if not is_confined or _other_credentials(theirs):
        yield from _of_sign_in(program, env, theirs)


def of_shared_login(client: Client) -> Iterator[Finding]:
    if not (folder := _login_folder(client.paths)):
        return
    if others := [name for name in agent_names() if name != client.name and _login_folder(AgentPaths(name)) == folder]:
        text = f"it shares one login with {', '.join(others)}, and sessions that renew it can sign each other out"
        fix = "run `claude setup-token`, and name the token as CLAUDE_CODE_OAUTH_TOKEN in [claude] env"
        yield Finding("warning", "sign-in", text, fix)


def _login_folder(paths: AgentPaths) -> str:
    """Where the stored login that an agent relies on is kept, or "" if it has other credentials."""
    try:
        settings = load_settings(paths)
    except HeartbeatError:
        return ""  # Reported with that agent.
    if settings.sandbox.enabled:
        return ""
    with as_the_unit_sees_it(paths.environment):
        env, _ = _environment(paths, settings.claude)
    theirs = Configuration(env, settings.workspace_of(paths), settings.claude.args)
    return "" if _other_credentials(theirs) else os.path.realpath(ClaudeHome(env).folder)


def _environment(paths: AgentPaths, claude: Claude) -> tuple[dict[str, str], list[Finding]]:
    """A session's, as far as it can be read, and what cannot."""
    env, findings = inherited(claude), []
    for name, secret in claude.env.items():
        try:
            env[name] = secret.reveal(paths.environment)
        except HeartbeatError as error:
            env[name] = "unreadable"
            # Only the unit is given its credentials.
            level: Literal["warning", "problem"] = "warning" if secret.source[0] == "credential" else "problem"
            findings.append(Finding(level, "secret", str(error), f"put it in place, or correct {name} in [claude] env"))
    return env, findings


def _of_workspace(client: Client, workspace: Path, theirs: Configuration) -> Iterator[Finding]:
    try:
        launch.names_in(workspace)
    except Shut as error:
        yield Finding("problem", "workspace", str(error), "give this user permission, or correct the workspace setting")
    except CannotLaunch as error:
        yield Finding("problem", "workspace", str(error), f"heartbeatctl init {client.name}")
    else:
        for objection in theirs.objections:
            yield Finding("problem", "Claude settings", objection, "correct that file")


def _of_permissions(claude: Claude, theirs: Configuration) -> Iterator[Finding]:
    bypasses = claude.permission_mode == "bypassPermissions"
    if bypasses and os.getuid() == 0 and "IS_SANDBOX" not in theirs.variables():
        yield Finding("problem", "permissions", "Claude Code refuses to bypass them as root", "run as another user")
    if path := theirs.voids_rules:
        text = (
            f"{path} sets allowManagedPermissionRulesOnly, so allow rules are void: those in [claude] allow, and "
            "heartbeatd's own for attachments, tasks and memory. Deny rules hold"
        )
        fix = "have the administrator add the rules to the managed settings"
        yield Finding("warning", "permissions", text, fix)
        for rule in claude.deny:
            if (wider := unsplittable(rule)) not in (rule, ""):
                text = f"the deny rule {rule} is applied as {wider}, since an argument cannot hold it"
                yield Finding("warning", "permissions", text, fix)


def _of_tools(claude: Claude) -> Iterator[Finding]:
    """Claude Code passes over a name that it does not know."""
    if (chosen := built_in.chosen(claude)) is None:
        return
    check, fix = "built-in tools", "correct [claude] tools"
    for name in claude.tools or ():
        if name in built_in.WAIT_FOR_A_PERSON:
            yield Finding("warning", check, f"{name} waits for a person, so no session gets it", fix)
        elif name not in built_in.KNOWN:
            hint = suggest(name, built_in.KNOWN) or suggest(name.title(), built_in.KNOWN)
            # A name like no other may be a newer version's.
            yield Finding("problem" if hint else "warning", check, f"{name!r} is no known built-in tool.{hint}", fix)
    for name in sorted(set(built_in.named_in(claude.allow)).difference(chosen)):
        yield Finding("warning", check, f"[claude] allow has a rule for {name}, which [claude] tools leaves out", fix)


def _of_state(client: Client, home: ClaudeHome, workspace: Path) -> Iterator[Finding]:
    try:
        if not home.state().get("hasCompletedOnboarding"):
            text = "Claude Code has never been set up for this user"
            yield Finding("problem", "first run", text, "run `claude` once")
        if home.trusts(workspace):
            yield Finding("ok", "trust", str(workspace))
        else:
            yield Finding("problem", "trust", f"{workspace} is not marked trusted", f"heartbeatctl init {client.name}")
    except HeartbeatError as error:
        yield Finding("problem", "trust", str(error), "restore or reset that file")


def _of_binary(program: str, env: Mapping[str, str], settings: Settings) -> Finding:
    version = versions.version_in(_output([program, "--version"], env))
    if not version:
        return Finding("problem", "binary", f"{program} does not give a version", "install Claude Code again")
    if why := versions.shortfall(version, settings):
        return Finding("problem", "binary", f"{program} is too old: {why}", "claude update")
    found, tested = map(versions.spelt, (version, versions.TESTED))
    if version < versions.TESTED:
        return Finding("warning", "binary", f"{program} is version {found}; {tested} is tested", "claude update")
    return Finding("ok", "binary", f"{program}, version {found}")


def _of_sign_in(program: str, env: Mapping[str, str], theirs: Configuration) -> Iterator[Finding]:
    if credentials := _other_credentials(theirs):
        yield Finding("ok", "sign-in", credentials)
    else:
        yield _of_stored_login(program, env)
    if "ANTHROPIC_API_KEY" in os.environ and "ANTHROPIC_API_KEY" not in theirs.variables():
        yield Finding("ok", "sign-in", "ANTHROPIC_API_KEY is in your environment, but is not passed to the agent")


def _other_credentials(theirs: Configuration) -> str:
    """What is used in place of the stored login, and who bills for it, or ""."""
    given = theirs.variables()
    if variable := next((name for name in _BILLING if given.get(name)), None):
        return f"{variable} is set. Billing: {_BILLING[variable]}"
    helper, path = theirs.setting("apiKeyHelper")
    return f"{path} has an apiKeyHelper. Billing: API billing, by the token" if helper else ""


def _of_stored_login(program: str, env: Mapping[str, str]) -> Finding:
    """Claude Code is asked, since we never read its login. It says only that one exists, not that it still works."""
    with suppress(ValueError, KeyError, TypeError):
        if (answer := json.loads(_output([program, "auth", "status"], env)))["loggedIn"]:
            plan = answer.get("subscriptionType")
            billing = f"your {plan} subscription" if plan else f"the account of that login ({answer.get('authMethod')})"
            return Finding("ok", "sign-in", f"Claude Code's stored login. Billing: {billing}")
    fix = "run `claude` and sign in, or name a token from `claude setup-token` in [claude] env"
    return Finding("problem", "sign-in", "Claude Code is not signed in", fix)


def _output(argv: list[str], env: Mapping[str, str]) -> str:
    try:
        done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return decode(done.stdout)
