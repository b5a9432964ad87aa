"""Delegation between real daemons."""

import json

import pytest

from heartbeatd.testing import Call, Say
from support.agent import Agent

NEXT = {"a": "b", "b": "c", "c": "a"}


@pytest.mark.variation
def test_three_agents_that_pass_everything_on_come_to_rest_and_the_operator_is_told_once(sandbox, model):
    def script(request):
        if request.step or not request.has_tools:
            return Say("passed on")
        me = next(name for name in NEXT if f"You are agent {name}." in request.text)
        return Call("mcp__heartbeat__delegate", {"agent": NEXT[me], "text": "pass this on"})

    model.script = script
    agents = [Agent(sandbox, name, mode="print", warm=False, prompt=f"You are agent {name}.") for name in NEXT]
    for agent in agents:
        tools = {"enabled": True, "delegate": [NEXT[agent.name]], "max_delegations": 1}
        agent.start(notify="telegram:1", tools=tools)
    agents[0].send("pass this on", channel="telegram", channelId="7", thread="t")

    # The message and b's two answers; a's delegation and c's answer; b's delegation.
    for agent, runs in zip(agents, (3, 2, 1), strict=True):
        agent.closed(runs, timeout=120)
    for agent in agents:
        assert agent.until("idle")["queued"] == 0
        state = agent.state / "delegations.json"
        assert not state.exists() or not json.loads(state.read_text())["awaited"]
    assert [[line["channel"] for line in agent.lines("reply")] for agent in agents] == [
        ["telegram"] * 3,
        ["agent"] * 2,
        ["agent"],
    ]
    assert [len(agent.lines("notice", "failure")) for agent in agents] == [1, 0, 0]
    assert any("in a circle (a to b to c to a)" in request.text for request in model.turns)
