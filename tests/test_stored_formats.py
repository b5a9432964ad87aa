"""What a release stored opens, whole, in every later one."""

import shutil
from pathlib import Path

import pytest

from heartbeatd.store.records import FORMAT
from heartbeatd.testing import Say, echo
from support.gateway import Gateway
from support.telegram import Telegram

pytestmark = pytest.mark.light


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, agent):
    """The daemon was killed in mid-run, while paused, with one message in the backlog and one in the inbox."""
    agent.configure(timezone="UTC", retention={"history": "36500d"}, heartbeat={"every": "off"})
    source = Path(__file__).with_name("fixtures") / f"format-{request.param}"
    shutil.copytree(source, agent.state.parents[1], dirs_exist_ok=True, copy_function=shutil.copyfile)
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
