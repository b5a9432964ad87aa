"""The commands that behave differently in a terminal."""

import re
import signal
import threading

import pytest

from heartbeatd.testing import Say, steps
from support.agent import held_until
from support.terminal import Terminal

COLOUR = re.compile(rb"\x1b\[[\d;]*3\dm")
DETACH = b"\x1d"


@pytest.mark.variation
def test_attach_shows_the_run_and_passes_no_keys(sandbox, agent, model):
    gate = threading.Event()
    model.script = held_until(gate)
    agent.start().send("hi")
    agent.wait_for(lambda: model.turns)
    with Terminal(sandbox, "attach", "coder") as terminal:
        terminal.expect("My request for this session")
        terminal.press(b"\x1b")  # It would interrupt the turn.
        terminal.press(b"typed\r" + DETACH)
        assert terminal.finish() == 0 and terminal.echoes
    gate.set()
    assert agent.closing("hi")["content"] == "echo: hi"
    assert len(model.requests) == 1


def test_a_person_answers_a_dialog_through_attach(sandbox, agent):
    agent.configure(limits={"retry_delay": "1m"})
    (sandbox.home / ".claude.json").write_text('{"hasCompletedOnboarding":true}')
    agent.start().send("hi")
    agent.until("blocked")
    with Terminal(sandbox, "attach", "coder", "--write") as terminal:
        terminal.expect("Yes, I trust this folder")
        if not re.search("❯.*Yes", terminal.screen()):
            terminal.press(b"\x1b[B")
            agent.wait_for(lambda: re.search("❯.*Yes", terminal.screen()))
        terminal.press(b"\r")
        assert agent.closing("hi")["content"] == "echo: hi"
        terminal.press(DETACH)
        assert terminal.finish() == 0


@pytest.mark.variation
def test_a_frozen_or_vanished_viewer_holds_up_no_run(sandbox, agent, model):
    model.script = steps(Say("a long reply\n\n" * 3000))
    agent.start()
    with Terminal(sandbox, "attach", "coder") as frozen, Terminal(sandbox, "attach", "coder") as vanished:
        for terminal, number in ((frozen, signal.SIGSTOP), (vanished, signal.SIGKILL)):
            agent.wait_for(lambda terminal=terminal: b"\x1b[2J" in terminal.read())
            terminal.process.send_signal(number)
        agent.append("one\ntwo\nthree\n")
        assert [line["kind"] for line in agent.closed(3)] == ["reply"] * 3


@pytest.mark.light
def test_watch_is_live_and_fits_80_columns(sandbox, agent, model):
    gate = threading.Event()
    model.script = held_until(gate)
    agent.start()
    with Terminal(sandbox, "status", "--watch") as terminal:
        terminal.expect("idle")
        agent.send("review the \x1b[2J pull request " + "and more " * 30, id="m1")
        terminal.expect("review the")
        header, row = terminal.screen().split("\n")
        assert header.split()[:2] == ["AGENT", "STATE"] and row.split()[:2] == ["coder", "busy"]
        gate.set()
        agent.wait_for(lambda: "idle" in terminal.screen())
        terminal.press(b"\x03")
        assert terminal.finish() == 130 and b"Traceback" not in terminal.output


@pytest.mark.light
def test_colour_needs_a_terminal_and_obeys_no_color(sandbox, agent):
    agent.start()
    for env, coloured in (({}, True), ({"NO_COLOR": "1"}, False)):
        with Terminal(sandbox, "status", env=env) as terminal:
            terminal.finish()
            assert bool(COLOUR.search(terminal.output)) == coloured
    assert "\x1b" not in sandbox.ctl("status").stdout


@pytest.mark.light
def test_send_shows_progress_and_then_a_harmless_reply(sandbox, agent, model):
    gate = threading.Event()
    model.script = held_until(gate, Say("safe\x1b]0;title\x07"))
    agent.configure()
    with Terminal(sandbox, "send", "coder", "--wait", "hi") as terminal:
        terminal.expect("coder is stopped")
        agent.start()
        terminal.expect("working")
        gate.set()
        assert terminal.finish() == 0
        assert b"\x1b]0;" not in terminal.output
        assert terminal.screen().endswith(r"safe\x1b]0;title\x07")
