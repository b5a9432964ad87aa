"""Where no sandbox can be made, nothing runs, and the remedy is told."""

import json
import shutil
import tomllib

import pytest

from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import load_settings
from heartbeatd.setup import workspace
from heartbeatd.setup.doctor.sandbox import of_hidden_repository, of_unused_settings
from heartbeatd.testing.sandbox import write_toml

pytestmark = pytest.mark.needs("bwrap")
ON = {"enabled": True}


def findings(agent, **options):
    return agent.ctl("doctor", check=False, **options).stdout


@pytest.mark.light
def test_without_bubblewrap_or_its_namespaces_it_is_blocked_until_that_is_mended(agent, model, tmp_path):
    (programs := tmp_path / "bin").mkdir()
    for name in ("sh", "cat", "rm", "mkfifo", "mv", "stat", "head", "git"):
        (programs / name).symlink_to(shutil.which(name))
    agent.sandbox.env["PATH"] = str(programs)
    agent.start(sandbox=ON | {"read": [str(programs)]}).send("hello")
    assert "apt install bubblewrap" in agent.until("blocked")["remedy"]
    assert "apt install bubblewrap" in findings(agent)

    # The real bubblewrap, where the kernel allows it no more namespaces.
    forbid = 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$0" "$@"'
    real, unshare = shutil.which("bwrap"), shutil.which("unshare")
    (programs / "bwrap").write_text(f"#!/bin/sh\nexec {unshare} --map-root-user sh -c '{forbid}' {real} \"$@\"\n")
    (programs / "bwrap").chmod(0o755)
    agent.ctl("resume")
    agent.wait_for(lambda: "AppArmor" in (agent.status()["remedy"] or ""))
    assert not model.requests

    (programs / "bwrap").unlink()
    (programs / "bwrap").symlink_to(real)
    agent.ctl("resume")
    assert agent.closing("hello")["content"] == "echo: hello"


def test_with_no_key_it_says_that_the_user_s_login_is_hidden(fake):
    fake.start(sandbox=ON).send("hello")
    assert "claude setup-token" in fake.until("blocked").remedy
    assert not fake.sessions


def test_init_allows_what_is_now_safe_and_doctor_and_the_verb_go_inside(agent):
    told = agent.ctl("init", "--sandbox", "--preset", "coder").stdout
    assert "will want the host of your git remote" in told
    written = tomllib.loads((agent.sandbox.config / "agents/coder.toml").read_text())
    assert written["sandbox"] == ON
    assert written["claude"]["allow"] == ["Bash", "Read", "Edit", "Write", "WebFetch"]
    assert "bubblewrap runs Claude Code" in findings(agent)
    assert str(agent.workspace) in agent.ctl("sandbox").stdout
    stash = "git commit -qm first --allow-empty && touch new && git stash -qu"  # Beside the mount on `.claude`.
    inside = agent.ctl("sandbox", "--", "sh", "-c", f"git init -q && {stash} && echo $HOME; exit 3", check=False)
    assert (inside.returncode, inside.stdout) == (3, f"{agent.state}/home\n")


@pytest.mark.parametrize("spoilt", ['{"projects": {FOLDER: 3}}', "{"])
def test_a_state_file_that_the_agent_has_spoilt_does_not_stop_init(home, monkeypatch, spoilt):
    monkeypatch.setattr("heartbeatd.claude.home._WRITE_LANDS_WITHIN", 0)
    workspace.initialise(paths := AgentPaths("coder"), has_sandbox=True)
    folder = str(paths.default_workspace)
    paths.private_home.mkdir(exist_ok=True)
    (paths.private_home / ".claude.json").write_text(spoilt.replace("FOLDER", json.dumps(folder)))
    marked = json.loads(workspace.trust(paths, load_settings(paths)).read_text())
    assert marked["projects"][folder]["hasTrustDialogAccepted"]


def test_it_says_when_the_workspace_s_repository_is_out_of_sight(home):
    def advice(folder, **sandbox):
        write_toml(paths.settings, {"workspace": folder, "sandbox": ON | sandbox})
        return "".join(finding.text for finding in of_hidden_repository(paths, load_settings(paths)))

    paths = AgentPaths("coder")
    for folder in (".git", "app/.git", "app/docs", "notes"):
        (home / folder).mkdir(parents=True)
    assert advice("~/app/docs").endswith(f"hides the repository at {home}/app")
    assert not advice("~/app/docs", write=["~/app"]) and not advice("~/app") and not advice("~/notes")


@pytest.mark.parametrize(("table", "warnings"), [({"hosts": ["example.org"]}, 1), ({"enabled": False, "read": []}, 0)])
def test_doctor_warns_of_bounds_that_were_never_turned_on(home, table, warnings):
    write_toml((paths := AgentPaths("coder")).settings, {"sandbox": table})
    assert len(list(of_unused_settings(paths))) == warnings
