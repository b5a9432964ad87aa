"""What an operator does to a running, or a stopped, agent."""

import json
import re
import threading

import pytest

from heartbeatd.testing import Call, Fail, Say, echo, steps
from support.agent import Agent, held_until, names_in

pytestmark = pytest.mark.light

TOUCH = Call("Bash", {"command": 'python3 -c \'open("made", "w")\''})


def request_id(agent):
    notice = agent.wait_for(lambda: agent.lines("notice"))[0]
    assert "Bash" in notice["content"] and TOUCH.input["command"] in notice["content"]
    return re.search(r"approve coder (\w+)", notice["content"])[1]


@pytest.mark.variation
def test_a_pause_survives_a_restart_and_can_be_lifted_while_stopped(agent, model):
    agent.start().ctl("pause")
    assert "paused" in agent.ctl("send", "--id", "m1", "--timeout", "0s", "hi", check=False).stderr
    agent.stop()
    assert agent.start().until("paused")["queued"] == 1
    agent.stop()
    assert model.requests == []
    agent.ctl("resume")
    assert agent.start().closing("m1")["content"] == "echo: hi"


@pytest.mark.first_case
@pytest.mark.variation
def test_cancel_ends_a_running_and_a_queued_message_and_retry_sends_one_again(either, model):
    model.script = steps(Call("Bash", {"command": "touch began; sleep 600"}))
    either.start(claude={"allow": ["Bash"]})
    for id in ("running", "queued", "kept"):
        either.send(id)
    either.wait_for((either.workspace / "began").exists)
    model.script = echo
    either.ctl("cancel", "que")
    either.ctl("cancel", "run")
    closed = [(line["reply_to"], line.get("reason")) for line in either.closed(3)]
    assert closed == [("queued", "cancelled"), ("running", "cancelled"), ("kept", None)]
    assert "sleep" not in names_in(either.sandbox.home)
    line = either.closing(either.ctl("retry", "que").stdout.strip())
    assert (line["content"], line["retry_of"]) == ("echo: queued", "queued")
    assert "already ended" in either.ctl("cancel", "kept", check=False).stderr


def test_commands_work_or_say_why_not_while_the_daemon_is_down(agent):
    agent.configure()
    sent = agent.ctl("send", "--id", "one", "first")
    assert (sent.stdout, "is stopped" in sent.stderr) == ("one\n", True)
    agent.send("only"), agent.send("two")
    assert (agent.status()["state"], agent.status()["queued"]) == ("stopped", 3)
    assert "one, only" in agent.ctl("cancel", "o", check=False).stderr
    agent.ctl("cancel", "one")
    assert agent.closing("one")["reason"] == "cancelled"
    again = agent.ctl("retry", "one").stdout.strip()
    refused = agent.ctl("approve", "abc", check=False)
    assert (refused.returncode, "is stopped" in refused.stderr) == (1, True)
    assert [line["reply_to"] for line in agent.start().closed(4)] == ["one", "only", "two", again]


@pytest.mark.variation
def test_a_repeated_id_gives_the_first_outcome(agent, model):
    agent.start()
    assert [agent.ctl("send", "--wait", "--id", "x", text).stdout for text in "ab"] == ["echo: a\n"] * 2
    agent.stop()
    agent.start().send("c", id="x")
    agent.ask("last")
    assert [request.message for request in model.turns] == ["a", "last"]


@pytest.mark.parametrize("verb", ["approve", "deny"])
@pytest.mark.first_case
def test_a_request_waits_for_a_person_and_the_wait_is_no_stall(either, model, verb):
    model.script = steps(Call("Write", {"file_path": str(either.sandbox.root / "out"), "content": "x"}), Say("done"))
    either.start(claude={"approvals": "10m"}, limits={"stall": "2s", "attempts": 1}).send("write")
    (request,) = either.wait_for(lambda: either.status()["approvals"])
    either.send(f"approve {request['id']}", id="inbox")  # An inbox line approves nothing.
    assert either.ctl("send", "--id", "write", "--timeout", "3s", "write", check=False).returncode == 1
    either.ctl(verb, request["id"][:4])
    assert either.closing("write")["content"] == "done"
    assert (either.sandbox.root / "out").exists() == (verb == "approve")


@pytest.mark.last_case
@pytest.mark.variation
def test_silence_denies(either, model):
    model.script = steps(TOUCH, Say("done"))
    either.start(claude={"approvals": "1s"}).send("go")
    id = request_id(either)
    assert either.closing("go")["content"] == "done"
    assert not (either.workspace / "made").exists()
    assert either.ctl("approve", id, check=False).returncode == 1


@pytest.mark.parametrize("mode", ["default", "acceptEdits", "dontAsk", "bypassPermissions"])
@pytest.mark.sampled
def test_deny_rules_hold_in_every_permission_mode(agent, model, mode):
    model.script = steps(Call("Bash", {"command": "touch allowed"}), TOUCH, Say("done"))
    rules = {"allow": ["Bash"], "deny": ["Bash(python3 *)"], "approvals": "10m"}
    # Without that variable Claude Code will not bypass permissions as root.
    agent.start(claude=rules | {"permission_mode": mode, "env": {"IS_SANDBOX": "1"}}).ask("go")
    assert [(agent.workspace / name).exists() for name in ("allowed", "made")] == [True, False]


@pytest.mark.last_case
@pytest.mark.variation
def test_a_message_may_choose_only_a_listed_model(either, model):
    either.start(claude={"models": ["haiku"]})
    either.ctl("send", "--wait", "--model", "haiku", "cheap")
    either.ask("usual")
    assert ["haiku" in request.body["model"] for request in model.turns] == [True, False]
    refused = either.ask("dear", model="opus")
    assert refused["reason"] == "refused" and "haiku" in refused["content"]


@pytest.mark.variation
def test_two_agents_hand_work_over_until_the_hop_limit(sandbox, model, quick):
    def script(request):
        other = "pong" if request.message == "for-ping" else "ping"
        return Say("passed") if request.step else Call("Bash", {"command": f"heartbeatctl send {other} for-{other}"})

    model.script = script
    settings = {"claude": {"allow": ["Bash(heartbeatctl send *)"]}, "limits": {"hops": 2}}
    if quick:
        settings["claude"] |= {"mode": "print", "warm": False}
    ping, pong = (Agent(sandbox, name).start(**settings) for name in ("ping", "pong"))
    ping.send("for-ping")
    ping.closed(2)
    assert "limit of 2 hops" in model.turns[-1].text
    assert (len(pong.closed(1)), pong.until("idle")["queued"]) == (1, 0)
    assert pong.json("history")[0]["message"]["author"] == "agent:ping"


def test_an_agent_cannot_send_unless_its_settings_allow_it(sandbox, agent, model):
    model.script = steps(Call("Bash", {"command": "heartbeatctl send other hi"}), Say("tried"))
    other = Agent(sandbox, "other").configure()
    agent.start().ask("go")
    assert other.status()["queued"] == 0


def test_status_history_show_and_usage_tell_what_happened(sandbox, agent, model):
    gate = threading.Event()
    hold = held_until(gate)
    scripts = {"bad": lambda request: Fail(400, "invalid_request_error", "Prompt is too long"), "slow": hold}
    usual = steps(Call("Bash", {"command": "ls"}), Say("listed\x1b[2J", input_tokens=1000, output_tokens=50))
    model.script = lambda request: scripts.get(request.message, usual)(request)
    Agent(sandbox, "other").configure()
    agent.start().ask("list \x1b[31mfiles", id="good-1", thread="t")
    agent.ask("bad", id="bad-1")
    agent.send("slow"), agent.send("later")
    agent.wait_for(lambda: model.turns[-1].message == "slow")

    coder, other = json.loads(sandbox.ctl("status", "--json").stdout)
    assert [coder[key] for key in ("agent", "state", "reason", "queued", "failed")] == ["coder", "busy", None, 1, 1]
    assert (coder["current"]["id"], other["state"]) == ("slow", "stopped")
    filters = [["--failed"], ["--thread", "t"], ["--grep", "LISTED"], ["-n", "1"], ["--since", "1h"]]
    found = [[record["id"] for record in agent.json("history", *each)] for each in filters]
    assert found == [["bad-1"], ["good-1"], ["good-1"], ["bad-1"], ["good-1", "bad-1"]]
    assert [agent.json("show", id)["outcome"] for id in ("good", "slow", "later")] == ["reply", "running", "queued"]
    agent.wait_for(lambda: agent.json("usage")[0]["input"] > 1100)  # The probe after "bad" counts too.
    (today,) = agent.json("usage")
    assert (today["input"], today["output"], today["runs"]) == (1200, 70, 3) and today["cost"] > 0

    views = [["status"], ["status", "coder"], ["history", "coder"], ["show", "coder", "good"], ["usage"]]
    shown = "".join(sandbox.ctl(*view).stdout for view in views)
    assert "\x1b" not in shown
    assert all(part in shown for part in ("1 failed message", "Bash ×1", "claude --resume", r"listed\x1b[2J"))
    assert "Dismissed bad-1" in agent.ctl("cancel", "bad").stdout
    sandbox.wait_for(lambda: agent.status()["failed"] == 0)
    gate.set()


@pytest.mark.variation
def test_commands_that_show_something_write_nothing(sandbox, agent):
    def files():
        return {path: path.stat().st_mtime_ns for path in sandbox.home.rglob("*") if ".claude" not in str(path)}

    agent.start().ask("hi")
    agent.stop()
    agent.send("waiting")
    before = files()
    for view in (["status"], ["history"], ["show", "hi"], ["usage"], ["doctor"]):
        assert agent.json(*view)
    assert files() == before


def test_remove_keeps_the_data_unless_purged(sandbox, agent):
    agent.start(claude={"model": "haiku"}).ask("hi")
    agent.ctl("remove")
    assert agent.process.wait(60) == 0
    assert sandbox.ctl("status", "--json").stdout.strip() == "[]"
    agent.ctl("init")
    assert (agent.status()["model"], agent.texts()) == ("haiku", ["echo: hi"])
    agent.ctl("remove", "--purge")
    assert not agent.state.exists() and not agent.workspace.exists()
    assert not list(sandbox.home.glob(".claude/projects/*/*.jsonl"))
