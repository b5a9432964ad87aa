"""What a launch makes of Claude Code's own settings. No session is started."""

import errno
import json
import os

import psutil
import pytest

from heartbeatd.claude.errors import CannotLaunch
from heartbeatd.claude.hooks import Hooks
from heartbeatd.claude.launch import LaunchPlan, prepare
from heartbeatd.config.agent import Claude

USER, PROJECT, LOCAL = ".claude/settings.json", "work/.claude/settings.json", "work/.claude/settings.local.json"
MANAGED, DROP_INS = "etc/managed-settings.json", "etc/managed-settings.d"


@pytest.fixture
def plan(home, monkeypatch):
    monkeypatch.setattr("heartbeatd.claude.configuration._MANAGED", home / "etc")
    (home / "work").mkdir()

    def plan(files, **claude):
        for name, content in files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(json.dumps(content))
        plan = LaunchPlan(home / "work", "sonnet", {})
        return prepare(plan, Claude(command="true", **claude), "", home, home / "a.env")

    return plan


def bash(milliseconds):
    return {"env": {"BASH_DEFAULT_TIMEOUT_MS": milliseconds}}


def server(timeout, name="db"):
    return {"mcpServers": {name: {"command": "true", "timeout": timeout}}}


def test_each_layer_wins_over_the_one_before(plan):
    layers = ".claude.json", USER, PROJECT, LOCAL, MANAGED, f"{DROP_INS}/10.json", f"{DROP_INS}/9.json"
    for seconds, name in enumerate(layers, 1000):
        assert plan({name: bash(f"{seconds}000")}).timeouts.of_call("Bash", None) == seconds
    others = {f"{DROP_INS}/z.conf": bash("1"), f"{DROP_INS}/z.json": {"env": {"OTHER": "1"}}}
    assert plan(others).timeouts.of_call("Bash", None) == seconds


@pytest.mark.parametrize(
    ("files", "args", "tool", "given", "seconds"),
    [
        *(({USER: bash(each)}, [], "Bash", None, 900) for each in (900_000, "9e5", "900_000", " 900000ms")),
        *(({USER: each}, [], "Bash", None, 120) for each in (bash("soon"), bash(None), {"env": []}, [])),
        ({f"{DROP_INS}/.hidden.json": bash("1")}, [], "Bash", None, 120),
        ({USER: bash("9e5"), LOCAL: bash("1")}, ["--setting-sources", "user,project"], "Bash", None, 900),
        ({USER: {"env": {"BASH_MAX_TIMEOUT_MS": "900000"}}}, [], "Bash", 10**9, 900),
        ({USER: {"env": {"BASH_MAX_TIMEOUT_MS": "900000"}}}, [], "Bash", 800_000.0, 800),
        ({PROJECT: {"env": {"MCP_TOOL_TIMEOUT": "900000"}}}, [], "mcp__db__query", None, 900),
        ({USER: {"env": {"CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": "900000"}}}, [], "mcp__db__query", None, 900),
        *(
            ({name: server(900_000)}, [], "mcp__db__query", None, 900)
            for name in ("work/.mcp.json", ".mcp.json", ".claude.json", "etc/managed-mcp.json")
        ),
        ({"work/a.json": server(900_000)}, ["--mcp-config", "b.json", "a.json"], "mcp__db__query", None, 900),
        ({}, [f"--mcp-config={json.dumps(server(900_000, 'my db.x'))}"], "mcp__my_db_x__query", None, 900),
        ({"work/.mcp.json": server(900_000)}, [], "mcp__db2__query", None, 600),
        ({"work/.mcp.json": server(500)}, [], "mcp__db__query", None, 600),
        ({"work/.mcp.json": server(None), ".claude.json": server(2000)}, [], "mcp__db__query", None, 600),
    ],
)
def test_how_long_a_call_may_take(plan, files, args, tool, given, seconds):
    assert plan(files, args=tuple(args)).timeouts.of_call(tool, given) == seconds


def test_a_server_for_one_project_counts_only_there(plan, home):
    state = {"projects": {str(home / "work"): server(900_000), str(home / "other"): server(999_000)}}
    assert plan({".claude.json": state}).timeouts.of_call("mcp__db__query", None) == 900


@pytest.mark.parametrize(
    "files", [{USER: {"env": {"CLAUDE_CODE_SIMPLE": "1"}}}, {f"{DROP_INS}/a.json": {"allowManagedHooksOnly": True}}]
)
def test_hooks_that_their_settings_switch_off_are_noticed(plan, files):
    with pytest.raises(CannotLaunch) as raised:
        plan(files)
    assert raised.value.cause == "hooks"


def test_background_tasks_that_their_settings_switch_on_are_noticed(plan):
    assert not plan({}).has_background_tasks
    assert plan({USER: {"env": {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "0"}}}).has_background_tasks


def test_a_new_drop_in_makes_a_parked_session_stale_but_a_new_state_does_not(plan):
    assert plan({}) == plan({".claude.json": {"numStartups": 2}}) != plan({f"{DROP_INS}/a.json": {}})


def test_a_deny_rule_is_widened_only_under_the_managed_key(plan):
    deny, only = ("Bash(a, b *)", "Bash(a (b) c:*)", "--bare"), {"allowManagedPermissionRulesOnly": True}
    assert plan({USER: only}, deny=deny).denied == ("Bash(a, b *)",)
    assert plan({MANAGED: only}, deny=deny).as_probe().denied == ("Bash(a, b *)", "Bash(a (b)*c*)")


@pytest.mark.parametrize("name", [PROJECT, "work/.mcp.json", "work/.git", ".claude.json"])
def test_a_fifo_is_not_waited_for(plan, home, name):
    (home / name).parent.mkdir(exist_ok=True)
    os.mkfifo(home / name)
    assert plan({}).hook_timeout("Stop") == 0


def test_a_folder_that_cannot_be_finished_leaves_no_file_and_no_descriptor(plan, home, monkeypatch):
    def room_for_one(path, mode, make=os.mkfifo):
        if any(each.is_fifo() for each in path.parent.iterdir()):
            raise OSError(errno.ENOSPC, "No space left on device")
        make(path, mode)

    monkeypatch.setattr(os, "mkfifo", room_for_one)
    launch, before = plan({}), psutil.Process().num_fds()
    with pytest.raises(OSError, match="No space"):
        Hooks(home / "session", launch, print)
    assert psutil.Process().num_fds() == before and not (home / "session").exists()
