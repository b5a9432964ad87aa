"""`doctor --live`, with the real Claude Code and a model that obeys, or does not."""

import json
import re

import pytest

from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import Settings
from heartbeatd.config.threads import Threads
from heartbeatd.evaluation.live import checks
from heartbeatd.mail.history import Record, RunRecord
from heartbeatd.mail.message import Message
from heartbeatd.testing import Call, Fail, Say
from support.agent import processes_in
from support.terminal import Terminal

ALL_WELL = dict.fromkeys(("live brief", "live tool", "live thread", "live cost"), "ok")
NEW = {"tools": {"enabled": True}, "threads": {"context": "resume", "busy": "steer"}}


def obeys(request):
    """It knows only what is in the request."""
    if words := re.search(r"Join the words (\w+) and (\w+)", request.message):
        return Say("-".join(words.groups()))
    if "once more" in request.message:
        return Say(next(each for each in request.body["messages"] if each["role"] == "assistant")["content"][0]["text"])
    if request.step:
        results = [part for each in request.body["messages"] for part in each["content"] if "tool_use_id" in part]
        return Say(json.dumps(results[-1]["content"]))
    if "test_word" in request.message:
        return Call("mcp__heartbeat__test_word", {})
    return Call("Read", {"file_path": "word.txt"})


@pytest.fixture
def scratch(sandbox):
    (folder := sandbox.root / "tmp").mkdir()
    sandbox.env["TMPDIR"] = str(folder)
    return folder


def live(agent):
    done = agent.ctl("doctor", "--live", "--yes", "--json", check=False)
    found = json.loads(done.stdout)
    assert done.returncode == any(each["level"] == "problem" for each in found)
    assert "three short messages" in done.stderr and "Traceback" not in done.stderr
    return {each["check"]: each for each in found if each["check"].startswith("live")}


def levels(found):
    return {check: each["level"] for check, each in found.items()}


def files_of(agent):
    folders = agent.state, agent.workspace, agent.sandbox.config
    return {path: path.is_file() and path.read_bytes() for folder in folders for path in folder.rglob("*")}


def assert_nothing_is_left(sandbox, scratch):
    assert processes_in(sandbox.home) == [] and list(scratch.glob("heartbeat-*")) == []
    assert list(sandbox.home.rglob("projects/*")) == []
    assert "heartbeat-live" not in (sandbox.home / ".claude.json").read_text()


def test_a_model_that_obeys_passes_and_nothing_is_touched_or_left(sandbox, agent, model, scratch):
    model.script = obeys
    agent.configure(claude={"model": "haiku"}, **NEW)
    (agent.workspace / ".claude").mkdir(exist_ok=True)
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": f"touch {agent.workspace}/hooked"}]}]}
    theirs = {"env": {"ANTHROPIC_CUSTOM_HEADERS": "x-project: yes"}, "hooks": hooks}
    (agent.workspace / ".claude/settings.local.json").write_text(json.dumps(theirs))
    before = files_of(agent)
    found = live(agent)
    assert levels(found) == ALL_WELL and found["live cost"]["text"].startswith("440 tokens")
    size = sum(len(json.dumps(each.body)) for each in model.requests)
    assert len(model.requests) == 4 and size / 4 < 20_000  # The tokens that it announces.
    for request in model.requests:
        assert "haiku" in request.body["model"] and request.headers["x-project"] == "yes"
        tools = {tool["name"] for tool in request.body["tools"]} - {"DeferredToolPlaceholder"}
        assert tools == {"Read", "mcp__heartbeat__test_word"}
    assert files_of(agent) == before
    assert_nothing_is_left(sandbox, scratch)


@pytest.mark.variation
@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"claude": {"mode": "print"}}, id="print"),
        pytest.param({"sandbox": {"enabled": True}, **NEW}, id="sandbox", marks=pytest.mark.needs("bwrap")),
    ],
)
def test_it_runs_as_the_agent_does(sandbox, agent, model, scratch, settings):
    model.script = obeys
    assert levels(live(agent.configure(**settings))) == ALL_WELL
    assert ("sdk-cli" in model.requests[0].headers["user-agent"]) == ("claude" in settings)
    assert ("sandbox" in model.requests[0].text.lower()) == ("sandbox" in settings)
    assert_nothing_is_left(sandbox, scratch)


@pytest.mark.variation
@pytest.mark.parametrize(
    ("script", "expected", "cause"),
    [
        (lambda request: Say(request.message), "problem warning warning", "did not do as it asked"),
        (lambda request: obeys(request) if "Join" in request.message else Say("no"), "ok problem problem", "no tool"),
        (lambda request: Fail(400, message="Your credit balance is too low"), "problem warning warning", "billing"),
    ],
    ids=["echo", "refusal", "billing"],
)
def test_a_failure_has_its_cause_and_a_fix(sandbox, agent, model, scratch, script, expected, cause):
    model.script = script
    found = list(live(agent.configure(**NEW)).values())[:3]
    assert [each["level"] for each in found] == expected.split()
    first = next(each for each in found if each["level"] == "problem")
    assert cause in first["text"] and first["fix"]
    assert_nothing_is_left(sandbox, scratch)


@pytest.mark.variation
def test_ctrl_c_at_a_model_that_hangs_leaves_nothing(sandbox, agent, model, scratch):
    model.script = lambda request: Say("late", delay=600)
    agent.configure()
    with Terminal(sandbox, "doctor", "--live") as terminal:
        terminal.expect("Go ahead?")
        terminal.press(b"y\n")
        sandbox.wait_for(lambda: model.requests)
        terminal.press(b"\x03")
        assert terminal.finish() == 130
    assert_nothing_is_left(sandbox, scratch)


def test_nothing_is_spent_without_a_yes(sandbox, agent, model):
    done = agent.configure().ctl("doctor", "--live", check=False)
    assert done.returncode == 2 and "--yes" in done.stderr and "coder (sonnet, interactive mode)" in done.stderr
    with Terminal(sandbox, "doctor", "--live") as terminal:
        terminal.expect("Go ahead?")
        terminal.press(b"\n")
        assert terminal.finish() == 1
    assert model.requests == []


@pytest.mark.parametrize(("context", "level"), [("resume", "problem"), ("recap", "warning")])
def test_a_word_from_the_recap_does_not_pass_for_a_resumed_thread(home, context, level):
    settings = Settings(threads=Threads(context=context))
    chosen, run = checks.fresh_checks(settings), RunRecord("id", 0, "sonnet")
    records = {each.name: Record(each.name, 0, "", "reply", Message("", ""), each.word, (run,)) for each in chosen}
    found = list(checks.findings(chosen, checks.Seen(records=records), AgentPaths("coder"), settings))
    assert [each.level for each in found[:3]] == ["ok", "ok", level] and "did not resume" in found[2].text
    assert chosen[0].word != checks.fresh_checks(settings)[0].word
