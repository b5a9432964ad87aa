"""Rare endings get their true cause, and every token is counted."""

import threading

import pytest

from heartbeatd.testing import Call, echo, find_claude, steps
from support.agent import held_until
from support.hooks import report

pytestmark = pytest.mark.light


@pytest.fixture
def held(model):
    """The model answers no agent's turn until the test is over."""
    model.script = held_until(gate := threading.Event())
    yield
    gate.set()


@pytest.mark.variation
def test_an_unreadable_payload_is_its_own_cause_and_costs_an_attempt(agent, model, held):
    agent.start(limits={"attempts": 2}).send("hi")
    for attempt in (1, 2):
        agent.wait_for(lambda attempt=attempt: len(model.turns) == attempt)
        report(agent, agent.sessions()[0], "Stop", last_assistant_message="done", background_tasks={"a": 1})
    line = agent.closing("hi")
    assert line["reason"] == "gave_up" and "background_tasks" in line["content"] and "disk" not in agent.log
    assert [run["result"] for run in agent.record("hi")["runs"]] == ["unreadable"] * 2


@pytest.mark.parametrize(
    ("error", "cause", "remedy"),
    [
        ("account_on_hold", "account", "Sign in to the account"),
        ("verification_required", "account", "Sign in to the account"),
        ("cloud_credential_error", "cloud_login", "AWS"),
    ],
)
@pytest.mark.sampled
def test_trouble_with_the_account_is_not_blamed_on_the_network(agent, model, held, error, cause, remedy):
    agent.start(limits={"retry_delay": "10m"}).send("hi")
    agent.wait_for(lambda: model.turns)
    report(agent, agent.sessions()[0], "StopFailure", error=error, last_assistant_message="API Error")
    status = agent.until("blocked")
    assert status["cause"] == cause and remedy in status["remedy"] and "network" not in status["remedy"]


def test_a_slow_exit_is_waited_for_after_the_reply_has_left(agent):
    may_exit, exited = agent.sandbox.root / "may-exit", agent.sandbox.root / "exited"
    (wrapper := agent.sandbox.root / "slow-claude").write_text(
        f'#!/bin/sh\ncase "$*" in *--session-id*) ;; *) exec {find_claude()} "$@" ;; esac\n'
        f"trap 'until test -e {may_exit}; do sleep 0.05; done; sleep 3; touch {exited}; exit' TERM HUP\n"
        f'exec 3<&0; {find_claude()} "$@" <&3 & wait\n'
    )
    wrapper.chmod(0o755)
    agent.start(claude={"command": str(wrapper), "mode": "interactive"})
    assert agent.ask("hi")["content"] == "echo: hi"
    may_exit.touch()
    agent.wait_for(exited.exists)


@pytest.mark.variation
def test_the_tokens_of_a_run_whose_daemon_was_killed_are_counted(agent, model):
    model.script = steps(Call("Bash", {"command": "touch began; sleep 600"}, input_tokens=7000))
    agent.start(claude={"allow": ["Bash"]}).send("work")
    agent.wait_for((agent.workspace / "began").exists)
    agent.wait_for(lambda: any("7000" in path.read_text() for path in agent.sandbox.home.glob(".claude/*/*/*.jsonl")))
    agent.kill()
    model.script = echo
    agent.start().closing("work")
    assert [run["usage"]["input"] for run in agent.record("work")["runs"]] == [7000, 100]
    assert agent.status()["today"]["input"] == 7100
