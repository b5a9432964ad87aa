"""Which paths a sandbox is made of, and which settings it refuses."""

import os
import subprocess

import pytest

from heartbeatd.base.errors import SettingsError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.claude.errors import CannotLaunch
from heartbeatd.config.agent import load_settings
from heartbeatd.plugins.sandbox.home import PrivateHome
from heartbeatd.plugins.sandbox.view import View
from heartbeatd.setup.workspace import initialise
from heartbeatd.system.bubblewrap import Walls
from heartbeatd.testing.sandbox import write_toml

pytestmark = pytest.mark.needs("bwrap")


@pytest.fixture
def paths(home):
    initialise(paths := AgentPaths("coder"))
    return paths


def walls_of(paths, cwd=None, top=None, **sandbox):
    write_toml(paths.settings, {**(top or {}), "sandbox": {"enabled": True, **sandbox}})
    settings = load_settings(paths)
    return Walls("bwrap", View(paths, settings, cwd or settings.workspace_of(paths)).mounts())


def succeeds(walls, script):
    done = subprocess.run(walls.around(["sh", "-c", script], "/"), capture_output=True, text=True)
    assert "bwrap:" not in done.stderr
    return done.returncode == 0


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"write": ["~"]}, "since that holds"),
        ({"write": ["/"]}, "since that holds"),
        ({"write": ["~/.config"]}, "since that holds"),
        ({"write": ["~/.local/state/heartbeat/coder/inbox.jsonl"]}, "no agent in a sandbox may reach"),
        ({"read": ["~/.config/heartbeat"]}, "no agent in a sandbox may reach"),
        ({"read": ["~/nowhere"]}, "read lists .*nowhere, which does not exist"),
        ({"top": {"workspace": "~"}}, "since that holds"),
        ({"top": {"io_dir": "~/.local/share/heartbeat/coder"}}, "that is its io_dir"),
    ],
)
def test_what_would_open_the_sandbox_is_refused(paths, settings, words):
    with pytest.raises(CannotLaunch, match=words):
        walls_of(paths, **settings)


def test_a_listed_path_that_the_agent_has_made_a_link_is_refused(paths, home):
    (home / "private").mkdir()
    (paths.default_workspace / "data").symlink_to(home / "private")
    (home / "alias").symlink_to(paths.default_workspace / "data")
    for listed in (paths.default_workspace / "data", home / "alias"):
        with pytest.raises(CannotLaunch, match="data is a link that the agent could change"):
            walls_of(paths, read=[str(listed)])


def test_a_path_that_is_swapped_after_it_was_judged_is_not_shown(paths, home):
    (data := paths.default_workspace / "data").mkdir()
    (worktree := paths.worktrees / "one").mkdir(parents=True)
    (home / "private").mkdir()
    walls = walls_of(paths, cwd=worktree, read=[str(data)])
    assert succeeds(walls, f"ls {data}")
    data.rename(data.with_name("moved"))
    data.symlink_to(home / "private")
    done = subprocess.run(walls.around(["ls", data], "/"), capture_output=True, text=True)
    assert done.returncode == 1 and "was replaced" in done.stderr


def test_a_wide_read_still_hides_what_is_heartbeatd_s_and_claude_code_s(paths, home):
    (other := AgentPaths("other").default_workspace).mkdir()
    for path in (other / "MEMORY.md", home / ".claude.json", home / "note"):
        path.write_text("text")
    walls = walls_of(paths, read=["~"])
    assert succeeds(walls, f"grep text {home}/note && touch {paths.default_workspace}/new")
    for path in (other / "MEMORY.md", home / ".claude.json", paths.settings, paths.state / "inbox.jsonl"):
        assert not succeeds(walls, f"test -s {path} -a -f {path}")
    assert succeeds(walls_of(paths, read=[str(other)]), f"grep text {other}/MEMORY.md")


def test_a_worktree_s_run_sees_neither_the_checkout_nor_other_worktrees(paths):
    for name in ("one/sub", "two"):
        (paths.worktrees / name).mkdir(parents=True)
    walls = walls_of(paths, cwd=paths.worktrees / "one/sub")
    assert succeeds(walls, f"touch {paths.worktrees}/one/new")
    assert not succeeds(walls, f"ls {paths.worktrees}/two || ls {paths.default_workspace}")


def test_a_folder_of_the_daemon_s_path_cannot_be_changed_or_replaced(paths, monkeypatch):
    programs = paths.default_workspace / ".venv/bin"
    monkeypatch.setenv("PATH", f"{programs}:{os.defpath}")
    with pytest.raises(CannotLaunch, match="on the daemon's PATH"):
        walls_of(paths)
    programs.mkdir(parents=True)
    walls = walls_of(paths)
    assert succeeds(walls, f"touch {programs.parent}/other")
    assert not succeeds(walls, f"touch {programs}/git || mv {programs.parent} {programs.parent}-2")


def test_settings_that_are_a_link_into_the_workspace_cannot_be_changed(paths):
    paths.settings.rename(kept := paths.default_workspace / "coder.toml")
    paths.settings.symlink_to(kept)
    before = walls_of(paths), kept.read_text()
    succeeds(before[0], f"echo 'enabled = false' >{kept}; rm {kept}")
    assert kept.read_text() == before[1]


def test_not_even_root_can_mount_a_system_folder_for_writing(paths):
    assert not succeeds(
        walls_of(paths), "mount -o remount,rw,bind /usr || test -w /usr || test -s /etc/shadow -a $(id -u) = 0"
    )


def test_an_agent_that_writes_its_own_outbox_cannot_be_confined(paths):
    with pytest.raises(SettingsError, match="cannot write its outbox"):
        walls_of(paths, top={"reply": "agent"})


def test_the_owner_s_ignore_list_is_not_copied_through_a_link_of_the_agent_s(paths, home):
    walls_of(paths)
    (home / "key").write_text("private")
    (paths.default_workspace / "ignore").symlink_to(home / "key")
    (home / ".gitconfig").write_text(f"[core]\nexcludesFile = {paths.default_workspace}/ignore\n")
    paths.private_home.mkdir()
    PrivateHome(paths.private_home).introduce_to_git("coder", load_settings(paths).fence_of(paths))
    assert "private" not in (paths.private_home / ".gitignore").read_text()
