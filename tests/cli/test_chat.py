"""`chat`, `watch` and the progress of `send`, as a person or a pipe meets them."""

import io
import json
import subprocess

import pytest
from rich.console import Console

from heartbeatd.base.paths import program
from heartbeatd.cli.chat.dialogue import Dialogue, Shown
from heartbeatd.cli.chat.rendering import show
from heartbeatd.client.agent import Client
from heartbeatd.client.conversation import Conversation
from heartbeatd.testing import Call, Say
from support.fake_session import asks_to_touch
from support.terminal import Terminal

THREADS = {"context": "resume", "busy": "steer"}
WAIT = "until [ -e go ]; do sleep 0.05; done; rm go"


def script(request):
    if request.step or request.message not in ("work", "ask"):
        return Say(f"**done** with {request.message}")
    return Call(
        "Bash", {"command": "sh wait.sh" if request.message == "work" else "python3 -c pass"}, text="Let me look."
    )


@pytest.mark.light
def test_a_chat_shows_steps_is_steered_asks_and_cancels(sandbox, agent, model):
    model.script = script
    agent.start(threads=THREADS, claude={"allow": ["Bash(sh *)"], "approvals": "5m"})
    (agent.workspace / "wait.sh").write_text(WAIT)
    with Terminal(sandbox, "chat", "coder") as terminal:
        terminal.expect(">")
        terminal.press(b"work\r")
        terminal.expect("• Bash sh wait.sh")
        terminal.press(b"turn left\r")
        agent.wait_for(lambda: "turn left" in (agent.state / "inbox.jsonl").read_text())
        (agent.workspace / "go").touch()
        terminal.expect("done with turn left")
        terminal.press(b"ask\r")
        terminal.expect("Allow it?")
        terminal.press(b"y\r")
        terminal.expect("done with ask")
        terminal.press(b"work\r")
        agent.wait_for(lambda: terminal.screen().count("• Bash sh wait.sh") == 2)
        terminal.press(b"never mind\r\x03")
        agent.wait_for(lambda: [line["reason"] for line in agent.lines("failure")] == ["cancelled"] * 2)
        terminal.expect("Cancelled")
        terminal.press(b"/status\r\x04")
        assert terminal.finish() == 0 and terminal.echoes
        assert terminal.screen().count("done with ask") == 1 and "Approved Bash" in terminal.screen()
    with Terminal(sandbox, "chat", "coder") as terminal:
        terminal.expect(">")
        terminal.press(b"\x1b[A")
        terminal.expect("/status")
    piped = agent.ctl("chat", input="one\n/new\n/nwe\ntwo\n", check=False)
    assert piped.stdout == "**done** with one\nThe next message starts a new conversation.\n**done** with two\n"
    assert piped.returncode == 1 and "Did you mean /new?" in piped.stderr


@pytest.mark.variation
def test_watch_outlives_the_daemon_and_send_shows_the_run_that_it_joins(sandbox, agent, model):
    model.script = script
    agent.configure(threads=THREADS, claude={"allow": ["Bash(sh *)"]})
    (agent.workspace / "wait.sh").write_text(WAIT)
    with Terminal(sandbox, "watch", "coder") as watch:
        watch.expect("coder is stopped")
        agent.start().send("work", thread="t")
        watch.expect("• Bash sh wait.sh")
        argv = [program("heartbeatctl"), "watch", "coder", "--json"]
        late = subprocess.Popen(argv, env=sandbox.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        try:
            assert json.loads(late.stdout.readline()).items() >= {"event": "started", "id": "work"}.items()
            late.stdout.close()
            assert late.stderr.read() == b"" and late.wait() == 0
        finally:
            late.kill()
        with Terminal(sandbox, "send", "coder", "--wait", "--thread", "t", "ask") as send:
            send.expect("waiting")
            (agent.workspace / "go").touch()
            assert send.finish() == 0
            assert "• Bash python3" in send.screen() and send.screen().count("with ask") == 1
        agent.stop()
        agent.start().send("again")
        watch.expect("again ended: reply")


def test_commands_are_never_sent_and_a_pipes_yes_allows_nothing(fake):
    fake.script = asks_to_touch
    fake.start(claude={"approvals": "5m", "models": ["opus"]})
    dialogue = Dialogue(Conversation(Client("coder"), "t"), is_typed=False)
    for line in ("/help", " /STATUS ", "/model", "/stop", "/approve", "/model opus"):
        assert [each.kind for each in dialogue.take(line)] == ["note"]
    for line in ("/model nope", "/tmp is full", "/"):
        assert [each.kind for each in dialogue.take(line)] == ["error"]
    assert not dialogue.conversation.open
    dialogue.take("/etc/hosts is wrong")
    fake.wait_for(lambda: fake.status().approvals)
    assert [each.kind for each in dialogue.news() if "touch made" in each.text] == ["question"]
    dialogue.take("yes")
    dialogue.take("//new")
    sent = [json.loads(line) for line in (fake.state / "inbox.jsonl").read_text().splitlines()]
    assert [each["content"] for each in sent] == ["/etc/hosts is wrong", "yes", "/new"] and sent[0]["model"] == "opus"


def test_a_chat_hears_of_its_own_thread_only(fake):
    fake.script = asks_to_touch
    dialogue = Dialogue(Conversation(Client(fake.start().paths.name), "t"), is_typed=True)
    fake.ask("theirs", thread="other")
    assert dialogue.news() == []
    fake.ask("from another terminal", thread="t")
    assert [each.kind for each in dialogue.news()] == ["notice", "reply"]


@pytest.mark.parametrize("kind", ["reply", "step", "question"])
def test_a_models_text_stays_text(kind):
    console = Console(file=io.StringIO(), force_terminal=True, width=200)
    show(console, Shown(kind, "[red]a[/oops] List<String> \x1b]0;t\x07 &#13;&#x202e; [x](http://example.org)"))
    shown = console.file.getvalue()
    assert "[red]a[/oops] List<String>" in shown and "example.org" in shown
    assert not any(each in shown for each in ("\x1b]", "\x07", "\r", "\u202e"))
