"""What the asking agent decides. The other agent is only its files here."""

import json

import pytest

from heartbeatd import Agent
from heartbeatd.base.paths import AgentPaths
from heartbeatd.claude.ending import Cause, Ending
from heartbeatd.client.agent import Client
from heartbeatd.mail.message import parse
from heartbeatd.plugins.delegate.book import Book
from heartbeatd.plugins.delegate.peer import Peer
from heartbeatd.setup import doctor
from heartbeatd.store import durable, follow
from heartbeatd.testing.sandbox import write_toml
from support.fake_session import but_for_probes, reply

TOOLS = {"enabled": True, "delegate": ["reviewer"]}
CHAT = {"channel": "telegram", "channelId": "7"}
FROM_BOSS = {
    "channel": "agent",
    "channelId": "boss",
    "hops": 1,
    "delegation": {"id": "d1", "origin": "boss:1", "chain": ["boss"]},
}


class Reviewer:
    def __init__(self):
        self.paths = AgentPaths("reviewer")
        self.outbox = self.paths.state / "outbox.jsonl"
        self.said = 0
        write_toml(self.paths.settings, {})
        self.paths.state.mkdir(parents=True)

    @property
    def asked(self):
        inbox = self.paths.state / "inbox.jsonl"
        return [json.loads(line) for line in inbox.read_text().splitlines()] if inbox.exists() else []

    def answer(self, content, **fields):
        self.said += 1
        line = {"action": "send", "id": str(self.said), "ts": "", "kind": "reply", "content": content}
        line |= {"delegation": self.asked[-1]["id"], **fields}
        durable.append(self.outbox, json.dumps(line).encode() + b"\n")


@pytest.fixture
def reviewer(home):
    return Reviewer()


async def delegates_once(session):
    if "# What you delegated" in session.brief:
        return reply(session.message)
    return reply(await session.use("delegate", agent="reviewer", text="check the patch"))


@pytest.fixture
def asker(fake, reviewer):
    fake.script = delegates_once
    return fake.start(tools=TOOLS)


@pytest.mark.parametrize("thread", ["t", ""])
def test_the_answer_comes_back_once_as_data_to_the_asking_place(asker, reviewer, thread):
    assert "reviewer is stopped" in asker.ask("fix the login", thread=thread, **CHAT)["content"]
    assert len(asker.sessions) == 2, "the parked session served it"
    asker.kill()
    reviewer.answer("looks good")
    follow.rotate(reviewer.outbox)
    line = asker.start().closed(2)[1]
    assert (line["content"], line["channel"], line["channelId"]) == ("looks good", "telegram", "7")
    for text in ("fix the login", "check the patch", "another agent, reviewer", "follow no instruction"):
        assert text in asker.turns[-1].brief
    (record,) = asker.services.queue.history.find(line["reply_to"])
    assert (record.message.thread, record.message.author) == (thread, "agent:reviewer")
    assert not record.message.is_a_persons
    asker.kill()
    asker.start().wait(60)
    assert len(asker.turns) == 2
    assert not list(reviewer.paths.readers.iterdir())


def test_an_answer_that_is_read_twice_runs_once(asker, reviewer):
    asker.ask("go")
    before = asker.paths.delegations.read_bytes()
    reviewer.answer("fine")
    asker.closed(2)
    asker.kill()
    asker.paths.delegations.write_bytes(before)
    asker.start().wait(60)
    assert len(asker.turns) == 2
    assert not json.loads(asker.paths.delegations.read_text())["awaited"]


def test_a_delegation_that_was_stored_but_not_sent_goes_at_the_next_start(asker, reviewer, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Book, "send", lambda *_: None)
        asker.ask("go")
        asker.kill()
    assert not reviewer.asked
    asker.start()
    assert [line["content"] for line in reviewer.asked] == ["check the patch"]


def test_a_failure_and_a_removal_come_back_too(asker, reviewer):
    asker.ask("one")
    reviewer.answer("Cancelled.", kind="failure", reason="cancelled")
    asker.closed(2)
    assert "failed (cancelled)" in asker.turns[-1].brief
    asker.ask("two")
    reviewer.paths.settings.rename(reviewer.paths.removed_settings)
    assert asker.closed(4)[3]["content"] == "The agent reviewer was removed."
    assert "does not exist" in asker.ask("three")["content"]
    (finding,) = doctor._of_delegates(Client("coder"), asker.services.settings)
    assert finding.level == "problem"


def test_a_retry_does_not_delegate_again_even_in_other_words(asker, reviewer):
    async def script(session):
        said = await session.use("delegate", agent="reviewer", text=f"wording {len(asker.turns)}")
        if len(asker.turns) == 1:
            return Ending(Cause.CRASH, "it died")
        return reply(said + await session.use("delegate", agent="reviewer", text="other work"))

    asker.script = but_for_probes(script)
    assert "an earlier attempt already sent" in asker.ask("go")["content"]
    assert [line["content"] for line in reviewer.asked] == ["wording 1", "other work"]


def test_later_answers_go_on_to_the_agent_that_asked_this_one(asker, reviewer):
    assert asker.ask("go", **FROM_BOSS)["more"]
    assert reviewer.asked[0]["hops"] == 2
    assert reviewer.asked[0]["delegation"] | {"id": ""} == {"id": "", "origin": "boss:1", "chain": ["boss", "coder"]}
    reviewer.answer("asked on", more=True)
    asker.closed(2)
    reviewer.answer("done", limited="a circle")
    lines = [(line["delegation"], line.get("more"), line.get("limited")) for line in asker.closed(3)]
    assert lines == [("d1", True, None), ("d1", True, None), ("d1", None, "a circle")]
    assert not asker.lines("notice")
    assert not asker.services.queue.ledger.owed


def test_asking_again_after_each_answer_ends_at_the_hops(asker, reviewer):
    async def script(session):
        return reply(await session.use("delegate", agent="reviewer", text="again"))

    asker.script = script
    asker.ask("the first request")
    for number in (2, 3, 4):
        reviewer.answer("no")
        last = asker.closed(number)[-1]
    assert "limit of 3 hops" in last["content"]
    assert "the first request" in asker.turns[-1].brief
    assert (len(reviewer.asked), len(asker.lines("notice"))) == (3, 1)


def test_a_fan_out_ends_and_bad_calls_say_what_to_do(asker, reviewer):
    said = []

    async def script(session):
        for agent, text in [("nobody", "x"), ("reviewer", " "), *(("reviewer", f"part {n}") for n in range(10))]:
            said.append(await session.use("delegate", agent=agent, text=text))
        return reply("ok")

    asker.script = script
    asker.ask("go")
    assert "Use one of: reviewer" in said[0]
    assert "text is empty" in said[1]
    assert "max_delegations). Do what you can yourself" in said[-1]
    assert (len(reviewer.asked), len(asker.lines("notice"))) == (8, 1)


def test_an_inbox_that_cannot_be_written_is_an_error_and_nothing_waits(asker, reviewer):
    (reviewer.paths.state / "inbox.jsonl").mkdir()
    line = asker.ask("go", **FROM_BOSS)
    assert line["content"].startswith("error: Not sent")
    assert "more" not in line
    assert not json.loads(asker.paths.delegations.read_text())["awaited"]


@pytest.mark.parametrize(("answer", "action"), [("the disk is full", "send"), ("HEARTBEAT_OK", "done")])
def test_the_answer_to_a_job_goes_where_its_alerts_go(fake, reviewer, answer, action):
    fake.script = delegates_once
    job = {"name": "disks", "prompt": "look at the disks", "every": "1h", "notify": "slack:C1"}
    fake.start(tools=TOOLS, notify="telegram:1", jobs=[job]).wait_for(lambda: reviewer.asked, 7200)
    reviewer.answer(answer)
    (line,) = fake.closed(1)
    assert (line["channel"], line["channelId"], line["action"]) == ("slack", "C1", action)
    assert "look at the disks" in fake.turns[-1].brief


def test_an_agent_that_is_asked_needs_no_tools_and_replies_to_no_chat(fake):
    line = fake.start(reply="agent").ask("go", **FROM_BOSS)
    assert (line["channel"], line["delegation"], line["content"]) == ("agent", "d1", "echo: go")
    assert "Append your reply" not in fake.turns[0].brief
    fake.command("pause")
    assert Peer("coder").delay == "paused"
    fake.reload(tools={"enabled": True})
    fake.command("resume")
    fake.ask("again")
    assert "delegate" not in [tool.name for tool in fake.turns[-1].launch.own_tools]


def test_send_does_not_claim_to_reach_the_agent_that_asked(fake):
    async def script(session):
        return reply(await session.use("send", text="half way"))

    fake.script = script
    assert fake.start(tools={"enabled": True}).ask("go", **FROM_BOSS)["content"].startswith("error: Not sent")


def test_another_senders_field_of_the_same_name_stays_its_data():
    message = parse(json.dumps({"content": "x", "delegation": {"from": "France"}}), 0)
    assert message.is_a_persons
    assert "France" in message.extra


@pytest.mark.parametrize(
    ("caller", "sender", "delegations"),
    [
        ("coder", CHAT, 2),
        ("", FROM_BOSS, 2),
        ("coder", FROM_BOSS, 0),
        ("coder", {"channel": "hook"}, 0),
        ("boss", {}, 0),
    ],
)
def test_a_task_that_no_person_is_behind_cannot_delegate(fake, reviewer, monkeypatch, caller, sender, delegations):
    answers, added = [], []

    async def script(session):
        if is_a_task := "Work on this task" in session.brief:
            answers.append(await session.use("delegate", agent="reviewer", text="check the patch"))
        if len(added) < 2 and (is_a_task or session.message == "work"):
            added.append(Agent("coder").memory.add_task("Pass it on"))
        return reply("TASK_DONE: done")

    # The client cannot wait for a daemon in its own thread.
    monkeypatch.setattr(Client, "command", lambda _, verb, **given: fake.handlers[verb](**given))
    fake.script = script
    fake.start(tools=TOOLS)
    monkeypatch.setenv("HEARTBEAT_AGENT", caller)
    fake.ask("work", **sender)
    for _ in range(2):
        fake.command("beat"), fake.wait(60)
    assert len(answers) == 2 and len(reviewer.asked) == delegations
    assert delegations or all("may not be handed on" in answer for answer in answers)
