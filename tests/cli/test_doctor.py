import json

import pytest


def problems(agent):
    done = agent.ctl("doctor", "--json", check=False)
    found = [finding for finding in json.loads(done.stdout) if finding["level"] == "problem"]
    assert done.returncode == bool(found)
    assert all(finding["fix"] for finding in found)
    return [finding["check"] for finding in found]


def test_a_sound_agent_has_no_problem_and_its_billing_is_named(agent, model):
    agent.start(claude={"env": {"ANTHROPIC_AUTH_TOKEN": "", "ANTHROPIC_API_KEY": "made-up-key"}})
    shown = agent.ctl("doctor").stdout
    assert "API billing" in shown and "version 2." in shown and "made-up" not in shown
    assert model.requests == []


@pytest.mark.parametrize(
    ("settings", "check"),
    [
        ({"claude": {"command": "no-such-claude"}}, "binary"),
        ({"claude": {"env": {"ANTHROPIC_AUTH_TOKEN": ""}}}, "sign-in"),
        ({"claude": {"env": {"TOKEN": "file:~/missing"}}}, "secret"),
        ({"claude": {"args": ["--bare"]}}, "hooks"),
        ({"workspace": "~"}, "trust"),
        ({"limits": {"stall": 5}}, "settings"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_fault_is_found_with_a_fix(agent, settings, check):
    assert problems(agent.configure().configure(**settings)) == [check]


def test_state_that_others_can_read_is_a_problem(agent):
    agent.configure().state.chmod(0o755)
    assert problems(agent) == ["file modes"]


def test_a_key_that_is_not_passed_on_is_mentioned(sandbox, agent):
    shown = agent.configure().ctl("doctor", env=sandbox.env | {"ANTHROPIC_API_KEY": "made-up-key"}).stdout
    assert "not passed to the agent" in shown
