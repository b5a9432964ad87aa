"""Every command of the recipes and of the backup guide, under a real user manager."""

import re

import pytest

from heartbeatd.testing import Call, Say, steps
from support.agent import Agent
from support.double import Endpoint
from support.repository import OwnersRepository
from support.rig import PROJECT
from support.telegram import Telegram


class Reader:
    """Types a page's commands, a block at a time. `in_place_of` has what the page tells its reader to replace."""

    def __init__(self, rig, page, token="", in_place_of=()):
        text = (PROJECT / "docs" / page).read_text()
        for old, new in in_place_of:
            assert old in text
            text = text.replace(old, new)
        self.rig, self.token, self.blocks = rig, token, re.findall(r"(?ms)^```sh\n(.*?)^```", text)

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        assert error or not self.blocks

    def types(self):
        return self.rig.run("env", f"TOKEN={self.token}", "bash", "-ec", self.blocks.pop(0)).stdout


@pytest.mark.needs("bwrap")
def test_the_coder(rig, model):
    model.script = lambda request: steps(
        Call("Bash", {"command": f"echo '{request.message}' >>CHANGELOG.md"}), Say("Done.")
    )(request)
    app = OwnersRepository(rig.home / "src/app", rig.home).commit({"app.py": "one"})
    rig.ctl("--version")  # Hands the repository to the user.
    with Reader(rig, "recipes/coder.md", "sk-ant-oat01-made-up-token-for-a-test") as reader:
        assert str(app.folder) in reader.types()
        assert "Branch heartbeat/" in reader.types()
        assert not (app.folder / "CHANGELOG.md").exists()
        assert "+Put the newest entry first" in reader.types()
    assert (app.folder / "CHANGELOG.md").read_text() == "Start a CHANGELOG.md\nPut the newest entry first\n"


@pytest.fixture
def phone():
    with Endpoint() as made:
        yield made


def test_the_monitor(rig, model, phone):
    model.script = steps(Call("Bash", {"command": "df -h"}), Say("The disk is filling up."))
    topic = "ntfys://ntfy.example.org/agents", phone.url.replace("http", "ntfy") + "/agents?mode=private"
    with Reader(rig, "recipes/monitor.md", in_place_of=[topic]) as reader:
        reader.types()
        assert len(phone.sent) == 1
        reader.types()
        assert "alert: The disk is filling up." in reader.types()
    rig.wait_for(lambda: "The disk is filling up." in str(phone.sent))
    assert re.search(r"\d+% /", model.turns[0].text), "the gate's output is in the brief"


@pytest.mark.variation
def test_the_assistant(rig, model):
    model.script = steps(
        Call("mcp__heartbeat__remember", {"text": "The user's daughter is allergic to peanuts"}),
        Call("mcp__heartbeat__schedule", {"text": "Tell the school", "in": "1s"}),
        Say("Noted."),
    )
    with Telegram() as telegram:
        double = "[telegram]\n", f'[telegram]\napi_url = "{telegram.url}"\n'
        with Reader(rig, "recipes/assistant.md", telegram.settings()["token"], [double]) as reader:
            reader.types()
            telegram.say("hello")
            rig.wait_for(lambda: "4711" in str(rig.journal("heartbeat-gateway.service")))
            assert "4711" in reader.types()
            reader.types()
            rig.wait_for(lambda: str(rig.journal("heartbeat-gateway.service")).count("Connected to telegram") == 2)
            telegram.say("My daughter is allergic to peanuts. Remind me in a minute to tell the school.")
            rig.wait_for(lambda: any(text.endswith("Tell the school") for text in telegram.texts()))
            assert "I live in Berlin" in model.turns[0].text
            assert "allergic to peanuts" in reader.types()


@pytest.mark.variation
def test_a_backup_brings_back_history_memory_and_waiting_work(rig):
    rig.configure("coder", claude={"mode": "print", "warm": False})
    rig.ctl("init", "coder", "--persona", "--start")
    agent = Agent(rig)
    agent.ctl("memory add", "The port is 5433")
    agent.ask("before")
    agent.ctl("pause")
    agent.send("waiting")
    with Reader(rig, "guides/backup.md") as reader:
        reader.types()
        rig.ctl("uninstall")
        rig.run("sh", "-c", "rm -r .config/heartbeat .local .claude.json")
        assert "paused" in reader.types()
    agent.ctl("resume")
    assert [line["content"] for line in agent.closed(2)] == ["echo: before", "echo: waiting"]
    assert "5433" in agent.ctl("memory search", "port").stdout
