"""Whatever needs a person goes where a person is."""

import pytest

from heartbeatd.testing import Call, Fail, Say, steps

pytestmark = pytest.mark.light

SENDERS = {
    "echo": {},
    "http": {"channel": "http", "channelId": "client"},
    "webhook": {"channel": "hook", "channelId": "github"},
    "chat": {"channel": "telegram", "channelId": "7"},
}


def test_a_give_up_that_no_chat_sees_reaches_the_operator(agent, model):
    model.script = lambda request: Fail(500) if request.has_tools else Say("OK")
    agent.start(notify="slack:C1", claude={"env": {"CLAUDE_CODE_MAX_RETRIES": "0"}}, limits={"attempts": 1})
    for name, fields in SENDERS.items():
        agent.send(name, **fields)
    assert {line["reason"] for line in agent.closed(4)} == {"gave_up"}
    notices = {line["reply_to"]: line for line in agent.lines("notice")}
    assert notices.keys() == {"echo", "http", "webhook"}
    assert all(line["channelId"] == "C1" and "Gave up" in line["content"] for line in notices.values())


@pytest.mark.parametrize(("sender", "asked"), [("webhook", "C1"), ("echo", "C1"), ("http", "C1"), ("chat", "7")])
@pytest.mark.sampled
def test_an_approval_is_asked_of_the_chat_or_else_the_operator(agent, model, sender, asked):
    model.script = steps(Call("Bash", {"command": "touch made"}), Say("done"))
    agent.start(notify="slack:C1", claude={"approvals": "10m", "permission_mode": "default"})
    agent.send("work", **SENDERS[sender])
    (request,) = agent.wait_for(lambda: agent.lines("notice"))
    assert request["channelId"] == asked
    agent.ctl("approve", request["approval"])
    assert agent.closing("work")["content"] == "done" and (agent.workspace / "made").exists()


def test_advice_on_a_denied_tool_goes_to_the_operator_and_not_into_the_chat(agent, model):
    model.script = steps(Call("Bash", {"command": "touch made"}), Say("I may not"))
    agent.start(notify="slack:C1", claude={"permission_mode": "default"}).ask("work", **SENDERS["chat"])
    (notice,) = agent.lines("notice")
    assert notice["channelId"] == "C1" and "allow = " in notice["content"]
