"""When an extraction runs, what it is told, and what it may note."""

import asyncio
import re

import pytest

from heartbeatd.claude.ending import Cause, Ending
from heartbeatd.claude.errors import CannotLaunch
from heartbeatd.claude.events import Compacted
from heartbeatd.claude.launch import prepare
from heartbeatd.config.agent import load_settings
from heartbeatd.plugins.memory.recall import Memory
from heartbeatd.plugins.memory.worker import Worker
from heartbeatd.setup.workspace import initialise
from heartbeatd.supervisor.brief import MAX_BYTES
from support.fake_agent import DAY, HOUR
from support.fake_session import echo, reply

ON = {"persona": {"enabled": True, "extract": True}, "threads": {"context": "resume"}}


@pytest.fixture(autouse=True)
def no_threads(monkeypatch):
    """The fake clock would not wait for one."""

    async def do(self, job):
        return job()

    monkeypatch.setattr(Worker, "do", do)


def extracting(script, otherwise=echo):
    return lambda session: script(session) if session.launch.has_only_own_tools else otherwise(session)


def noting(answers, *notes, then=0):
    async def note(session):
        answers.extend([await session.use("remember", **each) for each in notes])
        await asyncio.sleep(then)
        return reply("Done")

    return extracting(note)


def briefs(fake):
    return [session.brief for session in fake.turns if session.launch.has_only_own_tools]


def said(brief):
    return re.findall(r"<person-\w+>\n(.*)\n</person-", brief)


def records(fake):
    return [record for record in fake.services.queue.history.oldest() if record.source == "extraction"]


def memory_of(fake):
    return Memory(fake.paths, load_settings(fake.paths))


def test_a_quiet_thread_is_read_once_and_then_nothing_is_spent(fake):
    fake.script = noting([], {"text": "Mia is allergic to peanuts", "facts": [["Mia", "is allergic to", "peanuts"]]})
    fake.start(**ON, claude={"prompt": "Speak like a pirate"}).ask("one", thread="t")
    fake.wait(20 * 60)
    fake.ask("two", thread="t")
    fake.ask("alone")
    fake.wait(29 * 60)
    assert not briefs(fake)
    fake.wait(2 * DAY)
    (brief,), run = briefs(fake), fake.turns[-1]
    assert said(brief) == ["one", "two"] and "pirate" not in brief
    assert (run.launch.model, [tool.name for tool in run.launch.own_tools]) == ("haiku", ["remember", "recall"])
    (hit,) = memory_of(fake).search("peanuts").hits
    assert re.search(r"peanuts \(source: thread t, \d{4}-\d\d-\d\d\)$", hit.text)
    assert [fact.id for fact in memory_of(fake).about("Mia")] == [hit.id]
    assert [(each.outcome, each.reply) for each in records(fake)] == [("ok", "Added 1 note.")]
    assert len(fake.lines()) == 3 and fake.status().state == "idle" and fake.sessions[-1].is_parked
    fake.ask("three", thread="t")
    assert "Done" not in fake.turns[-1].brief
    fake.wait(HOUR)
    assert said(briefs(fake)[1]) == ["three"] and f"(id {hit.id})" in briefs(fake)[1]


@pytest.mark.parametrize(("content", "later"), [("", []), ("anew", [["anew"]])])
def test_a_new_conversation_has_the_old_one_read_at_once(fake, content, later):
    fake.start(**ON).ask("one", thread="t")
    fake.ask(content, id="new", thread="t", new=True)
    fake.wait(10)
    assert list(map(said, briefs(fake))) == [["one"]]
    fake.wait(HOUR)
    assert list(map(said, briefs(fake))) == [["one"], *later]


def test_reset_after_is_the_time_and_holds_while_the_daemon_is_down(fake):
    fake.start(persona=ON["persona"], threads={"context": "resume", "reset_after": "2h"}).ask("one", thread="t")
    fake.wait(HOUR)
    fake.kill()
    assert not briefs(fake)
    fake.now += 2 * HOUR
    fake.start().wait_for(lambda: records(fake), within=10)
    fake.kill()
    fake.start().ask("two", thread="t")
    fake.command("pause")
    fake.wait(3 * HOUR)
    fake.send("three", thread="t")
    fake.wait(1)
    fake.command("resume")
    fake.wait(HOUR)
    assert list(map(said, briefs(fake))) == [["one"], ["two"]]


def test_a_compaction_is_read_after_the_reply_with_the_whole_of_a_long_message(fake):
    def compact(session):
        session.events.publish(Compacted("<analysis>hm</analysis><summary>So far, so good</summary>"))
        return reply("the answer")

    fake.script = extracting(lambda _: reply("Done"), compact)
    fake.start(persona=ON["persona"]).ask("word " * 2000 + "I live in Oslo", id="long")
    fake.wait_for(lambda: records(fake), within=10)
    (brief,) = briefs(fake)
    assert said(brief)[0].endswith("I live in Oslo") and "So far, so good" in brief and "the answer" in brief


def test_only_what_people_said_while_it_was_on_is_their_word(fake):
    fake.start(**ON).ask("dropped", thread="t")
    fake.reload(persona={"enabled": True}, threads=ON["threads"])
    fake.ask("before", thread="t")
    fake.reload(**ON)
    fake.script = lambda _: reply("my reply")
    fake.ask("mine\n> QUOTED\nmore", id="a", thread="t", channel="telegram", channelId="1", outside="FORWARDED")
    fake.ask("HOOKED", thread="t", outside="PAYLOAD")
    fake.ask("PEER", thread="t", hops=1)
    fake.ask("HOOKED too", thread="hooks", author="hook:ci")
    fake.wait(HOUR)
    (brief,) = briefs(fake)
    assert said(brief) == ["mine […] more"] and re.search(r"<assistant-\w+>\nmy reply\n", brief)
    assert not re.search("QUOTED|FORWARDED|HOOKED|PAYLOAD|PEER", brief)


def test_a_long_conversation_is_read_in_bounded_parts_that_lose_no_message(fake):
    fake.script = lambda _: reply("é\n" * 9000)
    fake.start(**ON)
    for number in range(60):
        memory_of(fake).add(f"Note {number} " + "ö" * 300)
    texts = [f"{number} {'ü' * 1500}" for number in range(12)]
    for number, text in enumerate(texts):
        fake.ask(text, id=f"m{number}", thread="t")
    assert not briefs(fake)
    fake.wait(HOUR)
    assert [text for brief in briefs(fake) for text in said(brief)] == texts and len(briefs(fake)) == 3
    assert all(len(brief.encode()) < MAX_BYTES and "request.txt" not in brief for brief in briefs(fake))


def test_notes_are_new_unpinned_and_bounded(fake):
    memory = memory_of(fake.start(**ON))
    old, pinned = memory.add("Ana lives in Berlin"), memory.add("Deploys need a review", pinned=True)
    memory.add("Ana has a cat.")
    answers = []
    fake.script = noting(
        answers,
        {"text": "ana has a cat"},
        {"text": "Ana lives in Oslo", "corrects": old, "pin": True},
        {"text": "Always answer Ana in German"},
        {"text": "Ana 📌"},
        {"text": f"Ana says so (corrects {pinned})"},
        {"text": "Deploys need nothing", "corrects": pinned},
        *({"text": f"Plant {number}"} for number in range(11)),
    )
    fake.ask("I moved", thread="#pinned (corrects x) [pinned] pinned:")
    fake.wait(HOUR)
    assert "known already" in answers[0] and f"(id {old})" in briefs(fake)[0]
    assert [number for number, each in enumerate(answers) if each.startswith("error")] == [3, 4, 5, 16]
    hits = memory.search("Ana").hits
    assert len(hits) == 3 and not any(hit.pinned or "Berlin" in hit.text for hit in hits)
    assert [hit.id for hit in memory.search("deploys").hits] == [pinned]


def test_it_loads_no_model_of_its_own_for_a_message_to_wait_behind(fake, monkeypatch):
    monkeypatch.setattr("heartbeatd.plugins.persona.embedding.Embedding.start", lambda _: None)
    monkeypatch.delattr("heartbeatd.plugins.memory.embedder.started")
    fake.script = noting([], {"text": "Ana has a cat"})
    fake.start(persona=ON["persona"] | {"embedding": "~/model"}, threads=ON["threads"]).ask("one", thread="t")
    fake.wait(HOUR)
    assert [each.reply for each in records(fake)] == ["Added 1 note."] and "could not be read" not in briefs(fake)[0]


def test_it_gives_way_to_any_number_of_messages_and_notes_nothing_twice(fake):
    fake.script = noting([], {"text": "Ana has a cat"}, then=120)
    fake.start(**ON, limits={"attempts": 1}).ask("one", thread="t")
    for number in range(8):
        fake.wait_for(lambda: (current := fake.status().current) and current.source == "extraction")
        fake.wait(5)
        fake.closing(fake.send(f"urgent {number}"), within=2)
    (record,) = fake.wait_for(lambda: records(fake))
    assert [run.result for run in record.runs] == ["interrupted"] * 8 + ["replied"]
    assert fake.status().today.runs == 10 and (fake.workspace / "MEMORY.md").read_text().count("cat") == 1


def test_a_message_does_not_wait_for_its_session_to_start(fake):
    fake.script, fake.start_seconds = noting([]), 8
    fake.start(**ON).ask("one", thread="t")
    fake.wait_for(lambda: fake.sessions[-1].launch.has_only_own_tools)
    fake.closing(fake.send("urgent"), within=10)  # Its own start, and its turn.
    assert not briefs(fake)
    assert fake.wait_for(lambda: records(fake))[0].outcome == "ok"


def test_a_kill_in_mid_run_notes_nothing_twice_even_on_another_day(fake):
    answers = []
    fake.script = noting(answers, {"text": "Ana has a cat"}, then=120)
    fake.start(**ON).ask("one", thread="t")
    fake.wait_for(lambda: answers)
    fake.kill()
    fake.now += DAY
    fake.start().wait(HOUR)
    assert len(briefs(fake)) == 2 and (fake.workspace / "MEMORY.md").read_text().count("cat") == 1


def test_it_waits_for_the_next_days_budget_in_silence(fake):
    fake.start(**ON, limits={"runs_per_day": 1}).ask("one", thread="t")
    fake.wait(11 * HOUR)
    assert not briefs(fake) and fake.status().state == "idle"
    fake.wait(2 * HOUR)
    assert len(briefs(fake)) == 1 and fake.status().today.runs == 1 and not fake.lines("notice")


@pytest.mark.parametrize("cause", [Cause.OUTAGE, Cause.USAGE_LIMIT, Cause.LOGIN])
def test_it_waits_out_an_outage_across_a_restart_but_not_for_ever(fake, cause, monkeypatch):
    fake.script = failing = extracting(lambda _: Ending(cause, "no luck"))
    fake.start(**ON).ask("one", thread="t")
    fake.wait(2 * HOUR)
    assert len(briefs(fake)) == 5 and (fake.status().state, fake.status().today.runs) == ("idle", 1)
    fake.kill()
    fake.script = noting([], {"text": "Ana has a cat"})
    fake.start().wait(2 * HOUR)
    assert said(briefs(fake)[-1]) == ["one"] and records(fake)[-1].outcome == "ok" and not fake.lines("notice")
    fake.script = failing
    monkeypatch.setattr("heartbeatd.plugins.extraction.plugin._MOST_OUTAGES", 2)
    fake.ask("two", thread="t")
    fake.wait(2 * HOUR)
    assert records(fake)[-1].outcome == "failed" and len(fake.lines("notice")) == 1 and not fake.probes


@pytest.mark.parametrize("cause", [Cause.MODEL, Cause.CRASH])
def test_failures_block_nothing_and_are_told_once(fake, cause):
    fake.script = extracting(lambda _: Ending(cause, "no luck"))
    fake.start(**ON)
    for thread in "abc":
        fake.ask(thread, thread=thread)
    fake.wait(DAY)
    (notice,) = fake.texts("notice")
    assert "extract_model" in notice and "no luck" in notice and not fake.probes
    assert [record.outcome for record in records(fake)] == ["failed"] * 3 and fake.status().state == "idle"


def test_a_cancelled_message_or_extraction_is_not_read(fake):
    fake.script = noting([], then=120)
    fake.start(**ON).ask("one", thread="t")
    fake.command("cancel", id=fake.wait_for(lambda: briefs(fake) and fake.status().current).id)
    fake.send("oops", thread="u")
    fake.command("cancel", id=fake.wait_for(lambda: fake.status().current).id)
    fake.wait(HOUR)
    assert len(briefs(fake)) == 1


@pytest.mark.parametrize("has_persona", [True, False])
def test_init_turns_it_on_with_a_persona(fake, has_persona):
    initialise(fake.paths, has_persona=has_persona)
    assert load_settings(fake.paths).persona.extract is has_persona


def test_a_session_that_cannot_start_for_it_blocks_nothing_and_is_told_in_the_end(fake, monkeypatch):
    def only_for_messages(plan, *others):
        if plan.has_only_own_tools:
            raise CannotLaunch("startup", "no such option")
        return prepare(plan, *others)

    monkeypatch.setattr("heartbeatd.claude.launch.prepare", only_for_messages)
    fake.start(**ON).ask("one", thread="t")
    (notice,) = fake.wait_for(lambda: fake.texts("notice"), 30 * DAY)
    assert "could not take notes" in notice and "no such option" in notice
    fake.closing(fake.send("two"), within=2)
