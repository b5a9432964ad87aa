"""Reviewing work with real git and no daemon."""

import os
import subprocess
from pathlib import Path

import pytest

from heartbeatd import cli
from heartbeatd.base.errors import HeartbeatError, SettingsError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.routes import Route
from heartbeatd.client.agent import Client
from heartbeatd.config.agent import load_settings
from heartbeatd.daemon.settings import LiveSettings
from heartbeatd.gateway.inbound.work import review_in_chat
from heartbeatd.mail.ledger import Entry, Ledger
from heartbeatd.mail.message import Message
from heartbeatd.plugins.worktrees import patch
from heartbeatd.plugins.worktrees.review import Review
from heartbeatd.plugins.worktrees.workshop import Workshop
from heartbeatd.setup.doctor.worktrees import of_worktrees
from heartbeatd.setup.worktrees import leave_repository
from heartbeatd.store import records
from heartbeatd.testing.sandbox import write_toml
from support.repository import OwnersRepository


class Desk:
    def __init__(self, owner, workspace=None):
        self.owner, self.paths = owner, AgentPaths("coder")
        write_toml(self.paths.settings, {"workspace": str(workspace or owner.folder), "worktree": {"enabled": True}})
        self.workshop = Workshop(self.paths, load_settings(self.paths))
        self.review = Review(self.workshop)

    def work(self, id, files, is_running=False, **fields):
        entry = Entry(Message(id=id, content=f"Do {id}", **fields))
        self.workshop.make_spare()
        self.workshop.open(entry)
        folder = Path(self.workshop.file.read().opened_for(id).folder)
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(text.encode())
        records.save(self.paths.ledger, Ledger(entries=[entry] if is_running else []))
        if not is_running:
            self.workshop.close(id, "")
        return self.review.find(id, self.review.works())

    def refused(self, id, why):
        before = self.owner.checkout()
        with pytest.raises(HeartbeatError, match=why) as caught:
            self.review.merge(id)
        assert self.owner.checkout() == before
        return str(caught.value)


@pytest.fixture
def owner(home):
    return OwnersRepository(home / "my app", home)


@pytest.fixture
def desk(owner):
    return Desk(owner.commit({"a": "a\n", "b": "b\n"}))


def test_a_merge_keeps_unrelated_edits_and_the_thread_starts_afresh(desk, owner):
    first, second = desk.work("one-1", {"a": "A\n"}, thread="t"), desk.work("two-2", {"c": "c\n"})
    Path(second.folder, "by-hand").write_text("left\n")
    owner.write("b", "staged\n")
    owner.git("add", "b")
    owner.write("b", "unsaved\n")
    owner.write(".git/hooks/pre-merge-commit", "#!/bin/sh\nexit 1\n")
    (owner.folder / ".git/hooks/pre-merge-commit").chmod(0o755)
    for key in ("commit.gpgSign", "merge.verifySignatures", "merge.autoStash"):
        owner.git("config", key, "true")
    owner.git("config", "branch.main.mergeOptions", "--squash")
    assert desk.review.merge("t").commit == first.tip
    assert "into main" in desk.review.merge("two").text
    assert owner.git("status", "--short") == "MM b"
    assert owner.git("ls-files").split() == ["a", "b", "by-hand", "c"]
    assert not owner.branches() and not desk.review.works() and not os.path.exists(first.folder)
    assert desk.work("three", {"d": "d\n"}, thread="t").base == owner.git("rev-parse", "HEAD")


def test_a_refusal_changes_nothing(desk, owner):
    desk.work("one", {"a": "A\n", "new/file": "x\n"})
    owner.write(".git/info/exclude", "new\n")
    for name in ("new", "new/file/below", "new/file"):
        owner.write(name, "mine\n")
        desk.refused("one", f"not committed: {name}\\.")
        owner.git("clean", "-fdx")
    owner.write("a", "mine\n")
    desk.refused("one", "not committed: a")
    owner.git("update-index", "--assume-unchanged", "a")
    desk.refused("one", "in the way")
    owner.git("update-index", "--no-assume-unchanged", "a")
    owner.commit({"a": "mine\n"})
    desk.refused("one", "conflicts with main in a")
    owner.write(".git/MERGE_HEAD", owner.git("rev-parse", "HEAD"))
    desk.refused("one", "a merge is under way")
    owner.git("merge", "--quit")
    with pytest.raises(subprocess.CalledProcessError):
        owner.git("am", owner.git("format-patch", "-1", "-o", ".git"))  # It is applied already.
    desk.refused("one", "run `git am --abort`")
    owner.git("am", "--abort")
    owner.git("switch", "--detach")
    desk.refused("one", "detached")
    desk.work("two", {"c": "c\n"}, is_running=True)
    desk.refused("two", "still working")


def test_an_amended_base_is_refused_with_the_command_that_mends_it(desk, owner):
    owner.commit({"secret": "oops\n"})
    desk.work("one", {"c": "c\n"})
    owner.git("rm", "secret")
    owner.git("commit", "--amend", "--allow-empty", "-m", "Amended")
    command = desk.refused("one", "amended").split("`")[1].replace("git", "git -c user.name=O -c user.email=o@o", 1)
    subprocess.run(command, shell=True, env=owner.env, check=True, capture_output=True)
    assert "1 file changed" in desk.review.merge("one").text
    assert owner.git("ls-files").split() == ["a", "b", "c"]


def test_work_from_before_the_first_commit_merges_from_a_subfolder(owner):
    owner.write("sub/mine", "mine\n")
    owner.git("add", ".")
    desk = Desk(owner, owner.folder / "sub")
    desk.work("one", {"sub/a": "a\n"}), desk.work("two", {"b": "b\n"})
    desk.review.merge("one"), desk.review.merge("two")
    assert owner.git("status", "--short") == "A  sub/mine"
    assert owner.git("ls-files").split() == ["b", "sub/a", "sub/mine"]


def test_a_workspace_that_is_a_worktree_is_told_of_a_changed_submodule(owner, home):
    library = OwnersRepository(home / "library", home).commit({"l": "l\n"})
    owner.commit({"a": "a\n"}).git("worktree", "add", "-b", "side", side := home / "side")
    owner.git("-c", "protocol.file.allow=always", "submodule", "add", library.folder, "lib", cwd=side)
    owner.git("commit", "-m", "Add", cwd=side)
    desk = Desk(owner, side)
    desk.work("one", {"lib/l": "L\n"})
    merged = desk.review.merge("one")
    assert merged.into == "side" and "git submodule update --init -- lib" in merged.text
    owner.git("submodule", "update", cwd=side)
    assert (side / "lib/l").read_text() == "L\n"


def test_a_diff_applies_and_cannot_act_on_a_terminal(desk, owner):
    owner.commit({".gitattributes": "a diff=python\n"})
    files = {"a": "\x1b]0;title\x07\n", "b": "plain\r\n", "c": "\0\1", "\x1b[2J": "x"}
    work = desk.work("one", files)
    exact, shown = (make(desk.workshop.git, work.base, work.tip) for make in (patch.to_apply, patch.to_read))
    assert b"\x1b" not in exact and b"+plain" in exact and "\x1b" not in shown and "+\\x1b]0;title" in shown
    subprocess.run(["git", "apply"], input=exact, cwd=owner.folder, env=owner.env, check=True, capture_output=True)
    assert {name: (owner.folder / name).read_bytes().decode() for name in files} == files


def test_discarded_work_comes_back_and_a_purge_keeps_it(desk, owner, capsys):
    work = desk.work("one", {"c": "c\n"}, thread="t")
    Path(work.folder, "late").write_text("late\n")
    cli._run(["work", "discard", "coder", "one"])
    assert not owner.branches() and not os.path.exists(work.folder)
    cli._run(["work", "list", "coder"])
    said = capsys.readouterr().out
    assert f"work restore coder {work.branch}" in said and "discarded, kept until" in said
    later = desk.work("two", {"d": "d\n"}, thread="t")
    assert desk.review.restore("t").files == ["c", "late"]
    Path(later.folder, "last").write_text("last\n")
    desk.workshop.make_spare()
    desk.paths.settings.rename(desk.paths.removed_settings)
    assert len(list(leave_repository(desk.paths))) == 2
    assert len(owner.git("worktree", "list").splitlines()) == 1 and owner.changed_on(later.branch) == ["d", "last"]


def test_a_chat_reaches_only_its_own_work_and_keeps_the_owners_file_modes(desk, owner):
    def say(route, verb, id=""):
        return review_in_chat(Client(desk.paths.name), [Route(route)], verb, id, "!")

    work = desk.work("one", {"c": "line\n" * 5000}, thread="slack:C1/1.1", channel="slack", channel_id="C1/1.1")
    for route, id, why in (("C2", "", "no work"), ("C2", work.branch, "no work"), ("C1/2.2", "", "Name the one")):
        with pytest.raises(HeartbeatError, match=why):
            say(f"slack:{route}", "merge", id)
    assert "+line" in (diff := say("slack:C1/1.1", "diff")) and "Cut here" in diff
    before = os.umask(0o077)
    try:
        assert "into main" in say("slack:C1", "merge")
    finally:
        os.umask(before)
    assert (owner.folder / "c").stat().st_mode == (owner.folder / "a").stat().st_mode


def test_only_the_agents_own_workspace_is_made_a_repository(home):
    paths = AgentPaths("coder")
    with pytest.raises(SettingsError, match="no git repository"):
        cli._run(["init", "coder", "--worktree", "--workspace", str(home)])
    assert not list(home.iterdir())
    cli._run(["init", "coder", "--preset", "coder", "--worktree"])
    settings = load_settings(paths)
    assert [finding.level for finding in of_worktrees(paths, settings)] == ["ok", "ok"]
    lost = load_settings(paths, {"worktree": {"base": "lost"}})
    assert [finding.level for finding in of_worktrees(paths, lost)] == ["ok", "problem"]
    Desk(None, paths.default_workspace).work("one", {"c": "c\n"})
    with pytest.raises(HeartbeatError, match="not merged: heartbeat/do-one"):
        list(leave_repository(paths))
    live = LiveSettings(paths, settings, {})
    write_toml(paths.settings, {"workspace": str(home), "worktree": {"enabled": True}})
    live.reload()
    assert "no git repository" in live.error and live.current() is settings


def test_on_a_terminal_the_diff_goes_coloured_to_the_pager(desk, home, capsys, monkeypatch):
    work = desk.work("one", {"a": "\x1b[2J\n"})
    Path(work.folder, "late").write_text("late\n")
    monkeypatch.setenv("PAGER", "cat > ~/paged")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    cli._run(["work", "diff", "coder", "one"])
    assert "\x1b[31m-a\x1b[m\n\x1b[32m+\\x1b[2J\x1b[m\n" in (home / "paged").read_text()
    assert "a merge takes it: late" in capsys.readouterr().err


def test_a_merged_folder_that_is_in_use_stays_and_its_thread_moves_on(desk, owner):
    work = desk.work("one", {"c": "c\n"}, thread="t")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=work.folder):
        assert "in use by cat" in desk.review.merge("t").text
    assert desk.review.summary(desk.review.find("one", desk.review.works())).state == "merged"
    assert desk.work("two", {"d": "d\n"}, thread="t").branch != work.branch and os.path.isdir(work.folder)
