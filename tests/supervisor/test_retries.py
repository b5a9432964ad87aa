"""Runs that go wrong: which are tried again, when, and when they are given up."""

import pytest

from heartbeatd.claude.ending import Cause, Ending
from support.fake_session import always, echo, taking


def only_for(text, cause):
    return lambda session: Ending(cause, "it went wrong") if session.message == text else echo(session)


@pytest.mark.parametrize(
    ("cause", "reason", "results"),
    [
        *((cause, "gave_up", [cause] * 2) for cause in ("crash", "stall", "tool_stall", "deadline", "no_reply")),
        ("unreadable", "gave_up", ["unreadable"] * 2),
        ("outage", "gave_up", ["api_error"] * 2),
        ("refusal", "refused", ["refusal"]),
        ("hook_refusal", "refused", ["hook_refusal"]),
    ],
)
def test_a_message_that_always_fails_does_not_block_the_others(fake, cause, reason, results):
    fake.script = only_for("bad", Cause(cause))
    fake.start(limits={"attempts": 2})
    fake.send("bad"), fake.send("good")
    assert fake.closing("good")["content"] == "echo: good"
    failure = fake.closing("bad")
    assert failure["reason"] == reason and "it went wrong" in failure["content"]
    assert fake.results("bad") == results
    assert fake.lines("notice") == []


@pytest.mark.parametrize(
    ("cause", "order"), [(Cause.CRASH, ["bad", "bad", "good"]), (Cause.NO_REPLY, ["bad", "good", "bad"])]
)
def test_only_a_crashed_message_keeps_its_place_while_it_backs_off(fake, cause, order):
    fake.script = only_for("bad", cause)
    fake.start(limits={"attempts": 2})
    fake.send("bad"), fake.send("good")
    fake.closed(2)
    assert [turn.message for turn in fake.turns] == order


def test_a_retry_waits_its_delay_and_is_told_that_it_is_one(fake):
    fake.script = always(Cause.CRASH)
    fake.start(limits={"retry_delay": "10m"}).send("hi")
    fake.wait(590)
    assert len(fake.turns) == 1 and "retrying hi" in fake.status().reason
    fake.script = echo
    assert fake.closing("hi", within=20)["content"] == "echo: hi"
    assert ["half done" in turn.brief for turn in fake.turns] == [False, True]


def test_a_message_that_kills_the_daemon_is_given_up_and_the_next_runs(fake):
    fake.configure(limits={"attempts": 2})
    fake.send("poison"), fake.send("next")
    for attempt in (1, 2):
        fake.start().wait_for(lambda attempt=attempt: len(fake.turns) == attempt)
        fake.kill()
    failure, answer = fake.start().closed(2)
    assert (failure["reply_to"], failure["kind"], failure["reason"]) == ("poison", "failure", "gave_up")
    assert answer["content"] == "echo: next"
    assert fake.status().failed == 1


def test_a_run_that_always_earns_a_refund_is_given_up_in_the_end(fake):
    def script(session):
        session.spend(input=100)
        return Ending(Cause.FOLDER_DELETED)

    fake.script = script
    line = fake.start(limits={"attempts": 1}).ask("hi")
    assert line["reason"] == "gave_up" and "folder_deleted" in line["content"]
    assert len(fake.results("hi")) == 6


def test_sessions_that_keep_ending_before_their_prompt_block_and_cost_no_attempt(fake):
    fake.script = always(Cause.UNUSED)
    fake.start(limits={"attempts": 1}).send("hi")
    assert fake.until("blocked").cause == "startup" and len(fake.turns) == 3
    fake.script = echo
    assert fake.closing("hi")["content"] == "echo: hi"
    assert "half done" not in fake.turns[-1].brief


@pytest.mark.parametrize(("seconds", "results"), [(5, ["replied"]), (600, ["interrupted", "replied"])])
def test_a_stop_lets_a_short_run_finish_and_requeues_a_long_one_for_no_attempt(fake, seconds, results):
    fake.script = taking(seconds)
    fake.start(limits={"attempts": 1, "stop_grace": "20s"}).send("hi")
    fake.wait_for(lambda: fake.turns)
    fake.stop()
    assert all(session.is_gone for session in fake.sessions)
    assert fake.start().closing("hi")["content"] == "echo: hi"
    assert fake.results("hi") == results
