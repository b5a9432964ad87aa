"""Runs that go wrong through the message's own fault, and every way that a turn ends."""

import json
import signal
import subprocess
import threading

import psutil
import pytest

from heartbeatd.testing import Call, Fail, Say, echo, steps
from support.agent import held_until, names_in
from support.hooks import report

BASH = {"allow": ["Bash"]}


def project_hook(agent, event, command, **more):
    (folder := agent.workspace / ".claude").mkdir()
    hooks = {event: [{"hooks": [{"type": "command", "command": command, **more}]}]}
    (folder / "settings.json").write_text(json.dumps({"hooks": hooks}))


def only_for(text, answer):
    return lambda request: answer if request.message == text else echo(request)


@pytest.mark.parametrize("victim", ["session", "daemon"])
@pytest.mark.light
@pytest.mark.last_case
def test_a_killed_run_is_retried_and_told_so(either, model, victim):
    model.script = steps(Call("Bash", {"command": "touch began; sleep 600"}))
    either.start(claude=BASH).send("work")
    either.wait_for((either.workspace / "began").exists)
    model.script = echo
    if victim == "session":
        either.sessions()[0].kill()
    else:
        either.kill()
        either.start()
    assert either.closing("work")["content"] == "echo: work"
    assert "half done" in model.turns[-1].text and "half done" not in model.turns[0].text
    assert [run["result"] for run in either.record("work")["runs"]] == ["crash", "replied"]
    assert "sleep" not in names_in(either.sandbox.home)


@pytest.mark.variation
def test_a_session_that_must_be_killed_after_its_reply_is_not_run_again(agent, model):
    project_hook(agent.configure(), "SessionEnd", "trap '' TERM HUP; sleep 600", timeout=600)
    assert agent.start().ask("hi")["content"] == "echo: hi"
    assert len(model.turns) == 1
    assert "sleep" not in names_in(agent.sandbox.home)


@pytest.mark.light
@pytest.mark.first_case
def test_a_frozen_session_that_ignores_sigterm_is_ended_by_stall(either, model):
    def script(request):
        if request.has_tools:
            frozen.append(either.sessions()[0])
            frozen[0].send_signal(signal.SIGSTOP)
        return Say("never read")

    frozen = []
    model.script = script
    line = either.start(limits={"stall": "2s", "attempts": 1}).ask("hi")
    assert line["reason"] == "gave_up" and "stalled" in line["content"]
    assert not frozen[0].is_running()


@pytest.mark.light
@pytest.mark.last_case
@pytest.mark.variation
def test_endless_progress_is_ended_by_the_deadline(either, model):
    model.script = steps(Call("Bash", {"command": "sleep 0.2"}))
    line = either.start(claude=BASH, limits={"deadline": "2s", "attempts": 1}).ask("loop")
    assert line["reason"] == "gave_up" and "deadline" in line["content"]


@pytest.mark.light
@pytest.mark.first_case
@pytest.mark.variation
def test_a_tool_call_within_its_own_timeout_is_not_a_stall(either, model):
    model.script = steps(Call("Bash", {"command": "python3 -c 'import time; time.sleep(4)'"}), Say("built"))
    assert either.start(claude=BASH, limits={"stall": "2s", "attempts": 1}).ask("build")["content"] == "built"


@pytest.mark.light
@pytest.mark.last_case
def test_a_stubborn_grandchild_is_ended_and_its_namesake_is_not(either, model):
    stubborn = "env -i setsid nohup sh -c 'trap \"\" TERM; echo $$ > pid; exec sleep 601' >/dev/null 2>&1 &"
    model.script = steps(Call("Bash", {"command": f"{stubborn} until test -s pid; do sleep 0.05; done"}), Say("left"))
    namesake = subprocess.Popen(["sleep", "601"], env=either.sandbox.env)
    try:
        either.start(claude=BASH).ask("detach")
        assert not psutil.pid_exists(int((either.workspace / "pid").read_text()))
        assert namesake.poll() is None
    finally:
        namesake.kill()
        namesake.wait()


@pytest.mark.light
@pytest.mark.first_case
def test_a_project_stop_hook_gets_the_final_reply_sent_not_the_draft(either, model):
    model.script = steps(Say("draft"), Say("final", delay=0.5))
    either.configure(limits={"stall": "2s"})
    project_hook(either, "Stop", "test -e once && exit 0; touch once; sleep 3; echo 'Try harder' >&2; exit 2")
    assert either.start().ask("hi")["content"] == "final"
    assert either.texts() == ["final"]


@pytest.mark.light
@pytest.mark.first_case
@pytest.mark.variation
def test_a_session_that_dies_before_the_projects_stop_hook_has_spoken_is_retried(either, model):
    model.script = steps(Say("draft"))
    project_hook(either.configure(), "Stop", "test -e once && exit 0; touch once; sleep 600")
    either.start().send("hi")
    either.wait_for((either.workspace / "once").exists)
    model.script = steps(Say("final"))
    either.sessions()[0].kill()
    assert either.closing("hi")["content"] == "final"


@pytest.mark.variation
def test_a_slow_start_hook_of_the_project_is_no_stall(agent):
    project_hook(agent.configure(limits={"stall": "2s", "attempts": 1}), "SessionStart", "sleep 4")
    assert agent.start().ask("hi")["content"] == "echo: hi"
    assert agent.lines("notice") == []


@pytest.mark.light
def test_an_agent_that_answers_for_itself_is_not_confused_with_another_writer(agent, model):
    def script(request):
        with (agent.state / "outbox.jsonl").open("a") as outbox:
            outbox.write('{"action":"send","channelId":"1","content":"from cron"}\n')
        return Say("the answer") if request.step else Call("Bash", {"command": "ls"})

    model.script = script
    assert agent.start(reply="agent").ask("hi", channelId="1")["content"] == "the answer"


@pytest.mark.light
@pytest.mark.variation
def test_an_untidy_line_of_the_agents_own_counts_as_its_reply(agent, model):
    append = f"""printf '{{"action":"send","channelId":1,"content":"a\\tb"}}\\n' >> {agent.state}/outbox.jsonl"""
    model.script = steps(Call("Bash", {"command": append}), Say("sent"))
    assert agent.start(reply="agent", claude=BASH).ask("hi", channelId="1")["action"] == "done"
    assert b"a\tb" in (agent.state / "outbox.jsonl").read_bytes()


@pytest.mark.variation
def test_a_retry_is_told_what_the_agent_already_sent(agent, model):
    append = f"""echo '{{"action":"send","channelId":"1","content":"answered"}}' >> {agent.state}/outbox.jsonl"""
    first = steps(Call("Bash", {"command": append}), Fail(500))
    model.script = lambda request: Say("nothing more") if "already appended" in request.text else first(request)
    agent.start(reply="agent", claude=BASH | {"env": {"CLAUDE_CODE_MAX_RETRIES": "0"}})
    assert agent.ask("hi", channelId="1")["action"] == "done"
    assert [line["content"] for line in agent.lines() if line["action"] == "send"] == ["answered"]


@pytest.mark.first_case
def test_a_prompt_that_a_project_hook_refuses_is_refused(either, model):
    either.configure()
    project_hook(either, "UserPromptSubmit", "echo 'Not on Fridays' >&2; exit 2")
    line = either.start().ask("hi")
    assert line["reason"] == "refused" and "Not on Fridays" in line["content"]
    assert model.requests == []


def test_a_hook_event_from_another_session_is_ignored(agent, model):
    gate = threading.Event()
    model.script = held_until(gate)
    agent.start().send("hi")
    agent.wait_for(lambda: model.turns)
    report(agent, agent.sessions()[0], "Stop", session_id="another", last_assistant_message="stray")
    agent.sessions()[0].kill()  # Had the stray reply counted, it would now be taken as final.
    gate.set()
    assert agent.closing("hi")["content"] == "echo: hi"


@pytest.mark.variation
def test_background_work_is_awaited_where_it_is_switched_on(agent, model):
    def script(request):
        if "task-notification" in request.text.partition("started")[2]:
            return Say("all done")
        call = Call("Bash", {"command": "sleep 1; touch finished", "run_in_background": True})
        return Say("started") if request.step else call

    model.script = script
    agent.start(claude=BASH | {"env": {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "0"}})
    assert agent.ask("go")["content"] == "all done"
    assert (agent.workspace / "finished").exists()


@pytest.mark.light
@pytest.mark.first_case
@pytest.mark.variation
def test_a_subagents_error_does_not_end_the_turn(either, model):
    def script(request):
        if not request.message:
            return Fail(400, "invalid_request_error", "subagent trouble")
        task = {"description": "help", "prompt": "do a part", "subagent_type": "general-purpose"}
        return Say("carried on") if request.step else Call("Agent", task)

    model.script = script
    assert either.start().ask("delegate")["content"] == "carried on"
    assert any(not request.message for request in model.turns)


@pytest.mark.parametrize(
    ("answer", "reason", "runs"),
    [
        (Fail(500), "gave_up", 2),
        (Fail(400, "invalid_request_error", "unreadable"), "gave_up", 2),
        (Say("", stop_reason="refusal"), "refused", 1),
        (Say("cut", stop_reason="max_tokens"), "gave_up", 2),
    ],
    ids=["500", "400", "refusal", "output limit"],
)
@pytest.mark.last_case
@pytest.mark.light
@pytest.mark.variation
def test_a_message_that_always_draws_an_error_does_not_block_the_others(either, model, answer, reason, runs):
    model.script = only_for("bad", answer)
    either.start(claude={"env": {"CLAUDE_CODE_MAX_RETRIES": "0"}}, limits={"attempts": 2})
    either.send("bad"), either.send("good")
    assert either.closing("good")["content"] == "echo: good"
    assert either.closing("bad")["reason"] == reason
    assert len(either.record("bad")["runs"]) == runs
    assert either.lines("notice") == []


@pytest.mark.light
@pytest.mark.variation
def test_a_reply_that_quotes_a_limit_pauses_nothing(agent, model):
    text = "You've hit your limit · resets 3pm. API Error: 401 · Please run /login"
    model.script = steps(Say(text))
    assert agent.start().ask("quote")["content"] == text
    agent.until("idle")
    assert agent.lines("notice") == []
