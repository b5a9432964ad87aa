"""Which session a thread's next run forks, and what its brief then holds."""

import json

import pytest

from heartbeatd.claude.ending import Cause, Ending
from heartbeatd.claude.environment import home_of
from heartbeatd.mail import outbox, threads
from support.fake_agent import DAY
from support.fake_session import but_for_probes, echo, reply, working

RESUME = {"context": "resume"}


def forked(session):
    return session.launch.fork and session.launch.fork.session


def transcripts(fake):
    return [session.id for session in fake.turns if session.progress.transcript.exists()]


def test_a_thread_forks_its_own_last_run_also_after_a_kill(fake):
    fake.start(threads=RESUME).ask("a1", thread="a"), fake.ask("b1", thread="b"), fake.ask("alone")
    fake.kill()
    fake.start().ask("a2", thread="a"), fake.ask("b2", thread="b")
    a1, b1, *_ = fake.turns
    assert [forked(session) for session in fake.turns] == [None, None, None, a1.id, b1.id]
    assert "a1" not in fake.turns[3].brief


def test_without_the_setting_a_thread_gets_the_recap_and_no_fork(fake):
    fake.start(threads={}).ask("one", thread="t"), fake.ask("two", thread="t")
    assert not forked(fake.turns[1]) and "They: one\nYou: echo: one" in fake.turns[1].brief


def test_a_failed_attempt_starts_again_from_the_last_good_point(fake):
    fake.start(threads=RESUME).ask("one", thread="t")
    endings = iter([Ending(Cause.CRASH), reply("done")])
    fake.script = lambda session: session.spend(input=5) or next(endings)
    fake.ask("two", thread="t")
    one, failed, good = fake.turns
    assert forked(failed) == forked(good) == one.id and transcripts(fake) == [good.id]


def test_what_the_conversation_missed_is_told_once(fake):
    chat = {"thread": "t", "channel": "telegram", "channelId": "7"}
    fake.start(threads=RESUME).ask("one", **chat)
    with fake.services.queue.change() as ledger:
        ledger.unsent.append(outbox.announce("telegram:7", "alert", "Disk is at 96%."))
    fake.script = but_for_probes(lambda session: Ending(Cause.REFUSAL, "no"))
    fake.ask("refused", **chat)
    fake.script = echo
    fake.ask("two", **chat), fake.ask("three", **chat)
    two, three = (session.brief for session in fake.turns[-2:])
    assert "Disk is at 96%." in two and "They: refused\n(refused)" in two and "echo: one" not in two
    assert "Since your last turn" not in three


def test_a_conversation_is_told_of_more_alerts_than_a_recap_holds(fake):
    chat = {"thread": "t", "channel": "telegram", "channelId": "7"}
    alerts = [f"Disk {number} is full." for number in range(25)]
    fake.start(threads=RESUME).ask("one", **chat)
    with fake.services.queue.change() as ledger:
        ledger.unsent += [outbox.announce("telegram:7", "alert", text) for text in alerts]
    fake.ask("two", **chat), fake.ask("other", **chat | {"thread": "u"})
    assert [[text for text in alerts if text in each.brief] for each in fake.turns[1:]] == [alerts, alerts[-10:]]


def test_a_turn_whose_id_was_used_long_ago_stays_in_the_conversation(fake):
    fake.start(threads=RESUME).ask("one", id="weekly", thread="t")
    fake.stop()
    fake.now += 8 * DAY
    fake.start().send("two", id="weekly", thread="t")
    fake.closed(2), fake.ask("three", thread="t")
    _, two, three = fake.turns
    assert forked(three) == two.id


def test_a_damaged_thread_file_is_told_once(fake):
    fake.start(threads=RESUME).ask("one", thread="t")
    (file,) = fake.paths.threads.iterdir()
    file.write_text("garbage")
    endings = iter([Ending(Cause.CRASH), reply("done"), reply("done")])
    fake.script = but_for_probes(lambda session: next(endings))
    fake.ask("two", thread="t"), fake.ask("three", thread="t")
    (notice,) = fake.texts("notice")
    assert "is damaged, so it starts afresh" in notice and forked(fake.turns[-1]) == fake.turns[-2].id


def test_a_cancelled_run_stays_in_the_conversation(fake):
    fake.script = working(tools=9)
    fake.start(threads=RESUME).send("one", thread="t")
    fake.wait(15)
    fake.command("cancel", id="one")
    fake.script = echo
    fake.ask("two", thread="t")
    assert forked(fake.turns[1]) == fake.turns[0].id and "(cancelled)" in fake.turns[1].brief


def test_standing_sections_are_given_again_only_when_they_change(fake):
    fake.start(threads=RESUME, claude={"prompt": "Be brief."}).ask("one", thread="t"), fake.ask("two", thread="t")
    fake.reload(threads=RESUME, claude={"prompt": "Be kind."})
    fake.ask("three", thread="t")
    fake.reload(threads=RESUME)
    fake.ask("four", thread="t")
    one, two, three, four = (session.brief for session in fake.turns)
    assert "Be brief." in one and "Be brief." not in two and "How to answer" not in two and "Be kind." in three
    assert "# No longer in force\n\n- Standing instruction" in four


@pytest.mark.parametrize("cause", ["no longer has", "quiet for over 1h", "last 2 messages"])
def test_a_conversation_that_is_given_up_is_told_once_and_recapped(fake, cause):
    fake.start(threads=RESUME | {"reset_after": "1h"}).ask("one", thread="t", channel="slack", channelId="C1")
    if cause == "no longer has":
        fake.turns[0].progress.transcript.unlink()
    elif cause == "quiet for over 1h":
        fake.wait(3700)
    else:
        fake.script = but_for_probes(lambda session: Ending(Cause.REFUSAL, "no"))
        fake.ask("bad", thread="t"), fake.ask("worse", thread="t")
        fake.script = echo
    fake.ask("two", thread="t", channel="slack", channelId="C1"), fake.ask("three", thread="t")
    (notice,), (two, three) = fake.lines("notice"), fake.turns[-2:]
    assert cause in notice["content"] and notice["channelId"] == "C1"
    assert not forked(two) and "You: echo: one" in two.brief and forked(three) == two.id


@pytest.mark.parametrize("context", ["resume", "recap"])
@pytest.mark.parametrize("words", ["two", ""])
def test_new_starts_a_thread_afresh_with_no_recap(fake, context, words):
    fake.start(threads={"context": context}).ask("secret", thread="t")
    assert fake.ask(words, id="new", thread="t", new=True)["kind"] == "reply"
    fake.ask("three", thread="t")
    assert len(fake.turns) == (3 if words else 2) and not fake.lines("notice")
    assert not any("secret" in session.brief or forked(session) == fake.turns[0].id for session in fake.turns[1:])


def test_the_likely_next_session_is_parked_and_never_two(fake):
    def parked():
        return [session for session in fake.sessions if session.is_parked]

    fake.start(threads=RESUME).ask("one", thread="t")
    (spare,) = parked()
    fake.ask("two", thread="t")
    assert forked(spare) == fake.turns[0].id and fake.turns[1] is spare
    fake.wait(16 * 60)
    assert [forked(session) for session in parked()] == [None]


def test_a_long_thread_keeps_one_transcript_which_retention_spares(fake):
    fake.start(threads=RESUME)
    for turn in range(12):
        fake.ask(f"turn {turn}", thread="t")
    assert set(transcripts(fake)) == {fake.turns[-1].id} == threads.live_sessions(fake.paths.threads)


def test_the_recap_spends_its_whole_budget_on_a_long_reply(fake):
    fake.script = lambda session: reply("start " + "word " * 1800 + "end?")
    fake.start(threads={}).ask("one", thread="t"), fake.ask("two", thread="t"), fake.ask("three", thread="t")
    for session in fake.turns[1:]:
        recap = session.brief.partition("<recap")[2].partition("\n")[2].partition("\n</recap")[0]
        assert (
            5900 < len(recap.encode()) <= 6000 and recap.startswith("They: one\nYou: start") and recap.endswith("end?")
        )


def test_an_unreadable_thread_file_blocks_and_does_not_end_the_daemon(fake):
    fake.start(threads=RESUME).ask("one", thread="t")
    (file,) = fake.paths.threads.iterdir()
    kept = file.rename(file.with_name("kept"))
    file.mkdir()
    fake.send("two", thread="t")
    assert file.name in fake.until("blocked").reason
    file.rmdir(), kept.rename(file)
    assert fake.closing("two")["content"] == "echo: two" and forked(fake.turns[1])


def test_every_brief_gives_the_local_date_time_and_zone(fake):
    fake.start(timezone="Asia/Kolkata").ask("hi")
    assert " 17:30 in Asia/Kolkata (UTC+05:30)" in fake.turns[0].brief


def test_a_thread_that_retention_forgot_is_told_once(fake):
    settings = {"threads": RESUME, "retention": {"history": "10d"}, "heartbeat": {"every": "off"}}
    fake.start(claude={"warm": False}, **settings).ask("secret", thread="t")
    for day in range(20):
        fake.wait(DAY), fake.ask(f"elsewhere {day}")
    assert not list(fake.paths.threads.iterdir())
    fake.ask("two", thread="t"), fake.ask("three", thread="t"), fake.ask("first", thread="u")
    (notice,), (two, three, _) = fake.lines("notice"), fake.turns[-3:]
    assert notice["reply_to"] == "two" and notice["content"].endswith("so it starts afresh.")
    assert not forked(two) and "secret" not in two.brief and forked(three) == two.id


def test_a_cancelled_run_stays_in_the_conversation_through_a_kill(fake):
    fake.script = working(tools=9)
    fake.start(threads=RESUME).send("one", thread="t")
    fake.wait(15)
    transcript = home_of(fake.paths, fake.services.settings).folder / "projects" / "work" / f"{fake.turns[0].id}.jsonl"
    transcript.parent.mkdir(parents=True)
    said = {"id": "m", "model": "m", "role": "assistant", "content": [], "usage": {"input_tokens": 9}}
    transcript.write_text(json.dumps({"type": "assistant", "uuid": "u", "message": said}) + "\n")
    with fake.services.queue.change() as ledger:
        ledger.entry("one").cancelling = True
    fake.kill()
    fake.script = echo
    fake.start().ask("two", thread="t")
    assert fake.results("one") == ["crash"] and forked(fake.turns[1]) == fake.turns[0].id


@pytest.mark.parametrize(("number", "length", "marks"), [(50, 10, 0), (51, 10, 1), (60, 1000, 1), (9, 1000, 1)])
def test_alerts_that_a_conversation_is_not_given_leave_a_mark(fake, number, length, marks):
    chat = {"thread": "t", "channel": "telegram", "channelId": "7"}
    fake.start(threads=RESUME).ask("one", **chat)
    with fake.services.queue.change() as ledger:
        ledger.unsent += [outbox.announce("telegram:7", "alert", f"{each} " + "x" * length) for each in range(number)]
    fake.ask("two", **chat), fake.ask("three", **chat)
    assert [session.brief.count("Older messages are left out") for session in fake.turns[1:]] == [marks, 0]
