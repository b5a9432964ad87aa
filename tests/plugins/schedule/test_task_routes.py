"""Where a task reports."""

import json

import pytest

from heartbeatd import Agent
from heartbeatd.mail.history import RunRecord
from heartbeatd.mail.ledger import Entry
from heartbeatd.mail.message import Message
from heartbeatd.mail.queue import Queue
from support.simulation import Simulation

CHAT, NOTIFY = "slack:C1/170.1", "discord:7"
FROM_A_CHAT = Message("m", "", channel="slack", channel_id="C1/170.1")


@pytest.fixture
def run(home, monkeypatch):
    monkeypatch.setenv("HEARTBEAT_AGENT", "coder")
    return Simulation(monkeypatch, "2027-01-04 09:00", notify=NOTIFY)


def add_during(run, entry):
    queue = Queue(run.paths, run.paths.state)
    with queue.change() as ledger:
        ledger.entries = [entry]
        ledger.begin(entry.id, RunRecord("run", run.now, "model"), "2027-01-04")
    id = Agent("coder").memory.add_task("Sweep")
    with queue.change() as ledger:
        ledger.entries = []
    return id


def reported_to(run):
    lines = map(json.loads, run.live("2027-01-04 12:00").queue.outbox.read_text().splitlines())
    return [f"{line['channel']}:{line['channelId']}" for line in lines]


@pytest.mark.parametrize("reply", ["TASK_DONE: swept", "TASK_BLOCKED: where?", "TASK_FAILED: no broom"])
def test_every_outcome_goes_to_the_chat(run, reply):
    add_during(run, Entry(FROM_A_CHAT))
    run.reply = lambda entry: reply
    assert reported_to(run) == [CHAT]


def test_the_give_up_of_its_run_goes_to_the_chat(run):
    entry = Entry(Message("t", "Sweep", extra=add_during(run, Entry(FROM_A_CHAT))), source="task")
    tasks = run.live("2027-01-04 09:00:01").routine.sources()["task"]
    (line,) = tasks.give_up(entry, "Gave up after 3 attempts: it crashed").lines
    assert (line.kind, f"{line.channel}:{line.channel_id}") == ("alert", CHAT) and "it crashed" in line.content


def test_a_task_hands_its_chat_on_to_the_tasks_that_it_adds(run):
    parent = add_during(run, Entry(FROM_A_CHAT))
    add_during(run, Entry(Message("t", "Sweep", extra=parent), source="task"))
    assert reported_to(run) == [CHAT, CHAT]


@pytest.mark.parametrize(
    ("caller", "message"),
    [
        ("coder", Message("echoed", "")),
        ("coder", Message("http:1", "", channel="my-app", channel_id="42")),
        ("coder", Message("hook:github:1", "", channel="hook", channel_id="github")),
        ("coder", Message("again", "", channel="my-app", channel_id="42", retry_of="http:1")),
        ("another-agent", FROM_A_CHAT),
        ("", FROM_A_CHAT),
    ],
)
def test_any_other_task_reports_to_notify(run, monkeypatch, caller, message):
    monkeypatch.setenv("HEARTBEAT_AGENT", caller)
    add_during(run, Entry(message))
    assert reported_to(run) == [NOTIFY]
