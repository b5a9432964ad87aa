import threading
import time

import pytest

from heartbeatd import Agent, Heartbeat, HookEvent, HooksSystem, MessageFailed
from heartbeatd.testing import Say, steps

pytestmark = pytest.mark.light


@pytest.fixture
def client(agent, home):

    agent.configure()
    return Agent("coder")


def test_handlers_run_by_type_or_action_and_one_that_raises_stops_no_other():
    async def later(event):
        event.messages.append("async")

    hooks = HooksSystem()
    hooks.register("task", lambda event: 1 / 0)
    hooks.register("task", later)
    hooks.register("task:created", lambda event: event.messages.append(event.context["title"]))
    hooks.register("task:completed", lambda event: event.messages.append("wrong"))
    event = hooks.trigger("task", "created", {"title": "Build it"})
    assert isinstance(event, HookEvent)
    assert (event.type, event.action, event.messages) == ("task", "created", ["async", "Build it"])


def test_a_client_sends_adds_tasks_and_leaves_the_daemon_running(agent, client):
    events = []
    for kind in ("task", "message", "agent"):
        client.hooks.register(kind, lambda event: events.append(f"{event.type}:{event.action}"))
    sent = client.send("hello")
    with pytest.raises(TimeoutError):
        sent.wait(timeout=0)
    agent.start()
    assert sent.wait(timeout=60).content == "echo: hello"
    with pytest.raises(MessageFailed, match="not allowed"):
        client.send("dear", model="opus").wait(timeout=60)
    id = client.memory.add_task("Do something")
    assert [task["id"] for task in agent.json("task list")] == [id]
    client.memory.complete_task(id)
    client.shutdown()
    assert events[:2] + events[3:] == [
        *("message:received", "message:completed", "message:failed"),
        *("task:created", "task:completed", "agent:shutdown"),
    ]
    agent.sandbox.wait_for(lambda: client.status().state == "idle")


def test_a_client_adds_to_memory_and_searches_it(client):
    id = client.memory.add("Staging runs Postgres")
    assert [hit.id for hit in client.memory.search("postgres")] == [id]


def test_check_now_returns_the_reply_and_on_alert_gets_only_new_alerts(tmp_path):
    replies, prompts, alerts = ["HEARTBEAT_OK", "", "Disk full", "Disk full", "NO_REPLY", "Disk full"], [], []
    beat = Heartbeat(tmp_path, lambda prompt: prompts.append(prompt) or replies[len(prompts) - 1])
    beat.on_alert = alerts.append
    assert (beat.check_now(), prompts) == ("", [])
    (tmp_path / "HEARTBEAT.md").write_text("- Check the disk")
    (tmp_path / "SOUL.md").write_text("You are terse.")
    assert [beat.check_now() for _ in replies] == replies
    assert alerts == ["Disk full", "Disk full"]
    assert ["Disk full" in prompt for prompt in prompts[3:]] == [True, True, False]
    assert "Check the disk" in prompts[0] and "You are terse." in prompts[0]


def test_a_started_heartbeat_outlives_a_failing_model_and_keeps_its_hours(tmp_path):
    def llm(prompt):
        calls.append(prompt)
        return "Trouble" if len(calls) > 2 else 1 / 0

    calls, at_night, alerted = [], [], threading.Event()
    (tmp_path / "HEARTBEAT.md").write_text("- Check the disk")
    hour = (time.localtime().tm_hour + 12) % 24
    beats = Heartbeat(tmp_path, at_night.append, 0.0001, (hour, hour + 1)), Heartbeat(tmp_path, llm, 0.0001, (0, 24))
    for beat in beats:
        beat.on_alert = lambda text: alerted.set()
        beat.start()
    assert alerted.wait(60)
    for beat in beats:
        beat.stop()
    assert at_night == []


def test_an_agent_can_be_the_heartbeats_model(agent, client, model):
    model.script = steps(Say("HEARTBEAT_OK"))
    (agent.start().workspace / "HEARTBEAT.md").write_text("- Check the disk")
    assert Heartbeat(agent.workspace, client).check_now() == "HEARTBEAT_OK"
    assert "Check the disk" in model.turns[0].message
