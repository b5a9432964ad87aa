"""Resuming and steering with the real Claude Code."""

import json
from pathlib import Path

import pytest

from heartbeatd.testing import Call, Say, echo, steps

BASH = {"allow": ["Bash"]}
THREADS = {"context": "resume", "busy": "steer"}


def transcripts(agent):
    return list(agent.sandbox.home.glob(".claude/projects/*/*.jsonl"))


def users_words(request):
    return json.dumps([message for message in request.body["messages"] if message["role"] == "user"])


@pytest.mark.first_case
@pytest.mark.light
def test_a_tool_result_outlives_a_kill_and_stays_in_its_thread(either, model):
    first = steps(Call("Bash", {"command": "echo $((6 * 7))-result"}), Say("done", input_tokens=5000))
    model.script = lambda request: first(request) if request.message == "one" else echo(request)
    either.start(claude=BASH, threads=THREADS, retention={"transcripts_size": "1KB"}).ask("one", thread="a")
    either.record("one")
    either.kill()
    assert either.start().ask("two", thread="a")["content"] == "echo: two"
    assert "42-result" in model.turns[-1].text
    either.ask("three", thread="a")
    assert "42-result" in model.turns[-1].text and "echo: two" in model.turns[-1].text
    either.ask("other", thread="b")
    assert "42-result" not in model.turns[-1].text
    assert [either.record(id)["usage"]["input"] for id in ("one", "two", "three")] == [5100, 100, 100]
    assert either.record("three")["usage"]["cost"] == pytest.approx(either.record("other")["usage"]["cost"])
    assert either.status()["today"]["input"] == 5400 and len(transcripts(either)) == 2 and not either.lines("notice")


def test_a_steering_message_is_in_the_very_next_request_beside_two_tool_results(either, model):
    """The last tool itself sends the message, which is as late as one can come."""
    line = json.dumps({"id": "wait", "thread": "t", "content": "Wait, do not commit"})
    slow = Call("Bash", {"command": f"cat line >> {either.state}/inbox.jsonl; echo second-$((1 + 1))"})
    work = Call("Bash", {"command": "echo first-$((0 + 1))"}, beside=(slow,))
    model.script = lambda request: work if request.message == "work" else Say("not committed")
    either.configure(claude=BASH, threads=THREADS, limits={"attempts": 1})
    (either.workspace / "line").write_text(line + "\n")
    done = either.start().ctl("send", "--thread", "t", "--id", "work", "--wait", "work")
    assert done.stdout == "not committed\n"
    _, after = model.turns
    assert all(text in users_words(after) for text in ("first-1", "second-2", "Wait, do not commit"))
    merged, reply = either.closed(2)
    assert (merged["reply_to"], merged["content"], merged["merged_into"]) == ("work", "", "wait")
    assert reply["content"] == "not committed" and either.record("wait")["usage"]["input"] == 200


@pytest.mark.light
@pytest.mark.variation
def test_a_run_that_is_cancelled_in_mid_tool_is_known_to_the_next(agent, model):
    model.script = steps(Call("Bash", {"command": "touch began; sleep 600"}))
    agent.start(claude=BASH, threads=THREADS).send("one", thread="t")
    agent.wait_for((agent.workspace / "began").exists)
    agent.ctl("cancel", "one")
    model.script = echo
    assert agent.ask("two", thread="t")["content"] == "echo: two"
    assert "touch began" in json.dumps(model.turns[-1].body["messages"])


@pytest.mark.light
def test_a_transcript_that_claude_code_cannot_read_falls_back_to_the_recap(agent, model):
    agent.start(threads=THREADS).ask("one", thread="t")
    transcript = Path(agent.record("one")["runs"][0]["transcript"])
    agent.stop()
    transcript.write_text("garbage\n")
    assert agent.start().ask("two", thread="t")["content"] == "echo: two"
    (notice,) = agent.texts("notice")
    assert "starts afresh" in notice and "You: echo: one" in model.turns[-1].text


@pytest.mark.variation
def test_a_subagent_is_not_cut_short_by_steering(agent, model):
    def script(request):
        if request.message == "wait":
            return Say("steered")
        if request.message == "work":
            return Call("Agent", {"description": "Look", "prompt": "Look around", "subagent_type": "general-purpose"})
        if not request.step:
            agent.send("wait", thread="t")
        return Say("the subagent finished") if request.step else Call("Bash", {"command": "ls"})

    model.script = script
    agent.start(claude=BASH, threads=THREADS).send("work", thread="t")
    assert agent.closing("wait")["content"] == "steered" and "the subagent finished" in model.turns[-1].text


@pytest.mark.light
@pytest.mark.variation
def test_a_conversation_is_checkpointed_once_at_a_level_and_not_at_every_turn(agent, model):
    model.script = lambda request: Say("done", input_tokens=150_000)
    agent.start(threads=THREADS, claude={"env": {"CLAUDE_CODE_AUTO_COMPACT_WINDOW": "200000"}})
    agent.ask("one", thread="t"), agent.ask("two", thread="t")
    assert len(agent.lines("notice")) == 1 and agent.record("two")["runs"][0]["context"] == 75


@pytest.mark.light
@pytest.mark.variation
def test_persona_files_are_given_again_only_when_they_change(agent, model):
    agent.configure(threads=THREADS)
    (agent.workspace / "SOUL.md").write_text("You are dry.")
    (agent.workspace / "USER.md").write_text("Likes tea.")
    agent.start().ask("one", thread="t"), agent.ask("two", thread="t")
    (agent.workspace / "USER.md").write_text("Likes coffee.")
    agent.ask("three", thread="t")
    assert [model.turns[-1].text.count(text) for text in ("You are dry.", "Likes tea.", "Likes coffee.")] == [1, 1, 1]
