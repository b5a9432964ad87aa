"""What a release stored opens, whole, in every later one."""

import json
import shutil
import time
from pathlib import Path

import pytest

from heartbeatd.store.records import FORMAT
from heartbeatd.testing import Say, echo
from support.gateway import Gateway
from support.telegram import Telegram

pytestmark = pytest.mark.light


def copy_fixture(name, agent):
    source = Path(__file__).with_name("fixtures") / name
    shutil.copytree(source, agent.state.parents[1], dirs_exist_ok=True, copy_function=shutil.copyfile)


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, agent):
    """The daemon was killed in mid-run, while paused, with one message in the backlog and one in the inbox."""
    agent.configure(timezone="UTC", retention={"history": "36500d"}, heartbeat={"every": "off"})
    copy_fixture(f"format-{request.param}", agent)
    (agent.workspace / "SOUL.md").write_text("You are terse.")


def test_an_agent_carries_on(stored, agent, model):
    model.script = lambda request: echo(request) if request.message else Say("HEARTBEAT_OK")
    assert [each["outcome"] for each in agent.json("history")] == ["reply", "reply", "refused", "alert", "blocked"]
    assert [(task["title"], task["result"]) for task in agent.json("task list")] == [
        ("Paint the shed", "Which colour?")
    ]
    assert sum(day["runs"] for day in agent.json("usage", "--days", "10000")) == 6

    assert agent.start().until("paused")["beat_result"].startswith("alert: The disk is full")
    agent.ctl("retry", "failed")
    agent.ctl("resume")
    agent.ask("and then?", thread="t")
    assert "echo: answered" in model.turns[-1].text
    ran = [request.message for request in model.turns]
    assert ran == ["cut off", "in the backlog", "still in the inbox", "failed", "and then?"]
    assert not (agent.state / "damaged").exists()


def test_the_gateway_carries_on(stored, sandbox):
    with Telegram() as telegram:
        gateway = Gateway(sandbox).start(telegram=telegram.settings())
        assert "undelivered" in sandbox.ctl("status").stdout
        gateway.ctl("retry", "--all")
        assert gateway.wait_for(telegram.texts) == ["undelivered"]
        assert gateway.status()["damaged"] is None


@pytest.fixture
def open_work(agent):
    """Release 0.1.0 was killed in mid-run. One message backs off, two wait, and a job and a task are queued."""
    job = {"name": "standup", "prompt": "Write the stand-up", "cron": "30 8 1 1 *", "gate": "exit 1"}
    cycle = {"every": "24h", "active_hours": "always"}
    agent.configure(timezone="UTC", retention={"history": "36500d"}, heartbeat=cycle, jobs=[job])
    copy_fixture("open-work-0.1.0", agent)
    (agent.workspace / "HEARTBEAT.md").write_text("")


def end_back_off_in(seconds, agent):
    """The stored moment is long past, so the copy gets one of today."""
    path = agent.state / "ledger.json"
    ledger = json.loads(path.read_text())
    (entry,) = (entry for entry in ledger["entries"] if entry.get("delay") == 3600)
    entry["not_before"] = time.time() + seconds
    path.write_text(json.dumps(ledger))


def test_open_work_is_finished(open_work, agent, model):
    def turn_with(text):
        return next(request for request in model.turns if text in request.text)

    model.script = lambda request: echo(request) if request.message else Say("All done.\nTASK_DONE")
    assert agent.status()["queued"] == 6
    assert [run["result"] for run in agent.json("show", "backing off")["runs"]] == ["api_error"]
    end_back_off_in(3000, agent)

    with Telegram() as telegram:
        gateway = Gateway(agent.sandbox).start(telegram=telegram.settings())
        agent.start()
        agent.wait_for(lambda: agent.json("task list")[0]["status"] == "done")
        agent.wait_for(telegram.texts)
        gateway.drained()
        assert telegram.texts() == ["echo: cut off"]  # What the release delivered does not come again.
        assert gateway.status()["damaged"] is None
    assert [request.message for request in model.turns if request.message] == ["cut off", "waiting"]
    assert "echo: from a chat" in turn_with("cut off").text
    assert len(agent.record("cut off")["runs"]) == 2

    job, task = agent.record("d658f337756c"), agent.record("feda0f5ec09b-task")
    assert (job["source"], job["message"]["extra"], job["message"]["author"]) == ("job", "standup", "operator")
    assert "three commits" in turn_with("Write the stand-up").text  # Its gate is not asked again.
    assert (task["outcome"], task["message"]["extra"]) == ("done", "d3e88e5b")

    agent.stop()
    end_back_off_in(0, agent)
    agent.start().closed(5)
    assert agent.texts("reply")[-2:] == ["echo: backing off", "echo: behind it"]
    assert [run["result"] for run in agent.record("backing off")["runs"]] == ["api_error", "replied"]
    assert not (agent.state / "damaged").exists()
