"""The facts about Claude Code that heartbeatd relies on, one each, so that a new version which breaks one says which.

They start the binary with hooks of their own, and use none of the daemon.
"""

import json
import os

import pytest

from heartbeatd.claude.home import ClaudeHome
from heartbeatd.claude.terminal import screen_text
from heartbeatd.testing import Call, Fail, Say, steps
from support.bare import Bare

EVENTS = ("SessionStart", "UserPromptSubmit", "PreToolUse", "PermissionRequest", "PostToolUse", "Stop", "StopFailure")
SCRIPT = Call("Bash", {"command": 'python3 -c \'open("made", "w")\''})


class Observed(Bare):
    def start(self, prompt="hello", **then):
        """Each hook logs its input, and then runs its entry of `then`."""
        log = f"(cat; echo) >> {self.root}/events"
        return self.launch(prompt, {event: f"{log}; {then.get(event, 'true')}" for event in EVENTS})

    def events(self, name):
        path = self.root / "events"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [event for line in lines if line and (event := json.loads(line))["hook_event_name"] == name]

    def event(self, name):
        return self.wait_for(lambda: self.events(name))[0]

    def transcript(self):
        """It is complete only once the process has gone."""
        self.end()
        with open(self.event("SessionStart")["transcript_path"]) as file:
            return [json.loads(line) for line in file]


@pytest.fixture
def claude(sandbox):
    yield (bare := Observed(sandbox))
    bare.process.kill()
    bare.process.wait()


def test_a_held_session_start_sends_nothing_and_a_file_written_meanwhile_is_attached_as_user_text(claude, model):
    brief, secret = claude.work / "brief.md", claude.work / "secret"
    claude.start(f'Read @"{brief}"', SessionStart=f"until test -e {brief}; do sleep 0.02; done")
    assert claude.event("SessionStart")["source"] == "startup" and model.requests == []
    secret.write_text("never attached")
    brief.write_text(f"written late @{secret}")
    claude.event("Stop")
    (request,) = model.requests  # With a name, there is none for a title.
    assert "written late" in json.dumps([each for each in request.body["messages"] if each["role"] == "user"])
    assert "never attached" not in request.text
    attachments = [line["attachment"] for line in claude.transcript() if line["type"] == "attachment"]
    assert ("file", str(brief)) in [(each["type"], each.get("filename")) for each in attachments]


def test_an_attachment_of_32_kib_and_1900_lines_arrives_whole(claude, model):
    (claude.work / "brief.md").write_text("sixteen letters.\n" * 1899 + "the very end")
    claude.start('Read @"brief.md"').event("Stop")
    assert "the very end" in model.turns[0].text


def test_exit_2_from_a_prompt_hook_stops_the_prompt(claude, model):
    claude.start(UserPromptSubmit="echo not-today >&2; exit 2")
    claude.wait_for(lambda: "not-today" in screen_text(claude.output))
    assert model.requests == []


def test_stop_carries_the_reply_and_then_the_session_shows_as_idle(claude, model):
    model.script = steps(Say("the reply", input_tokens=123))
    stop = claude.start().event("Stop")
    assert (stop["session_id"], stop["last_assistant_message"]) == (claude.id, "the reply")
    status = claude.home / f".claude/sessions/{claude.process.pid}.json"
    claude.wait_for(lambda: '"status":"idle"' in status.read_text().replace(" ", ""))
    lines = claude.transcript()
    assert [line["message"]["usage"]["input_tokens"] for line in lines if line["type"] == "assistant"] == [123]
    assert "turn_duration" in [line.get("subtype") for line in lines]
    assert [line["totalCostUSD"] for line in lines if line["type"] == "cost-state"][-1] > 0


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("failure", "error"),
    [
        (Fail(401, "authentication_error"), "authentication_failed"),
        (Fail(400, "invalid_request_error", "Your credit balance is too low"), "billing_error"),
        (Fail(429, "rate_limit_error"), "rate_limit"),
        (Fail(529, "overloaded_error"), "server_error"),
        (Fail(404, "not_found_error"), "model_not_found"),
        (Say("", stop_reason="refusal"), "invalid_request"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_api_error_fires_stop_failure_with_its_kind(claude, model, failure, error):
    model.script = lambda request: failure
    assert claude.start().event("StopFailure")["error"] == error
    assert claude.events("Stop") == [] and claude.process.poll() is None


@pytest.mark.parametrize("behavior", ["allow", "deny"])
def test_a_hook_decides_a_permission_request(claude, model, behavior):
    model.script = steps(SCRIPT, Say("done"))
    output = {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": behavior}}}
    claude.start(PermissionRequest=f"echo '{json.dumps(output)}'").event("Stop")
    assert claude.event("PermissionRequest")["tool_input"] == SCRIPT.input
    assert (claude.work / "made").exists() == (behavior == "allow")


def test_context_added_after_a_tool_call_reaches_the_model(claude, model):
    model.script = steps(Call("Bash", {"command": "ls"}), Say("done"))
    output = {"hookSpecificOutput": {"hookEventName": "PostToolUse", "additionalContext": "some advice"}}
    claude.start(PostToolUse=f"echo '{json.dumps(output)}'").event("Stop")
    assert "some advice" in model.turns[1].text
    assert claude.event("PreToolUse")["tool_use_id"] == claude.event("PostToolUse")["tool_use_id"]


def test_no_hook_fires_at_the_trust_dialog(claude):
    (claude.home / ".claude.json").write_text('{"hasCompletedOnboarding": true}')
    claude.start().wait_for(lambda: "trust this folder" in screen_text(claude.output))
    assert claude.events("SessionStart") == []


def test_the_state_file_has_a_lock_folder_which_is_taken_over_when_stale(claude):
    (lock := claude.home / ".claude.json.lock").mkdir()
    os.utime(lock, (0, 0))
    claude.start().wait_for(lambda: not lock.exists())


def test_a_session_writes_the_state_file_though_its_lock_is_held(claude):
    (lock := claude.home / ".claude.json.lock").mkdir()
    before = ClaudeHome(claude.env).state()

    def changed_while_held():
        os.utime(lock)
        return ClaudeHome(claude.env).state() != before

    claude.start().wait_for(changed_while_held)
