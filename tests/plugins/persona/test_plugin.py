"""Persona and memory in a running daemon, with the real Claude Code."""

import asyncio
import fcntl
import json
import re
import sqlite3
import threading
from contextlib import closing

import pytest

from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import load_settings
from heartbeatd.plugins.handover.plugin import HandoverPlugin
from heartbeatd.plugins.memory.worker import Worker
from heartbeatd.plugins.persona.plugin import PersonaPlugin
from heartbeatd.supervisor.events import Announced
from heartbeatd.supervisor.services import Services
from heartbeatd.testing import Call, Fail, Say, steps
from support.agent import held_until

pytestmark = pytest.mark.light

RESUMING = "📋 Resuming from last session:"
SUGGESTION = "💡 SUGGESTION\n\nThe disk is filling.\nI could rotate the logs.\n\nWant me to do this? (yes/no)"
COUNTS = "🗂️ Housekeeping: Pruned 0 old memory entries, Archived 1 old daily logs."


def brief(agent):
    return re.sub(r"(?m)^ *\d+\t", "", agent.model.turns[-1].text)


def a_day_passes(agent, workspace):
    """Moves the chat days into the past while the daemon is down."""
    agent.stop()
    saved = agent.state / "persona.json"
    saved.write_text(saved.read_text().replace(str(workspace.today), str(workspace.day(1))))
    agent.start()


@pytest.mark.variation
def test_without_a_soul_nothing_changes_until_it_is_enabled(agent, workspace):
    (workspace.root / "SOUL.md").unlink()
    workspace.write("MEMORY.md", "- likes herons")
    assert agent.start().ask("status")["content"] == "echo: status"
    assert "herons" not in brief(agent)
    agent.reload(persona={"enabled": True})
    agent.ask("hello")
    assert "likes herons" in brief(agent)


def test_a_run_gets_the_files_the_log_and_what_was_recalled(agent, workspace):
    workspace.write("USER.md", "Calls me Zoë".encode("utf-16"))
    workspace.write("MEMORY.md", "- likes herons\n- the database is MySQL\n")
    workspace.log(200, "- The database listens on port 5433\n- Lunch was soup")
    agent.configure()
    [wrong] = agent.json("memory search", "MySQL")
    agent.ctl("memory add", "it is Postgres", "--corrects", wrong["id"])
    assert agent.start().ask("Which port has the database?")["content"] == "echo: Which port has the database?"
    for expected in ("Wren", "Zoë", "herons", "Postgres", "port 5433", f"`memory/{workspace.today}.md`"):
        assert expected in brief(agent)
    for unexpected in ("MySQL", "soup", RESUMING, "SUGGESTION"):
        assert unexpected not in brief(agent)
    agent.ask("hello")
    assert "5433" not in brief(agent)
    assert list(json.loads((agent.state / "persona.json").read_text())["uses"].values()) == [1]
    assert agent.lines("notice") == []


@pytest.mark.variation
def test_a_beat_gets_the_persona_and_is_no_chat_day(agent, workspace):
    workspace.write("HEARTBEAT.md", "- Check the disk\n")
    workspace.log(1, "- [ ] renew the certificate\n")
    agent.model.script = steps(Say("HEARTBEAT_OK"))
    agent.start().ctl("beat", "--wait")
    assert re.search(r"# SOUL.md: who you are\n\n<file-\w+>\nYou are Wren", brief(agent))
    assert RESUMING not in brief(agent) and brief(agent).count("You are Wren") == 1


@pytest.mark.variation
def test_a_cut_and_an_unreadable_file_are_shown_to_model_and_operator(agent, workspace):
    workspace.write("SOUL.md", "x\n" * 5000 + "the soul's end")
    workspace.write(
        "MEMORY.md", "".join(f"- {workspace.day(back)}: entry {back}. {'語' * 90}\n" for back in range(900))
    )
    (workspace.root / "USER.md").symlink_to("nowhere")
    workspace.log(1, "".join(f"- [ ] {'語' * 200} {number}\n" for number in range(99)))
    agent.start().ask("one")
    assert agent.model.turns[-1].message == "one"
    for expected in ("the soul's end", "entry 0.", "MEMORY.md was cut", "SOUL.md was cut", "USER.md cannot be read"):
        assert expected in brief(agent)
    assert "entry 899." not in brief(agent)
    agent.ask("two")
    soul, user, memory = agent.texts("notice")
    assert soul.startswith("SOUL.md was cut")
    assert re.match(r"Cannot read .*USER\.md", user)
    assert memory.startswith("MEMORY.md was cut")


@pytest.mark.variation
def test_unfinished_items_are_shown_once_a_chat_day(agent, workspace):
    workspace.log(1, "## Next steps\n- renew the certificate\n")
    listed = f"{RESUMING}\n- renew the certificate"
    assert agent.start().ask("one")["content"] == f"{listed}\n\necho: one"
    assert listed in brief(agent)
    agent.kill()
    (agent.state / "persona.json").write_text("{damaged")  # As bad as a crash before it was saved, and worse.
    assert agent.start().ask("two")["content"] == "echo: two"
    assert RESUMING not in brief(agent)
    assert "persona.json was damaged" in agent.texts("notice")[0]
    assert agent.ask("from an agent", channel="other", hops=1)["content"] == "echo: from an agent"
    assert agent.ask("elsewhere", channel="other")["content"].startswith(listed)
    a_day_passes(agent, workspace)
    assert agent.ask("three")["content"].startswith(listed)


@pytest.mark.variation
def test_the_advisors_limits_hold_whatever_the_model_says(agent, workspace):
    def suggests(content, **fields):
        reply = agent.ask(content, **fields)["content"]
        assert reply in ("Done.", f"Done.\n\n{SUGGESTION}")
        return reply != "Done."

    agent.model.script = steps(Say(f"Done.\n\n{SUGGESTION}"))
    agent.start()
    assert not suggests("while it is off")
    workspace.write("USER.md", "- **Advisor mode:** on\n")
    agent.append("".join(json.dumps({"id": id, "content": id, "channel": id}) + "\n" for id in ("busy", "calm")))
    assert [SUGGESTION in agent.closing(id)["content"] for id in ("busy", "calm")] == [False, True]

    assert not suggests("yes", channel="calm")
    assert SUGGESTION in brief(agent)
    assert suggests("again", channel="busy")
    assert "rotate the logs" not in brief(agent)
    assert not suggests("no", channel="busy")
    a_day_passes(agent, workspace)
    assert re.search(
        r"## Suggestion declined .*\n\n> The disk is filling", workspace.read(f"memory/daily-{workspace.today}.md")
    )
    assert not suggests("after a no", channel="busy")
    assert suggests("after a yes", channel="calm")


@pytest.mark.variation
def test_the_card_is_answered_at_once_while_busy_or_blocked(agent, workspace):
    gate = threading.Event()
    held = held_until(gate, Fail(401, "authentication_error"))
    first = Call("Bash", {"command": "true"}, input_tokens=160_000)
    agent.model.script = lambda request: first if request.has_tools and not request.step else held(request)
    agent.start(limits={"retry_delay": "1h"}, claude={"env": {"CLAUDE_CODE_MAX_RETRIES": 0}}).send("work")
    agent.wait_for(lambda: agent.status()["context"] == 40)
    for asking in ("status", " Health  check? ", "HEARTBEAT"):
        assert "\n\n🟢 Context: 40% (healthy)\n\n" in agent.ask(asking)["content"]
    assert "🟢 Context: 40%" in agent.ctl("health").stdout
    agent.send("status of the build")
    gate.set()
    agent.until("blocked")
    assert "🟢 Context: 40%" in agent.ask("heartbeat")["content"]
    assert {turn.message for turn in agent.model.turns} == {"work"}
    assert len(agent.lines("reply")) == 4


def test_housekeeping_follows_every_tenth_message_and_never_overlaps_a_run(agent, workspace):
    old = workspace.log(91, "- old")
    agent.start()
    for number in range(9):
        agent.ask("status", id=str(number))
    assert old.exists()
    agent.ask("the tenth")
    assert agent.wait_for(lambda: agent.texts("notice"))[0].startswith(f"{COUNTS}\n\n🫀 ")

    old = workspace.log(92, "- older")
    agent.model.script = held_until(gate := threading.Event())
    agent.send("work")
    agent.wait_for(lambda: agent.status()["current"])
    assert agent.json("memory tidy")["deferred"]
    assert old.exists()
    gate.set()
    agent.wait_for(lambda: len(agent.texts("notice")) == 2)
    workspace.log(93, "- oldest")
    assert [agent.ctl("memory tidy").stdout for _ in range(2)] == [f"{COUNTS}\n", "Nothing to tidy.\n"]
    assert len(agent.texts("notice")) == 3


def test_the_agent_may_use_its_own_memory_and_no_other(agent, workspace):
    agent.sandbox.ctl("init", "coder2", "--persona")
    commands = ('add coder "herons like fish"', "search coder heron", 'add coder2 "planted"')
    agent.model.script = steps(
        *(Call("Bash", {"command": f"heartbeatctl memory {each}"}) for each in commands), Say("ok")
    )
    agent.start(claude={"permission_mode": "dontAsk"}).ask("learn")
    assert f"MEMORY.md:1\n  {workspace.today}: herons like fish" in agent.model.turns[-1].text
    assert "planted" not in (agent.sandbox.workspace("coder2") / "MEMORY.md").read_text()


def test_the_commands_that_the_brief_teaches_are_allowed_and_keep_their_text(agent, workspace, quick):
    def taught(verb, text=""):
        form = re.search(rf"`(?:heartbeatctl )?{verb} [^`]*`", brief(agent))[0].strip("`")
        return re.sub("TEXT|WORDS|TITLE", lambda _: text.replace("'", r"'\''"), form)

    texts = ["Rent is $1,200", "Run `id`, $(id) or ${HOME}!!", """It's "due" in {"a": 'b'}; a\\b | c > d"""]
    if quick:  # Each text costs three commands.
        texts = [" ".join(texts)]
    lines = 'Don\'t pay $5!\n# of `rooms`: "3"'
    agent.start().ask("hello")
    commands = [taught(verb, text) for verb in ("memory add", "task add", "memory search") for text in texts]
    commands += [taught("memory add", "Pay $3") + " --pin --log", taught("task list")]
    commands += [form.replace("TEXT", lines) for form in re.findall(r"(?m)^heartbeatctl .*\nTEXT\nEOF", brief(agent))]
    agent.model.script = steps(*(Call("Bash", {"command": each}) for each in commands), Say("ok"))
    agent.ask("learn")
    assert agent.record("learn")["runs"][-1]["denied"] == []
    entries = [*texts, lines.replace("\n", "\n  ")]
    assert workspace.read("MEMORY.md") == "".join(f"- {workspace.today}: {text}\n" for text in entries)
    assert workspace.read(f"memory/daily-{workspace.today}.md") == "- Pay $3 📌\n"
    assert [task["title"] for task in agent.json("task list")] == texts


def test_the_cycle_tidies_only_between_runs_and_announces_it(home, workspace):
    async def cycle():
        paths = AgentPaths("coder")
        services = Services.open(paths, lambda: load_settings(paths), None)
        events = asyncio.Queue()
        services.events.subscribe(Announced, events.put_nowait)
        persona = PersonaPlugin(services, HandoverPlugin(services))
        loop = asyncio.create_task(persona.run())
        async with services.workspace_lock:
            await persona.housekeeper.maintain()
            await asyncio.sleep(0)
            assert old.exists()
        assert await events.get() == Announced("memory:synced", {"pruned": 0, "archived": 1})
        await persona.housekeeper.maintain()
        assert await events.get() == Announced("memory:synced", {"pruned": 0, "archived": 0})
        assert len(services.queue.ledger.unsent) == 1
        loop.cancel()

    old = workspace.log(91, "- old")
    asyncio.run(cycle())


@pytest.mark.variation
def test_a_newer_question_closes_the_open_suggestion(agent, workspace):
    workspace.write("USER.md", "Advisor mode: on\n")
    replies = {"one": SUGGESTION, "two": "See https://x.example/?a=1 and `a?`.", "three": "It fails. Shall I revert?"}
    agent.model.script = lambda request: Say(replies.get(request.message, "Done."))
    agent.start()
    for message in replies:
        agent.ask(message)
    assert "rotate the logs" in brief(agent)
    agent.ask("yes")
    assert "Your open suggestion" not in brief(agent)
    assert re.findall(r"## Suggestion (\w+)", workspace.read(f"memory/daily-{workspace.today}.md")) == ["ignored"]


@pytest.mark.variation
def test_a_slack_channel_is_one_chat_day_whatever_the_thread(agent, workspace):
    workspace.write("USER.md", "Advisor mode: on\n")
    workspace.log(1, "- [ ] renew the certificate\n")
    agent.model.script = steps(Say(f"Done.\n\n{SUGGESTION}"))
    assert RESUMING in agent.start().ask("one", channel="slack", channelId="C1/1.1")["content"]
    assert agent.ask("yes", channel="slack", channelId="C1/2.2")["content"] == "Done."
    assert "Your open suggestion" in brief(agent)
    assert RESUMING in agent.ask("two", channel="slack", channelId="C2/3.3")["content"]


@pytest.mark.variation
def test_what_a_brief_leaves_unindexed_is_taken_in_afterwards(agent, workspace):
    def entries():
        with closing(sqlite3.connect(agent.sandbox.home / ".cache/heartbeat/coder/recall.sqlite")) as db:
            return db.execute("SELECT count(*) FROM entries").fetchone()[0]

    agent.start().ask("one")
    workspace.log(20, "".join(f"- fact {number}\n" for number in range(5000)))
    agent.ask("two")
    agent.wait_for(lambda: entries() == 5000)


def test_what_was_recalled_counts_although_the_outbox_was_locked(fake, workspace, monkeypatch):
    async def at_once(worker, job):  # The fake clock does not wait for a thread.
        return job()

    monkeypatch.setattr(Worker, "do", at_once)
    workspace.log(200, "- The database listens on port 5433")
    fake.start().wait(5)
    with (fake.state / "outbox.jsonl").open("a") as outbox:
        fcntl.flock(outbox, fcntl.LOCK_EX)
        fake.send("Which port has the database?")
        fake.until("blocked")
    fake.closed(1)
    assert list(json.loads((fake.state / "persona.json").read_text())["uses"].values()) == [1]
