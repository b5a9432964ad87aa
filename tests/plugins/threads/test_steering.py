"""Which messages join a run, and how each of them closes."""

import pytest

from heartbeatd.claude.ending import Cause, Ending
from support.fake_session import echo, working

STEER = {"context": "resume", "busy": "steer"}
CHAT = {"channel": "telegram", "channelId": "7"}


def closings(fake):
    return [
        (line["reply_to"], line.get("merged_into") or line.get("reason") or line["content"]) for line in fake.lines()
    ]


def begin(fake, tools=3, threads=STEER, first=None, **settings):
    fake.script = working(tools)
    fake.start(threads=threads, **settings).send("work", thread="t", **(first or {}))
    fake.wait(5)


@pytest.mark.parametrize("context", ["resume", "recap"])
def test_a_message_steers_its_threads_run_after_the_tool(fake, context):
    begin(fake, threads=STEER | {"context": context}, limits={"attempts": 1})
    fake.send("other", thread="u"), fake.send("wait", thread="t")
    fake.closed(3)
    assert closings(fake) == [("work", "wait"), ("wait", "echo: wait"), ("other", "echo: other")]
    first, second, _ = fake.turns
    assert second.launch.fork.session == first.id and "\nwork\n" not in second.brief and "retry" not in second.brief
    assert fake.results("wait") == ["steered", "replied"] and fake.lines()[0]["content"] == ""


def test_waiting_messages_of_a_thread_cost_one_run(fake):
    fake.start(threads=STEER).command("pause")
    for id, thread in (("hey", "t"), ("other", "u"), ("so", "t"), ("this", "t")):
        fake.send(id, thread=thread)
    fake.command("resume")
    fake.closed(4)
    assert closings(fake) == [("hey", "this"), ("so", "this"), ("this", "echo: this"), ("other", "echo: other")]
    assert len(fake.turns) == 2 and all(f"\n{text}\n" in fake.turns[0].brief for text in ("hey", "so", "this"))
    assert fake.status().queued == 0


def test_if_the_run_ends_first_it_is_a_follow_up(fake):
    fake.start(threads=STEER).send("one", thread="t")
    fake.wait(0.5)
    fake.ask("two", thread="t")
    assert closings(fake) == [("one", "echo: one"), ("two", "echo: two")]


@pytest.mark.parametrize(
    "fields",
    [
        {"hops": 1},
        {"outside": "payload"},
        {"channel": "hook", "channelId": "github"},
        {**CHAT, "author": "hook:github", "outside": "payload"},
        {"new": True},
        {"model": "opus"},
        {"thread": "u"},
        {"thread": ""},
    ],
    ids=str,
)
def test_these_never_steer(fake, fields):
    begin(fake, claude={"models": ["opus"]})
    fake.ask("later", **{"thread": "t", **fields})
    assert closings(fake) == [("work", "echo: work"), ("later", "echo: later")]


def test_without_the_setting_nothing_steers(fake):
    begin(fake, threads={"context": "resume"})
    fake.send("one", thread="t"), fake.ask("two", thread="t")
    assert len(fake.turns) == 3


def test_a_persons_quote_steers_but_not_from_another_chat(fake):
    begin(fake, first=CHAT)
    fake.send("quote", thread="t", outside="their words", **CHAT)
    fake.ask("elsewhere", thread="t", channel="slack", channelId="C1")
    assert closings(fake) == [("work", "quote"), ("quote", "echo: quote"), ("elsewhere", "echo: elsewhere")]


def test_steering_shares_one_deadline_and_comes_to_an_end(fake):
    begin(fake, limits={"deadline": "1h"})
    for number in range(14):
        fake.send(f"m{number}", thread="t")
        fake.wait(11)
    fake.closed(15)
    assert fake.results("m9") == ["steered"] * 10 + ["replied"]
    assert fake.turns[10].deadline == pytest.approx(3600 - 10 * 11, abs=1) and fake.turns[11].deadline == 3600
    assert fake.status().today.runs == len(fake.turns)


def test_a_spent_budget_lets_the_run_finish(fake):
    begin(fake, limits={"runs_per_day": 1})
    fake.send("wait", thread="t")
    assert fake.closing("work")["content"] == "echo: work"


def test_after_a_kill_it_goes_on_from_the_steered_run_with_the_new_message(fake):
    begin(fake)
    fake.send("wait", thread="t")
    fake.wait_for(lambda: len(fake.turns) == 2)
    fake.kill()
    fake.start().closed(2)
    assert closings(fake) == [("work", "wait"), ("wait", "echo: wait")]
    assert fake.turns[2].launch.fork.session == fake.turns[0].id and "retry" in fake.turns[2].brief


@pytest.mark.parametrize("id", ["work", "wait"])
def test_cancelling_either_message_ends_their_run_and_closes_both(fake, id):
    begin(fake)
    fake.send("wait", thread="t")
    fake.wait_for(lambda: len(fake.turns) == 2)
    assert fake.status().queued == 0
    fake.command("cancel", id=id)
    fake.closed(2)
    assert closings(fake) == [("work", "cancelled"), ("wait", "cancelled")]


def test_a_give_up_closes_each_message_and_each_can_be_sent_again(fake):
    fake.script = lambda session: Ending(Cause.CRASH)
    fake.start(threads=STEER).send("one", thread="t"), fake.send("two", thread="t")
    fake.closed(2)
    assert closings(fake) == [("one", "gave_up"), ("two", "gave_up")]
    fake.script = echo
    fake.command("retry", id="two", new_id="again")
    assert fake.closing("again")["content"] == "echo: two"


def test_a_steered_part_whose_transcript_is_gone_counts_as_an_interrupted_attempt(fake):
    begin(fake)
    fake.turns[0].progress.transcript.unlink()
    fake.ask("wait", thread="t")
    second = fake.turns[1]
    assert not second.launch.fork and "\nwork\n" in second.brief and second.brief.count("This is a retry") == 1
