"""What a request holds, and that the user's own MCP servers are in the first one."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from heartbeatd.claude import built_in
from heartbeatd.claude.launch import LaunchPlan, prepare
from heartbeatd.config.agent import Claude
from heartbeatd.config.values import DurationOrOff, Secret
from heartbeatd.mail.history import Usage
from heartbeatd.store import durable
from heartbeatd.testing import Call, Say, find_claude, prepare_home, steps

USELESS = {"ListAgents", "ReportFindings", "ScheduleWakeup", "Workflow"}


def slow(seconds):
    script = Path(__file__).parents[1] / "support/slow_mcp.py"
    return {"command": sys.executable, "args": ["-I", str(script), str(seconds)]}


def tools_in(request):
    names = {tool["name"] for tool in request.body["tools"] if not tool["name"].startswith("mcp__")}
    return names - {"DeferredToolPlaceholder"}


@pytest.fixture
def launch(home):
    def launch(**claude):
        return prepare(LaunchPlan(home, "sonnet", {}), Claude(command="true", **claude), "", home, home / "a.env")

    return launch


@pytest.mark.parametrize(
    ("claude", "kept"),
    [
        ({}, set()),
        ({"allow": ("Workflow(review)",)}, {"Workflow"}),
        ({"args": ("--allowedTools=Bash,ListAgents",)}, {"ListAgents"}),
        ({"tools": ("ReportFindings",)}, {"ReportFindings"}),
        ({"permission_mode": "bypassPermissions"}, {"Workflow"}),
        ({"approvals": DurationOrOff(60)}, {"Workflow"}),
        ({"env": {"CLAUDE_CODE_DISABLE_CRON": Secret.parse("0")}}, {"ScheduleWakeup"}),
        ({"env": {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": Secret.parse("")}}, {"ListAgents", "Workflow"}),
    ],
)
def test_a_tool_that_the_user_wants_is_kept(launch, claude, kept):
    assert USELESS - set(launch(**claude).left_out) == kept


def test_a_rule_in_claude_codes_own_settings_keeps_its_tool(launch, home):
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").write_text('{"permissions": {"allow": ["Workflow", 3]}}')
    assert "Workflow" not in launch().left_out


def test_an_empty_list_is_not_an_absent_one_and_a_probe_has_no_tool(launch):
    def given(launch):
        argv = launch.argv("coder", "id", Path("settings"), Path("brief"))
        return argv[argv.index("--tools") + 1] if "--tools" in argv else None

    listed = launch(tools=("Write", "Bash"))
    assert [*map(given, (launch(), launch(tools=()), listed, listed.as_probe()))] == [
        None,
        "Read",
        "Bash,Read,Write",
        "",
    ]


def test_only_servers_that_would_start_are_waited_for(launch, home):
    assert "--debug-file" not in launch().argv("coder", "id", Path("settings"), Path("brief"))
    state = {"mcpServers": {"on": {}, "off": {}}, "projects": {str(home): {"disabledMcpServers": ["off"]}}}
    (home / ".claude.json").write_text(json.dumps(state))
    assert launch().awaited_servers == {"on"} and not launch().as_probe().awaited_servers
    assert launch(args=("--strict-mcp-config", '--mcp-config={"mcpServers": {"a": {}}}')).awaited_servers == {"a"}
    assert not launch(args=("--debug-file", "mine")).awaited_servers


@pytest.mark.first_case
def test_the_front_of_a_request_is_lean_and_the_same_from_run_to_run(either, model):
    either.start(tools={"enabled": True}).ask("one")
    (either.workspace / "new").touch()
    either.ask("two", channel="telegram", channelId="1")
    first, second = model.turns
    assert {"Agent", "Bash", "Edit", "Read", "Skill", "Write"} <= tools_in(first) <= set(built_in.KNOWN) - USELESS
    assert (first.body["tools"], first.body["system"]) == (second.body["tools"], second.body["system"])
    assert "/memory/" in json.dumps(first.body)


@pytest.mark.light
def test_the_tools_that_are_left_out_do_not_work(agent, model):
    wake = Call("ScheduleWakeup", {"delaySeconds": 60, "reason": "x", "prompt": "x", "noop": False})
    flow = Call("Workflow", {"script": "export const meta={name:'a',description:'b'}\nreturn await agent('hi')"})
    model.script = steps(wake, flow, Say("done"))
    agent.start(claude={"tools": ["ScheduleWakeup", "Workflow"]}).ask("hello")
    assert "no wakeup was scheduled" in model.turns[-1].text and "Permission denied" in model.turns[-1].text


@pytest.mark.variation
def test_a_preset_names_its_tools_and_a_persona_is_the_only_memory(sandbox, agent, model):
    agent.init("--preset", "monitor", "--allow", "WebSearch", "--persona").start().ask("hello")
    claude = tomllib.loads((sandbox.config / "agents/coder.toml").read_text())["claude"]
    assert {"Bash", "WebFetch", "WebSearch"} <= tools_in(model.turns[0]) == set(claude["tools"])
    assert claude["auto_memory"] is False and "/memory/" not in json.dumps(model.turns[0].body["system"])
    assert agent.json("usage")[0]["cache_share"] == 0 and " 0% " in agent.ctl("usage").stdout


def test_doctor_tells_of_a_misspelt_tool_and_of_a_rule_without_its_tool(agent):
    agent.configure(claude={"tools": ["bash", "Edit", "AskUserQuestion"], "allow": ["WebFetch", "Read(a)"]})
    found = json.loads(agent.ctl("doctor", "--json", check=False).stdout)
    misspelt, waits, void = (each["text"] for each in found if each["check"] == "built-in tools")
    assert "Did you mean Bash?" in misspelt and "AskUserQuestion" in waits and "WebFetch" in void


def test_the_share_of_cache_reads_is_of_all_that_was_sent():
    assert Usage(input=10, output=500, cache_write=15, cache_read=75).cache_share == 0.75
    assert Usage().cache_share == 0


@pytest.mark.first_case
def test_a_slow_server_is_in_the_first_request_and_those_that_never_start_are_told_once(either, sandbox, model):
    """This also pins the lines of Claude Code's debug log that the wait reads."""
    either.configure(claude={"warm": False, "mcp_wait": "6s"})
    state = sandbox.home / ".claude.json"
    servers = {"my.db": slow(1.2), "never": slow(600), "gone": {"command": "/no/such/program"}}
    state.write_text(json.dumps(json.loads(state.read_text()) | {"mcpServers": servers}))
    assert either.start().ask("one")["content"] == "echo: one"
    assert "mcp__my_db__wait" in json.dumps(model.turns[0].body)
    state.write_text(json.dumps(json.loads(state.read_text()) | {"mcpServers": {"gone": servers["gone"]}}))
    either.ask("two")
    gone, never = either.texts("notice")
    assert "'gone' could not be started" in gone and "'never' did not start within 6s" in never


@pytest.mark.variation
def test_turning_off_the_screens_plugins_leaves_the_users_own_on(agent, sandbox, model):
    files = {
        ".claude-plugin/marketplace.json": json.dumps(
            {"name": "mine", "owner": {"name": "me"}, "plugins": [{"name": "birds", "source": "./birds"}]}
        ),
        "birds/skills/count/SKILL.md": "---\ndescription: Counts the herons\n---\nCount them.\n",
    }
    for name, text in files.items():
        durable.replace(sandbox.root / "market" / name, text.encode())
    env = prepare_home(sandbox.home, model.url)
    for command in (["marketplace", "add", sandbox.root / "market"], ["install", "birds@mine"]):
        subprocess.run([find_claude(), "plugin", *command], env=env, cwd=sandbox.home, check=True)
    agent.start().ask("hello")
    assert "Counts the herons" in model.turns[0].text
    assert not list(sandbox.home.rglob("*.desktop"))
