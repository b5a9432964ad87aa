import json
import textwrap

import pytest

from heartbeatd.testing import Fail, Say
from support.agent import processes_in

pytestmark = pytest.mark.light


def add_hook(agent, name, text):
    path = agent.sandbox.config / "hooks" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip())
    path.chmod(0o644 if name.endswith(".py") else 0o755)
    return path


def test_handlers_that_hang_raise_or_exit_harm_neither_the_others_nor_the_daemon(agent):
    module = """
        import os, time
        def register(hooks):
            hooks.register("task", lambda event: time.sleep(600))
            hooks.register("task", lambda event: 1 / 0)
            hooks.register("task", lambda event: os._exit(3))
            hooks.register("task:created", lambda event: print("no") or event.messages.append(event.context["title"]))
            hooks.register("task:completed", lambda event: event.messages.append("wrong event"))
    """
    add_hook(agent, "mine.py", module)
    add_hook(agent, "broken.py", "def register(:")
    add_hook(agent, "hangs.py", "import time; time.sleep(600)")
    add_hook(agent, "task/created/say", "#!/bin/sh\necho from a program")
    agent.configure(notify="slack:C1", limits={"hook": "10m"}).ctl("task add", "Added while down")
    agent.start().wait_for(lambda: len(agent.lines()) == 2)
    assert {(line["kind"], line["channelId"], line["content"]) for line in agent.lines()} == {
        ("notice", "C1", "Added while down"),
        ("notice", "C1", "from a program"),
    }
    agent.wait_for(lambda: "ZeroDivisionError" in agent.log and "SyntaxError" in agent.log)
    assert agent.ask("hi")["content"] == "echo: hi"
    assert agent.stop() == 0 and processes_in(agent.sandbox.home) == []


def test_every_documented_event_fires_with_its_context(agent, model):
    def events():
        lines = seen.read_text().splitlines() if seen.exists() else []
        return {f"{event['type']}:{event['action']}": event["context"] for event in map(json.loads, lines)}

    seen, replies = agent.sandbox.root / "seen", iter(["HEARTBEAT_OK", "TASK_DONE", "Trouble"])
    for kind in ("agent", "message", "heartbeat", "task", "deploy"):
        add_hook(agent, f"{kind}/log", f"#!/bin/sh\ncat >> {seen}")
    agent.start(claude={"env": {"CLAUDE_CODE_MAX_RETRIES": "0"}}).ask("hi")
    agent.ask("dear", model="opus")
    (agent.workspace / "HEARTBEAT.md").write_text("- Check")
    model.script = lambda request: Say(next(replies))
    agent.ctl("task add", "Build it")
    agent.ctl("beat", "--wait"), agent.ctl("beat", "--wait")
    agent.ctl("trigger", "deploy:finished", "env=prod", '{"build": 7}')
    model.script = lambda request: Fail(401, "authentication_error")
    agent.send("blocks")
    agent.until("blocked")
    agent.stop()

    expected = {
        "agent:startup": {"agent": "coder"},
        "agent:blocked": {"cause": "login"},
        "agent:shutdown": {},
        "message:received": {"content": "blocks"},
        "message:completed": {"id": "hi", "reply": "echo: hi"},
        "message:failed": {"outcome": "refused"},
        "heartbeat:ok": {},
        "heartbeat:alert": {"content": "Trouble"},
        "task:created": {"title": "Build it"},
        "task:completed": {"title": "Build it"},
        "deploy:finished": {"env": "prod", "build": 7},
    }
    assert {name: {key: context[key] for key in expected[name]} for name, context in events().items()} == expected
    assert [text.split()[0] for text in agent.texts("notice")] == ["Task", "coder"]


def test_hooks_never_come_from_the_workspace(agent):
    script = "#!/bin/sh\necho ran"
    (planted := agent.configure().workspace / "planted").write_text(script)
    planted.chmod(0o755)
    add_hook(agent, "agent/startup/honest", script).with_name("linked").symlink_to(planted)
    agent.start().wait_for(agent.lines)
    agent.stop()
    assert agent.texts() == ["ran"] and "in the workspace" in agent.log
