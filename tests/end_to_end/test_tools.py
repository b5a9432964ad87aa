"""Every tool, through the real Claude Code and through the official MCP client."""

import asyncio
import json
import os
import threading
from pathlib import Path

import pytest
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

from heartbeatd.testing import Call, Say, steps
from support.agent import Agent, held_until, names_in, processes_in

OF_A_MESSAGE = {
    "schedule": ({"text": "Tea", "in": "2h", "name": "tea"}, "tea"),
    "jobs": ({}, "Tea"),
    "unschedule": ({"name": "tea"}, "tea"),
    "send": ({"text": "Here", "files": ["SOUL.md"]}, "Sent"),
    "remember": ({"text": "The heron's name is Ibis.", "pin": True}, "Remembered"),
    "recall": ({"query": "heron"}, "Ibis"),
    "delegate": ({"agent": "other", "text": "Help"}, "other"),
}
REPORT = {"outcome": "alert", "text": "Disk is at 96%."}


def start(agent):
    Agent(agent.sandbox, "other").configure()
    agent.configure(tools={"enabled": True, "delegate": ["other"]})
    (agent.workspace / "SOUL.md").write_text("Be brief.")
    (agent.workspace / "HEARTBEAT.md").write_text("- Look at the disk")
    return agent.start()


def own_tools(request):
    names = (tool["name"] for tool in request.body["tools"])
    return {name.removeprefix("mcp__heartbeat__") for name in names if name.startswith("mcp__heartbeat__")}


@pytest.mark.first_case
def test_claude_code_has_each_tool_in_its_first_request_and_needs_no_rule(either, model):
    def script(request):
        calls = (
            [(name, given) for name, (given, _) in OF_A_MESSAGE.items()] if request.message else [("report", REPORT)]
        )
        if request.step >= len(calls):
            return Say("HEARTBEAT_OK")
        return Call(f"mcp__heartbeat__{calls[request.step][0]}", calls[request.step][1])

    model.script = script
    start(either).parked()
    assert sum(name.startswith(("python", "heartbeat")) for name in names_in(either.sandbox.home)) == 1
    either.ask("use them all")
    assert own_tools(model.turns[0]) == set(OF_A_MESSAGE)
    blocks = (
        block for each in model.turns[-1].body["messages"] for block in each["content"] if isinstance(block, dict)
    )
    results = [block for block in blocks if block["type"] == "tool_result"]
    for result, (_, expected) in zip(results, OF_A_MESSAGE.values(), strict=True):
        assert expected in str(result["content"]) and not result.get("is_error")

    model.requests.clear()
    either.ctl("beat", "--wait")  # It starts cold, since its tools are others.
    assert own_tools(model.turns[0]) == {"report", "send", "remember", "recall", "delegate"}
    assert "still connecting" not in json.dumps(model.turns[0].body)
    assert either.texts("alert") == ["Disk is at 96%."]


@pytest.mark.light
def test_the_official_client_lists_and_calls_each_tool(agent, model):
    async def use(calls):
        arguments = agent.sessions()[0].cmdline()
        server = json.loads(Path(arguments[arguments.index("--mcp-config") + 1]).read_text())["mcpServers"]["heartbeat"]
        parameters = StdioServerParameters(command=server["command"], args=server["args"], env=agent.sandbox.env)
        with (agent.sandbox.root / "client.log").open("w") as errors:
            async with stdio_client(parameters, errors) as pipes, ClientSession(*pipes) as client:
                await client.initialize()
                assert {tool.name for tool in (await client.list_tools()).tools} >= set(calls)
                assert (await client.call_tool("send", {"route": "slack:C1"})).is_error
                for name, (given, expected) in calls.items():
                    result = await client.call_tool(name, given)
                    assert expected in result.content[0].text and not result.is_error

    def during(begin, calls):
        model.requests.clear()
        model.script = held_until(gate := threading.Event(), Say("HEARTBEAT_OK"))
        begin()
        agent.wait_for(lambda: model.turns)
        before = names_in(agent.sandbox.home).count("cat")
        asyncio.run(use(calls))
        # Both halves of a pipe end with its client, or Claude Code would wait seconds for them at each exit.
        agent.wait_for(lambda: names_in(agent.sandbox.home).count("cat") <= before)
        gate.set()

    agent.claude["warm"] = False
    during(lambda: start(agent).send("hi"), OF_A_MESSAGE)
    agent.closing("hi")
    during(lambda: agent.ctl("beat"), {"report": (REPORT, "")})
    assert agent.wait_for(lambda: agent.texts("alert")) == ["Disk is at 96%."]


@pytest.mark.variation
def test_they_work_with_no_asking_and_few_built_in_tools_and_a_run_cannot_add_a_job_by_hand(agent, model):
    model.script = steps(
        Call("mcp__heartbeat__send", {"text": "Here"}),
        Call("Bash", {"command": "heartbeatctl job add coder more --text More --every 1s"}),
        Call("Bash", {"command": "heartbeatctl job remove coder tea"}),
        Say("done"),
    )
    claude = {"permission_mode": "dontAsk", "tools": ["Bash"], "allow": ["Bash"], "deny": ["mcp__heartbeat__schedule"]}
    agent.configure(tools={"enabled": True}, claude=claude).ctl("job add", "tea", "--text", "Tea", "--in", "1h")
    agent.start().ask("try")
    assert own_tools(model.turns[0]) == {"jobs", "unschedule", "send"} and agent.texts("notice") == ["Here"]
    for verb in ("add", "remove"):
        assert f"cannot {verb} a job from inside" in model.turns[-1].text
    assert [job["name"] for job in agent.json("job list")] == ["tea"]


def kill_half_of_the_pipe(agent, half):
    """Returns once the other half has ended too."""
    (session,) = agent.sessions()
    pipe = {}
    for cat in (each for each in session.children(recursive=True) if each.name() == "cat"):
        pipe |= {Path(os.readlink(fd)).suffix: cat for fd in Path(f"/proc/{cat.pid}/fd").iterdir()}
    pipe[half].kill()
    agent.wait_for(lambda: not {pipe[".in"], pipe[".out"]} & set(processes_in(agent.sandbox.home)))


@pytest.mark.last_case
@pytest.mark.parametrize("half", [".in", ".out"])
def test_a_pipe_that_dies_holds_up_no_run_and_its_parked_session_is_replaced(agent, model, half):
    model.script = held_until(gate := threading.Event(), Call("mcp__heartbeat__jobs", {}))
    agent.start(tools={"enabled": True}, log_level="debug").send("one")
    agent.wait_for(lambda: model.turns)
    kill_half_of_the_pipe(agent, half)
    model.script = steps(Call("mcp__heartbeat__jobs", {}), Say("done"))
    gate.set()
    assert agent.closing("one")["content"] == "done"

    agent.wait_for(lambda: agent.log.count("has parked") == 2 and len(agent.sessions()) == 1)
    kill_half_of_the_pipe(agent, half)
    agent.ask("two")
    assert "jobs" in own_tools(model.turns[-1]) and 'is_error": true' not in json.dumps(model.turns[-1].body)
