"""Coming from claude-heartbeat."""

import json
import os
import shlex

import pytest

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.testing import Call, Say
from support.agent import Agent

THEIRS = {"type": "command", "command": "node hooks/heartbeat.js"}
OTHER = {"type": "command", "command": "true"}


def lines(*texts):
    return "".join(json.dumps({"channel": "discord", "channelId": "7", "content": text}) + "\n" for text in texts)


@pytest.fixture
def folder(sandbox):
    root = sandbox.home / "old"
    for name in ("io", ".claude"):
        (root / name).mkdir(parents=True)
    (root / "CLAUDE.md").write_text("Append each reply to io/outbox.jsonl.\n")
    (root / ".claude/settings.json").write_text(json.dumps({"hooks": {"Stop": [{"hooks": [THEIRS, OTHER]}]}}))
    (root / "io/inbox.jsonl").write_text(lines("old é", "old 🫀", "appends", "forgets"))
    (root / "io/.inbox-offset").write_text(str(len(lines("old é", "old 🫀"))))
    (root / "io/outbox.jsonl").write_text('{"action":"send","channelId":"7","content":"earlier"}\n')
    return root


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.mark.light
@pytest.mark.last_case
def test_only_waiting_lines_run_and_their_relay_sends_each_reply_once(either, model, folder):
    def outbox():
        return [json.loads(line) for line in (folder / "io/outbox.jsonl").read_text().splitlines()]

    def script(request):
        reply = shlex.quote(json.dumps({"action": "send", "channelId": "7", "content": "by the agent"}))
        if request.message == "appends" and not request.step:
            return Call("Bash", {"command": f"echo {reply} >> io/outbox.jsonl"})
        return Say(f"last words on {request.message}")

    model.script = script
    settings = folder / ".claude/settings.json"
    before = settings.read_bytes()
    assert "bypassed permissions" in either.ctl("adopt", folder).stdout
    assert json.loads(settings.read_text()) == {"hooks": {"Stop": [{"hooks": [OTHER]}]}}
    assert (folder / ".claude/settings.json.bak").read_bytes() == before
    either.start("--model", "haiku", "--prompt", "Read CLAUDE.md", env={"HEARTBEAT_INTERVAL": "60"})
    either.wait_for(lambda: len([line for line in outbox() if line.get("kind") == "reply"]) == 2)

    relayed = [line["content"] for line in outbox() if line["action"] == "send" and line.get("channelId")]
    assert relayed == ["earlier", "by the agent", "last words on forgets"]
    assert [line["action"] for line in outbox() if "reply_to" in line] == ["done", "send"]
    assert {request.message for request in model.turns} == {"appends", "forgets"}
    assert "haiku" in model.turns[0].body["model"] and "Read CLAUDE.md" in model.turns[0].text
    assert "idle ticks no longer exist" in either.log


@pytest.mark.variation
def test_two_agents_cannot_share_an_inbox(sandbox, agent, folder):
    agent.ctl("adopt", folder)
    assert "reads its inbox already" in sandbox.ctl("adopt", "second", folder, check=False).stderr
    agent.start()
    with pytest.raises(HeartbeatError, match="another agent reads the inbox"):
        Agent(sandbox, "second").start(io_dir=str(folder / "io"))


def test_a_dry_run_changes_nothing(sandbox, agent, folder):
    before = contents(sandbox.home)
    assert "2 lines handled, 2 waiting" in agent.ctl("adopt", folder, "--dry-run").stdout
    assert contents(sandbox.home) == before


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("io/.supervisor.pid", str(os.getpid()), "still running"),
        ("io/.inbox-offset", "lots", "byte offset"),
        (".claude/settings.json", "{", "not valid"),
    ],
    ids=["alive", "offset", "settings"],
)
def test_a_refusal_names_its_cause_and_changes_nothing(sandbox, agent, folder, name, text, words):
    (folder / name).write_text(text)
    before = contents(sandbox.home)
    refused = agent.ctl("adopt", folder, check=False)
    assert refused.returncode == 1 and words in refused.stderr
    assert contents(sandbox.home) == before


@pytest.mark.light
@pytest.mark.variation
def test_watchdog_timeout_sets_the_stall_limit(agent, model):
    model.script = lambda request: Say("late", delay=100 * request.has_tools)
    agent.start(env={"WATCHDOG_TIMEOUT": "2"}, limits={"attempts": 1})
    assert "stalled" in agent.ask("hi")["content"]
