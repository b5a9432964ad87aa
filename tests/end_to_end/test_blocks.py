"""Trouble in the environment: one notice, no attempt spent, and resumption by itself."""

import json
import resource
import time

import psutil
import pytest

from heartbeatd.testing import Fail, Say, echo, find_claude

ONE_ATTEMPT = {"attempts": 1}
NO_RETRIES = {"CLAUDE_CODE_MAX_RETRIES": "0"}
TROUBLES = {
    "login": Fail(401, "authentication_error", "token expired"),
    "billing": Fail(400, "invalid_request_error", "Your credit balance is too low to access the Anthropic API."),
    "usage_limit": Fail(429, "rate_limit_error", "slow down"),
    "outage": Fail(529, "overloaded_error", "overloaded"),
    "model": Fail(404, "not_found_error", "model: sonnet"),
}


def probes(model):
    return [request for request in model.requests if not request.has_tools]


@pytest.mark.parametrize("cause", TROUBLES)
@pytest.mark.last_case
@pytest.mark.light
def test_api_trouble_blocks_tells_once_and_ends_by_itself(either, model, cause):
    model.script = lambda request: TROUBLES[cause]
    either.start(claude={"env": NO_RETRIES}, limits=ONE_ATTEMPT, notify="discord:1")
    either.send("one"), either.send("two")
    status = either.until("blocked")
    assert (status["cause"], status["queued"]) == (cause, 2) and status["remedy"]
    either.wait_for(lambda: either.log.count("Probed the API") >= 2)
    assert not any("<message" in probe.text for probe in probes(model))
    model.script = echo
    assert [line["content"] for line in either.closed(2)] == ["echo: one", "echo: two"]
    assert [line["channelId"] for line in either.lines("notice")] == ["1"]


@pytest.mark.parametrize("cause", ["usage_limit", "outage"])
@pytest.mark.light
@pytest.mark.first_case
@pytest.mark.variation
def test_trouble_with_one_model_holds_up_only_the_message_that_wants_it(agent, model, cause):
    model.script = lambda request: TROUBLES[cause] if "opus" in request.body["model"] else echo(request)
    agent.start(claude={"env": NO_RETRIES, "models": ["opus"]}, limits=ONE_ATTEMPT).send("dear", model="opus")
    assert agent.ask("usual")["content"] == "echo: usual"
    agent.wait_for(lambda: agent.log.count("Run of dear ended") >= 2)
    model.script = echo
    assert agent.closing("dear")["content"] == "echo: dear"
    assert [line["reply_to"] for line in agent.lines("notice")] == ["dear"]


@pytest.mark.light
@pytest.mark.variation
def test_a_hung_api_is_an_outage_not_the_messages_fault(agent, model):
    model.script = lambda request: Say("late", delay=100)
    agent.start(limits=ONE_ATTEMPT | {"stall": "2s"}).send("hi")
    assert agent.until("blocked")["cause"] == "outage"
    model.script = echo
    assert agent.closing("hi")["content"] == "echo: hi"


@pytest.mark.light
@pytest.mark.variation
def test_a_replaced_token_file_unblocks_and_a_restart_tells_no_second_time(agent, model):
    model.script = lambda asked: echo(asked) if "fresh" in asked.headers["authorization"] else TROUBLES["login"]
    (token := agent.sandbox.home / "token").write_text("made-up-stale\n")
    agent.start(claude={"env": NO_RETRIES | {"ANTHROPIC_AUTH_TOKEN": "file:~/token"}}, limits=ONE_ATTEMPT)
    waiting = agent.ctl("send", "--wait", "--id", "hi", "--timeout", "1s", "hi", check=False)
    assert waiting.returncode == 1 and "stays queued" in waiting.stderr
    agent.until("blocked")
    agent.stop()
    agent.start().until("blocked")
    assert "login failed" in agent.ctl("send", "--wait", "--id", "hi", "--timeout", "0s", "hi", check=False).stderr
    token.write_text("made-up-fresh\n")
    assert agent.closing("hi")["content"] == "echo: hi"
    assert len(agent.lines("notice")) == 1
    assert "made-up" not in agent.log


@pytest.mark.first_case
@pytest.mark.variation
def test_a_subscription_limit_waits_for_its_reset_and_runs_the_message_once(either, model):
    def script(request):
        limit = {"status": "rejected", "reset": str(resets_at), "representative-claim": "five_hour"}
        headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}
        return echo(request) if time.time() > resets_at else Fail(429, "rate_limit_error", "limit", headers)

    model.script = script
    subscription = {"ANTHROPIC_AUTH_TOKEN": "", "CLAUDE_CODE_OAUTH_TOKEN": "made-up"}
    either.start(claude={"env": subscription}, limits=ONE_ATTEMPT).parked()
    resets_at = int(time.time()) + 7
    either.send("hi")
    assert either.until("blocked")["cause"] == "usage_limit"
    assert either.closing("hi")["content"] == "echo: hi"
    assert (len(model.turns), len(probes(model))) == (2, 1)


@pytest.mark.parametrize(("state", "words"), [('{"hasCompletedOnboarding":true}', "trust"), ('{"broken', "JSON")])
@pytest.mark.first_case
def test_a_dialog_blocks_with_its_text_until_it_is_mended(agent, model, state, words):
    agent.configure(limits={"retry_delay": "2s"})
    file = agent.sandbox.home / ".claude.json"
    good = file.read_text()
    file.write_text(state)
    agent.start().send("hi")
    status = agent.until("blocked")
    assert words in status["reason"] and "doctor" in status["remedy"]
    assert model.requests == []
    file.write_text(good)
    assert agent.closing("hi")["content"] == "echo: hi"
    assert len(agent.lines("notice")) == 1 and len(agent.record("hi")["runs"]) == 1


@pytest.mark.variation
def test_messages_wait_while_the_binary_is_missing(agent):
    link = agent.sandbox.root / "claude"
    agent.start(claude={"command": str(link)}, limits=ONE_ATTEMPT).send("hi")
    assert agent.until("blocked")["cause"] == "binary"
    link.symlink_to(find_claude())
    assert agent.closing("hi")["content"] == "echo: hi"
    assert len(agent.lines("notice")) == 1


def test_a_binary_that_exits_at_once_blocks_with_its_words(agent):
    agent.start(claude={"args": ["--no-such-flag"]}, limits=ONE_ATTEMPT).send("hi")
    status = agent.until("blocked")
    assert status["cause"] == "startup" and "--no-such-flag" in status["reason"]
    agent.reload(limits=ONE_ATTEMPT)
    assert agent.closing("hi")["content"] == "echo: hi"


def test_a_brief_that_never_arrives_is_not_answered(agent):
    agent.start(claude={"deny": ["Read(//**)"]}, limits=ONE_ATTEMPT).send("hi")
    assert agent.until("blocked")["cause"] == "brief"
    assert agent.lines("reply", "failure") == []
    agent.reload(limits=ONE_ATTEMPT)
    assert agent.closing("hi")["content"] == "echo: hi"


def test_hooks_that_are_switched_off_block_before_any_request(agent, model):
    agent.configure()
    (settings := agent.sandbox.home / ".claude/settings.json").write_text(json.dumps({"disableAllHooks": True}))
    agent.start().send("hi")
    assert "disableAllHooks" in agent.until("blocked")["reason"]
    assert model.requests == []
    settings.unlink()
    assert agent.closing("hi")["content"] == "echo: hi"


@pytest.mark.light
def test_a_disk_that_takes_no_more_blocks_and_the_reply_survives(agent, model):
    def script(request):
        daemon.rlimit(resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
        return Say("long " * 8000)

    model.script = script
    daemon = psutil.Process(agent.start(limits=ONE_ATTEMPT).process.pid)
    agent.send("hi")
    assert agent.until("blocked")["cause"] == "disk"
    assert agent.lines("reply", "failure") == []
    daemon.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert agent.closing("hi")["content"].split() == ["long"] * 8000
    assert len(model.turns) == 1
    agent.until("idle")
