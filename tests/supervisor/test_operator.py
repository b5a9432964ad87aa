"""Whatever needs a person goes where a person is, and what an operator commands is done."""

import pytest

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.claude.ending import Cause
from support.fake_agent import DAY, HOUR
from support.fake_session import always, asks_to_touch, but_for_probes, echo, taking

SENDERS = {
    "echo": {},
    "http": {"channel": "http", "channelId": "client"},
    "webhook": {"channel": "hook", "channelId": "github"},
    "chat": {"channel": "telegram", "channelId": "7"},
}


def test_a_give_up_that_no_chat_sees_reaches_the_operator(fake):
    fake.script = but_for_probes(always(Cause.OUTAGE))
    fake.start(notify="slack:C1", limits={"attempts": 1})
    for name, fields in SENDERS.items():
        fake.send(name, **fields)
    assert {line["reason"] for line in fake.closed(4)} == {"gave_up"}
    notices = {line["reply_to"]: line for line in fake.lines("notice")}
    assert notices.keys() == {"echo", "http", "webhook"}
    assert all(line["channelId"] == "C1" and "Gave up" in line["content"] for line in notices.values())


@pytest.mark.parametrize(("sender", "asked"), [("webhook", "C1"), ("echo", "C1"), ("http", "C1"), ("chat", "7")])
@pytest.mark.parametrize(("allow", "outcome"), [(True, "allowed"), (False, "denied")])
def test_an_approval_is_asked_of_the_chat_or_else_the_operator(fake, sender, asked, allow, outcome):
    fake.script = asks_to_touch
    fake.start(notify="slack:C1", claude={"approvals": "10m"}).send("work", **SENDERS[sender])
    (request,) = fake.wait_for(lambda: fake.lines("notice"))
    assert request["channelId"] == asked
    fake.supervisor.current.approvals.decide(request["approval"], allow)
    assert fake.closing("work")["content"] == outcome


def test_silence_denies_when_the_time_is_up(fake):
    fake.script = asks_to_touch
    fake.start(claude={"approvals": "10m"}).send("work")
    fake.wait(595)
    assert len(fake.status().approvals) == 1
    assert fake.closing("work", within=10)["content"] == "denied"
    assert fake.status().approvals == []


def test_advice_on_a_denied_tool_goes_to_the_operator_and_not_into_the_chat(fake):
    fake.script = asks_to_touch
    assert fake.start(notify="slack:C1").ask("work", **SENDERS["chat"])["content"] == "denied"
    (notice,) = fake.lines("notice")
    assert notice["channelId"] == "C1" and 'allow = ["Bash(touch made)"]' in notice["content"]


def test_a_pause_lets_the_run_finish_starts_no_other_and_survives_a_restart(fake):
    fake.start().send("one"), fake.send("two")
    fake.wait_for(lambda: fake.turns)
    fake.command("pause")
    assert fake.until("paused").queued == 1 and fake.texts() == ["echo: one"]
    assert all(session.is_gone for session in fake.sessions)
    fake.stop()
    fake.start().wait(HOUR)
    assert len(fake.turns) == 1
    fake.command("resume")
    assert fake.closing("two")["content"] == "echo: two"


def test_cancel_ends_a_running_and_a_queued_message_and_retry_sends_one_again(fake):
    fake.script = taking(DAY)
    fake.start()
    for id in ("running", "queued", "kept"):
        fake.send(id)
    fake.wait(60)
    fake.script = echo
    fake.command("cancel", id="que")
    fake.command("cancel", id="run")
    closed = [(line["reply_to"], line.get("reason")) for line in fake.closed(3)]
    assert closed == [("queued", "cancelled"), ("running", "cancelled"), ("kept", None)]
    fake.command("retry", id="que", new_id="again")
    line = fake.closing("again")
    assert (line["content"], line["retry_of"]) == ("echo: queued", "queued")
    with pytest.raises(HeartbeatError, match="already ended"):
        fake.command("cancel", id="kept")


def test_a_message_from_http_does_not_become_the_owners_however_often_it_is_retried(fake):
    fake.script = always(Cause.CRASH)
    id = fake.start(limits={"attempts": 1}).ask("hi", id="http:1")["reply_to"]
    for new_id in "abc":
        fake.closing(id := fake.command("retry", id=id, new_id=new_id))
    assert [record.message.is_the_owners for record in fake.services.queue.history.newest()] == [False] * 4
