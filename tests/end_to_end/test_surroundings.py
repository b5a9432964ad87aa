"""What lies around an agent: its workspace, its variables, and Claude Code's own settings."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from heartbeatd.base.paths import program
from heartbeatd.testing import Call, Say, steps

# Root passes every check of permissions unless it gives these up.
AS_A_USER = [] if os.getuid() else ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def start(agent, wrapper):
    agent.process = agent.sandbox.spawn(agent.name, [*wrapper, program("heartbeatd"), agent.name])
    agent.wait_for(lambda: " is ready" in agent.log or agent.process.poll() is not None)
    assert agent.process.poll() is None, agent.log


def doctor(agent, wrapper):
    argv = [*wrapper, program("heartbeatctl"), "doctor", agent.name, "--json"]
    done = subprocess.run(argv, env=agent.sandbox.env, capture_output=True, text=True, check=False)
    assert done.stdout, done.stderr
    return {each["check"]: each["text"] for each in json.loads(done.stdout) if each["level"] != "ok"}


def first_notice(agent):
    return agent.wait_for(lambda: agent.texts("notice"))[0]


@pytest.mark.light
@pytest.mark.first_case
@pytest.mark.variation
def test_files_named_like_our_options_do_no_harm(either, model):
    model.script = steps(Call("Bash", {"command": "echo --force"}), Say("done"))
    either.configure(claude={"deny": ["Bash(echo --force)"]})
    for name in ("--model", "--NAME x", "--settings", "--session-id", "--permission-mode", "--disallowedTools"):
        (either.workspace / name).touch()
    for name in ("--force", "--", "-p"):
        (either.workspace / name).touch()
    either.start().send("hello")
    assert either.wait_for(either.texts) == ["done"]
    assert "has been denied" in model.turns[-1].text


@pytest.mark.variation
def test_a_file_named_like_the_users_option_is_a_block_that_a_rename_ends(agent):
    agent.configure(claude={"args": ["--effort", "low"]})
    (agent.workspace / "--effort").touch()
    agent.start().send("hello")
    assert f"--effort, in {agent.workspace}.\nRename" in first_notice(agent)
    (agent.workspace / "--effort").rename(agent.workspace / "effort")
    assert agent.closing("hello")["kind"] == "reply"


@pytest.mark.variation
@pytest.mark.parametrize(
    ("is_parent", "mode", "action"), [(False, 0o600, "enter"), (False, 0o300, "list"), (True, 0o000, "enter")]
)
def test_a_shut_workspace_is_a_block_that_ends_by_itself(agent, is_parent, mode, action):
    agent.configure()
    shut = agent.workspace.parent if is_parent else agent.workspace
    shut.chmod(mode)
    try:
        assert f"cannot {action} {shut} " in doctor(agent, AS_A_USER)["workspace"]
        start(agent, AS_A_USER)
        agent.send("hello")
        assert f"cannot {action} {shut} " in first_notice(agent)
    finally:
        shut.chmod(0o700)
    assert agent.closing("hello")["kind"] == "reply"


@pytest.mark.parametrize(("is_parent", "mode"), [(False, 0o000), (False, 0o300), (True, 0o000)])
@pytest.mark.variation
def test_a_workspace_that_is_shut_under_a_parked_session_is_a_block(agent, model, is_parent, mode):
    start(agent.configure(persona={"enabled": True}), AS_A_USER)
    agent.parked()
    shut = agent.workspace.parent if is_parent else agent.workspace
    shut.chmod(mode)
    try:
        agent.send("hello")
        assert f" {shut} (Permission denied)" in first_notice(agent)
        assert "permission to enter" in agent.until("blocked")["remedy"]
        assert model.requests == []
    finally:
        shut.chmod(0o700)
    assert agent.closing("hello")["kind"] == "reply"
    assert "Traceback" not in agent.log


@pytest.mark.light
def test_a_variable_that_systemd_ignores_is_named_by_its_line(agent):
    (path := agent.sandbox.config / "agents/coder.env").parent.mkdir()
    path.write_text("A=1\nexport TOKEN=hush\n")
    agent.start(claude={"env": {"TOKEN": "env:TOKEN"}}).send("hello")
    assert f"ignores line 2 of {path}" in first_notice(agent)
    assert "hush" not in agent.log + first_notice(agent)


@pytest.mark.light
@pytest.mark.variation
def test_a_call_has_the_timeout_that_their_settings_give_it(agent, model):
    model.script = steps(Call("Bash", {"command": "sleep 5; echo slept"}), Say("done"))
    claude = {"allow": ["Bash"], "env": {"BASH_DEFAULT_TIMEOUT_MS": "1"}}
    agent.configure(claude=claude, limits={"stall": "3s", "attempts": 1})
    write(agent.workspace / ".claude/settings.json", {"env": {"BASH_DEFAULT_TIMEOUT_MS": "600000"}})
    assert agent.start().ask("hello")["content"] == "done"


@pytest.mark.light
@pytest.mark.variation
def test_a_call_has_the_timeout_of_its_mcp_server(agent, model):
    model.script = steps(Call("mcp__my_db__wait", {}), Say("done"))
    script = Path(__file__).parents[1] / "support/slow_mcp.py"
    servers = {"my.db": {"command": sys.executable, "args": ["-I", str(script)], "timeout": 600_000}}
    args = [f"--mcp-config={json.dumps({'mcpServers': servers})}"]
    claude = {"allow": ["mcp__my_db"], "args": args, "env": {"MCP_TOOL_TIMEOUT": "1000"}}
    assert agent.start(claude=claude, limits={"stall": "3s", "attempts": 1}).ask("hello")["content"] == "done"
    assert "it has waited" in model.turns[-1].text


@pytest.mark.light
def test_deny_rules_hold_where_only_managed_rules_count(agent, model, tmp_path):
    managed = {"allowManagedPermissionRulesOnly": True, "permissions": {"allow": ["Bash"]}}
    write(tmp_path / "etc/claude-code/managed-settings.d/10-rules.json", managed)
    overlay = 'mount -t overlay -o "lowerdir=$0:/etc" managed /etc && exec "$@"'
    wrapper = ["unshare", "--mount", "sh", "-c", overlay, tmp_path / "etc"]
    if subprocess.run([*wrapper, "true"], check=False).returncode:
        pytest.skip("it needs root, to make a mount namespace")
    commands = "touch a,b c", "touch '(d)' e", "touch allowed"
    model.script = steps(*(Call("Bash", {"command": command}) for command in commands), Say("done"))
    start(agent.configure(claude={"deny": ["Bash(touch a,b *)", "Bash(touch '(d)' *)"]}), wrapper)
    assert agent.ask("hello")["content"] == "done"
    assert sorted(os.listdir(agent.workspace)) == ["HEARTBEAT.md", "allowed"]
    agent.configure()
    assert "10-rules.json sets allowManagedPermissionRulesOnly, so allow" in doctor(agent, wrapper)["permissions"]
