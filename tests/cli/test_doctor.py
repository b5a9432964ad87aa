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


@pytest.mark.parametrize(("name", "text"), [("agents/coder.env", "\ufeffA=hush"), ("gateway.env", "export A=hush")])
def test_a_line_that_systemd_ignores_is_named(sandbox, agent, name, text):
    agent.configure()
    (sandbox.config / "gateway.toml").touch()
    (path := sandbox.config / name).touch(0o600)
    path.write_text(text)
    done = agent.ctl("doctor", check=False)
    assert done.returncode == 1 and f"ignores line 1 of {path}" in done.stdout and "hush" not in done.stdout


def test_a_comment_that_becomes_part_of_a_value_is_a_warning(sandbox, agent):
    agent.configure()
    (path := sandbox.config / "agents/coder.env").touch(0o600)
    path.write_text('A=hush # mine\nB="hush # text"\nC=hush#text\nD="hush" # mine\nE= # none\n')
    found = [each for each in agent.json("doctor") if each["check"] == "variables"]
    assert [each["text"].partition(f" of {path}")[0][-6:] for each in found] == ["line 1", "line 4", "line 5"]
    assert "hush" not in str(found)


@pytest.mark.variation
def test_a_token_is_advised_only_where_agents_share_a_login(sandbox, agent):
    def is_advised(env_of_other):
        sandbox.configure("other", claude={"env": env_of_other})
        found = json.loads(agent.ctl("doctor", "--json", check=False).stdout)
        return any("other" in each["text"] and "claude setup-token" in each["fix"] for each in found)

    no_token = {"ANTHROPIC_AUTH_TOKEN": ""}
    agent.configure(claude={"env": no_token})
    assert is_advised(no_token)
    assert not is_advised(no_token | {"CLAUDE_CODE_OAUTH_TOKEN": "made-up-token"})
    assert not is_advised(no_token | {"CLAUDE_CONFIG_DIR": str(sandbox.home / "elsewhere")})


def test_claude_settings_that_cannot_be_read_are_a_problem(agent):
    (agent.configure().workspace / ".claude/settings.json").mkdir(parents=True)
    assert problems(agent) == ["Claude settings"]
