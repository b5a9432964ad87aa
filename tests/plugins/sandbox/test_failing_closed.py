"""Where no sandbox can be made, nothing runs, and the remedy is told."""

import shutil
import tomllib

import pytest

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
    inside = agent.ctl("sandbox", "--", "sh", "-c", "echo $HOME; exit 3", check=False)
    assert (inside.returncode, inside.stdout) == (3, f"{agent.state}/home\n")
