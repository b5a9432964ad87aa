import json
import subprocess
import tomllib

import pytest

from heartbeatd.setup.workspace import PRESETS
from heartbeatd.testing import Call, Say, steps


def test_init_writes_choices_marks_trust_and_overwrites_nothing(sandbox, agent):
    state_file, folder = sandbox.home / ".claude.json", sandbox.home / 'my "app"'
    state_file.write_text('{"theme": "dark", "projects": {"/elsewhere": {"kept": true}}}')
    said = agent.ctl("init", "--workspace", folder, "--model", "opus", "--preset", "research", "--allow", "Bash(ls *)")
    assert "trusted" in said.stdout
    settings = (sandbox.config / "agents/coder.toml").read_text()
    tools = ["Bash", "Read", "Edit", "Write", "Agent", "WebFetch", "WebSearch"]
    claude = {"model": "opus", "tools": tools, "allow": ["WebSearch", "WebFetch", "Bash(ls *)"]}
    rest = {
        "threads": {"context": "resume", "busy": "steer"},
        "tools": {"enabled": True},
        "limits": {},
        "heartbeat": {},
    }
    assert tomllib.loads(settings) == {"workspace": str(folder), "claude": claude, **rest}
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


@pytest.mark.light
@pytest.mark.variation
def test_the_coder_preset_allows_local_git_work_and_no_more(sandbox, agent, quick):
    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=agent.workspace, env=sandbox.env, text=True)

    ordinary = (
        *("init -b main", "add .", "commit -m one", "checkout -b topic", "mv a b", "stash", "stash pop", "stash -u"),
        *("stash apply", "stash drop", "commit -m two", "reset --soft HEAD~1", "reset HEAD b", "reset", "restore a"),
        *("add b", "commit -m three", "checkout main", "merge topic", "rebase topic", "revert --no-edit HEAD"),
        *("cherry-pick topic", "tag v1", "rm b"),
    )
    left_out = (
        *("push", "pull", "fetch", "remote add origin .", "config core.pager cat", "-c core.pager=cat commit"),
        *("clean -fd", "reset --hard", "reset HEAD~1 --hard", "stash clear"),
    )
    if quick:  # Claude Code judges each command of a chain.
        ordinary = (" && git ".join(ordinary),)
    agent.ctl("init", "--preset", "coder")
    (sandbox.home / ".gitconfig").write_text("[user]\nname = coder\nemail = coder@example.com\n")
    (agent.workspace / "a").write_text("a\n")
    agent.model.script = steps(*(Call("Bash", {"command": f"git {each}"}) for each in ordinary + left_out), Say("ok"))
    agent.start().ask("work")
    assert agent.record("work")["runs"][-1]["denied"][0] == "Bash: git push"
    assert agent.model.turns[-1].text.count("Permission denied.") == len(left_out)
    assert git("log", "--format=%s", "v1").splitlines() == ["three", 'Revert "three"', "three", "one"]
    assert git("status", "--short") == "D  b\n"
