"""The order of runs, what a run is told of earlier ones, and the session that is parked for the next."""

import pytest

from heartbeatd.mail.message import THREAD_AFTER
from heartbeatd.mail.pooled import member_id
from support.fake_agent import HOUR
from support.fake_session import reply, taking


def test_people_go_first_and_beats_do_not_pile_up(fake):
    fake.script = taking(60, lambda session: reply("HEARTBEAT_OK"))
    (fake.configure().workspace / "HEARTBEAT.md").write_text("- Check the disk")
    fake.start().send("long")
    fake.wait_for(lambda: fake.turns)
    for _ in range(3):
        fake.command("beat")
    fake.send("later")
    fake.wait_for(lambda: fake.status().queued == 2)
    fake.wait_for(lambda: fake.status().last_beat)
    fake.ask("last")
    assert [turn.message for turn in fake.turns] == ["long", "later", "", "last"]


def test_a_thread_gets_a_recap_of_itself_alone(fake):
    fake.start()
    for text, thread in [("apples", "a"), ("pears", "b"), ("plums", None), ("and more?", "a")]:
        fake.ask(text, thread=thread)
    assert [fruit in fake.turns[-1].brief for fruit in ("echo: apples", "pears", "plums")] == [True, False, False]
    assert "apples" not in fake.turns[2].brief


def test_the_next_session_starts_during_a_pools_run_but_not_a_lone_one(fake):
    fake.script = taking(60)
    fake.start()
    for id, has_a_spare in [("lone", False), (member_id("shared", "0" * 12), True)]:
        fake.send("work", id=id)
        fake.wait(30)
        assert bool(fake.supervisor.sessions.spare) == has_a_spare
        fake.closing(id)
    assert len(fake.sessions) == 3


@pytest.mark.parametrize(("run_seconds", "most_sessions"), [(20, 2), (1, 3)])
def test_two_sessions_start_ahead_only_while_a_backlog_outruns_one(fake, run_seconds, most_sessions):
    alive = []

    def count(session):
        alive.append(sum(not each.is_gone for each in fake.sessions))
        return reply("done")

    fake.start_seconds, fake.script = 8, taking(run_seconds, count)
    fake.start()
    for number in range(6):
        fake.send(f"m{number}")
    fake.closed(6)
    fake.wait(60)
    assert (alive[0], max(alive), alive[-1]) == (2, most_sessions, 1)
    assert len(fake.sessions) == 7  # None was started in vain, and one is parked.


@pytest.mark.parametrize("threads", ["abab", "aabb"])
def test_no_session_of_a_backlog_starts_in_vain(fake, threads):
    fake.start(threads={"context": "resume"}, claude={"models": ["haiku"]})
    for number, thread in enumerate(threads):
        fake.send(f"m{number}", thread=thread, model="haiku" if thread == "b" else "")
    fake.closed(4)
    assert [session.message for session in fake.sessions[:4]] == ["m0", "m1", "m2", "m3"]
    assert sum(bool(session.launch.fork) for session in fake.turns) == 2


def test_a_parked_session_has_a_successor_before_it_goes_stale_for_no_request(fake):
    fake.start().wait(HOUR - 15)
    (first,) = fake.sessions
    fake.wait(10)
    assert [session.is_parked for session in fake.sessions] == [True, True]
    fake.wait(60)
    assert first.is_gone and [session.is_parked for session in fake.sessions] == [False, True]
    assert fake.turns == fake.probes == []


def test_messages_during_a_renewal_use_both_sessions_and_a_pause_ends_both(fake):
    fake.start().wait(HOUR - 5)
    both = list(fake.sessions)
    fake.send("one")
    fake.ask("two")
    assert fake.turns == both and len(fake.sessions) == 3
    fake.wait_for(lambda: len(fake.sessions) == 4)
    fake.command("pause")
    assert all(session.is_gone for session in fake.sessions)


def test_a_message_does_not_wait_for_the_start_of_a_session_that_it_cannot_use(fake):
    fake.start_seconds = 8
    fake.start(threads={"context": "resume"}).ask("one", thread="a")
    assert fake.sessions[-1].launch.fork
    fake.closing(fake.send("two", thread="b"), within=10)  # Its own start, and its turn.


def test_no_session_is_started_ahead_without_the_run_that_it_continues(fake):
    fake.start(threads={"context": "resume"})
    fake.send("one"), fake.send("two", thread=f"{THREAD_AFTER}one")
    fake.closed(2)
    assert fake.sessions[:2] == fake.turns and fake.turns[1].launch.fork


@pytest.mark.parametrize("model", ["", "haiku"])
def test_the_sessions_of_a_cancelled_backlog_give_way_to_one_ordinary_spare(fake, model):
    fake.start_seconds, fake.script = 8, lambda session: taking(20 if session.message == "two" else 1)(session)
    fake.start(claude={"models": ["haiku"]})
    fake.send("one"), fake.send("two"), fake.send("three", model=model), fake.send("four", model=model)
    fake.wait_for(lambda: len(fake.sessions) == 4)
    fake.command("cancel", id="three"), fake.command("cancel", id="four")
    fake.wait(60)
    assert [session.launch.model for session in fake.sessions if not session.is_gone] == [fake.turns[0].launch.model]


def test_a_message_that_cannot_be_planned_does_not_end_the_run_before_it(fake):
    fake.script = taking(60)
    fake.start(threads={"context": "resume"}).ask("one", thread="t")
    (file,) = fake.paths.threads.glob("thread-*.json")
    fake.send("two", thread="other"), fake.send("three", thread="t")
    file.write_text('{"format": 99}')
    fake.wait(30)
    assert fake.status().current.id == "two"
