import json
import tomllib

from heartbeatd.workspace import PRESETS


def test_init_writes_choices_marks_trust_and_overwrites_nothing(sandbox, agent):
    state_file, folder = sandbox.home / ".claude.json", sandbox.home / 'my "app"'
    state_file.write_text('{"theme": "dark", "projects": {"/elsewhere": {"kept": true}}}')
    said = agent.ctl("init", "--workspace", folder, "--model", "opus", "--preset", "research", "--allow", "Bash(ls *)")
    assert "trusted" in said.stdout
    settings = (sandbox.config / "agents/coder.toml").read_text()
    claude = {"model": "opus", "allow": ["WebSearch", "WebFetch", "Bash(ls *)"]}
    assert tomllib.loads(settings) == {"workspace": str(folder), "claude": claude, "limits": {}, "heartbeat": {}}
    projects = {"/elsewhere": {"kept": True}, str(folder): {"hasTrustDialogAccepted": True}}
    assert json.loads(state_file.read_text()) == {"theme": "dark", "projects": projects}

    agent.append("waiting\n")
    assert "not applied" in agent.ctl("init", "--model", "haiku").stderr
    assert (sandbox.config / "agents/coder.toml").read_text() == settings
    assert (agent.state / "inbox.jsonl").read_text() == "waiting\n"


def test_a_corrupt_claude_state_file_is_left_alone(sandbox, agent):
    (state_file := sandbox.home / ".claude.json").write_text('{"half')
    done = agent.ctl("init", check=False)
    assert done.returncode == 1 and str(state_file) in done.stderr
    assert state_file.read_text() == '{"half'


def test_claude_code_accepts_every_preset(sandbox, agent):

    agent.start(claude={"allow": [rule for rules in PRESETS.values() for rule in rules]})
    assert agent.ask("hi")["content"] == "echo: hi"
