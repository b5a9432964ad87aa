"""Worktrees of real repositories: how they are furnished, saved and removed."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from heartbeatd.base.errors import HeartbeatError, SettingsError
from heartbeatd.plugins.worktrees import repository
from heartbeatd.plugins.worktrees.saving import Changes
from heartbeatd.plugins.worktrees.workshop import Workshop
from heartbeatd.system.git import run_directly
from support.repository import OwnersRepository
from support.workbench import Workbench

COMMIT = "git add -A; git commit -qm Mine"


@pytest.fixture
def owner(home):
    files = {"app": "one\n", "src/a": "a\n", "HEARTBEAT.md": "Look\n", ".gitignore": "*.env\ncache/\n"}
    return OwnersRepository(home / "my äpp", home).commit(files)


@pytest.fixture
def bench(owner):
    return Workbench(owner)


@pytest.fixture
def library(owner, home):
    source = OwnersRepository(home / "library", home).commit({"code": "old\n"})
    owner.git("-c", "protocol.file.allow=always", "submodule", "add", source.folder, "the lib")
    owner.git("commit", "-m", "Add the library")
    return owner.folder / "the lib"


@pytest.mark.sampled
@pytest.mark.parametrize(
    "command",
    [
        "echo work > new",
        f"echo work > new; {COMMIT}",
        f"git checkout -q --detach; echo work > new; {COMMIT}",
        f"touch b; {COMMIT}; git checkout -q HEAD~; echo work > new; {COMMIT}",
        f"git checkout -q --detach; echo work > new; {COMMIT}; git checkout -q -",
        f"git checkout -q -b mine; echo work > new; {COMMIT}",
        "git checkout -q --orphan mine; echo work > new",
    ],
    ids=["untracked", "committed", "detached ahead", "beside", "switched away", "own branch", "orphan"],
)
@pytest.mark.parametrize("by", ["run", pytest.param("person", marks=pytest.mark.variation)])
def test_work_outlasts_its_folder(bench, owner, command, by):
    owner.git("config", "core.logAllRefUpdates", "false")
    before = owner.checkout()
    bench.run(command if by == "run" else "touch first")
    if by == "person":
        bench.shell(command)
    assert bench.sweep() == [] and bench.is_tidy()
    assert bench.kept("new") == ["work"] and owner.checkout() == before


def test_no_branch_stays_for_nothing_or_for_what_is_merged(bench, owner):
    bench.run("touch app; git checkout -q --detach")
    assert owner.branches() == []
    bench.run(f"touch b; {COMMIT}; git commit -q --amend -m Better", "second")
    assert owner.branches() == [bench.branch]
    owner.git("merge", bench.branch)
    assert bench.sweep() == [] and owner.branches() == [] and bench.is_tidy()


@pytest.mark.parametrize("command", ["touch new", "true"])
def test_a_folder_stays_while_it_is_in_use_or_git_refuses(bench, owner, monkeypatch, command):
    bench.run(command)
    with monkeypatch.context() as patch:
        patch.chdir(bench.folder / "src")
        assert "in use" in bench.sweep()[0]
    owner.git("worktree", "lock", bench.folder)
    assert "locked" in bench.sweep()[0]
    owner.git("worktree", "unlock", bench.folder)
    plain = bench.workshop
    bench.workshop = Workshop(
        bench.paths, plain.settings, lambda each: (128, b"", b"busy") if "remove" in each.argv else run_directly(each)
    )
    assert "busy" in bench.sweep()[0] and (bench.folder / "app").exists()
    bench.workshop = plain
    assert bench.sweep() == [] and bench.is_tidy()


def test_the_users_own_worktrees_and_leftover_folders_stay(bench, owner):
    bench.run("touch new", thread="t")
    owner.git("worktree", "remove", bench.folder)
    theirs = [bench.folder, bench.paths.worktrees / "theirs"]
    for number, folder in enumerate(theirs):
        owner.git("worktree", "add", "-b", f"heartbeat/theirs-{number}", folder)
    (leftover := bench.paths.worktrees / "leftover").mkdir()
    for folder in (*theirs, leftover):
        (folder / "note").write_text("mine")
    assert "no longer" in bench.sweep()[0]
    bench.run("cp new again", "second", "t")
    assert bench.sweep() == [] and bench.changed() == ["again", "new"] and len(owner.branches()) == 3
    assert all((folder / "note").exists() for folder in (*theirs, leftover)) and bench.kept("note") == []


@pytest.mark.parametrize("harm", ['rm -rf "$PWD"', "rm .git"])
def test_a_thread_goes_on_when_its_folder_is_deleted_or_broken(bench, owner, harm):
    bench.run("touch new", thread="t")
    first = bench.folder
    bench.shell(f"git checkout -q --detach; echo work > loose; {COMMIT}; {harm}")
    bench.run("cp new again", "second", "t")
    assert bench.changed() == ["again", "new"] and bench.sweep() == []
    assert (first / "loose").exists() if harm == "rm .git" else bench.kept("loose") == ["work"] and bench.is_tidy()


def test_odd_names_and_files_that_change_their_kind(bench, owner):
    owner.commit({"staged": "x", "folder/x": "x", "tracked.env": "x"})
    saved = bench.run(
        r"""touch -- "$(printf 'a\377\n b')" ':(top)*' -x; rm app; mkdir app; touch app/in; mv src lib; ln -s lib src
        rm -r folder; touch folder; rm staged; mkdir staged; touch staged/in; git add staged
        git rm -q --cached tracked.env; git init -q "$(printf 'own\377')" """
    )
    files = Changes.between(bench.workshop.git, "main", saved.tip).files
    assert set(files) == {"a\ufffd\n b", ":(top)*", "-x", "app", "app/in", "lib/a", "src", "src/a"} | {
        *("folder", "folder/x", "staged", "staged/in", "tracked.env")
    }
    assert saved.unsaved == ("own\ufffd/",) and "not committed" in bench.sweep()[0]


@pytest.mark.sampled
@pytest.mark.parametrize("how", ["merge", "rebase", "rebase --apply", "cherry-pick"])
def test_a_run_that_stops_in_a_conflict(bench, owner, how):
    bench.open()
    owner.commit({"app": "theirs\n", "HEARTBEAT.md": "Look again\n"})
    saved = bench.run(f"echo ours > app; {COMMIT}; git {how} main || echo work > new")
    assert bench.kept("new") == ["work"] and "HEARTBEAT.md" not in bench.changed()
    assert bench.shell("git status").startswith(f"On branch {bench.branch}\n") and "ours" in bench.shell("cat app")
    assert "You are" not in bench.shell("git status")
    assert how == "cherry-pick" or (saved.unsaved == () and bench.sweep() == [])


def test_no_commits_no_identity_a_failing_hook_signing_and_a_stale_lock(home, monkeypatch):
    monkeypatch.setattr(repository, "_LOCK_IS_STALE_AFTER", 0)
    owner = OwnersRepository(home / "new", home)
    owner.write(".git/hooks/pre-commit", f"#!/bin/sh\ntouch '{home}/asked'; exit 1\n")
    (hook := owner.folder / ".git/hooks/pre-commit").chmod(0o755)
    owner.git("config", "commit.gpgSign", "true"), owner.git("config", "gpg.program", hook)
    before, bench = owner.checkout(), Workbench(owner)
    bench.run('echo work > new; touch "$(git rev-parse --git-path index.lock)"')
    assert owner.git("log", "-1", "--format=%an: %s", bench.branch) == "coder: Mend the app"
    assert bench.sweep() == [] and bench.kept("new") == ["work"]
    assert owner.checkout() == before and not (home / "asked").exists()


def test_a_workspace_may_be_a_subfolder_of_a_worktree_but_not_ignored_or_outside(owner, home):
    owner.git("worktree", "add", "-b", "side", home / "side")
    (home / "side/src/a.env").write_text("key")
    bench = Workbench(owner, workspace=home / "side/src", copy=["a.env"])
    assert bench.run("cp a.env seen; touch SOUL.md").unsaved == ("src/SOUL.md",) and bench.changed() == ["src/seen"]
    with pytest.raises(SettingsError, match="no git repository"):
        Workbench(owner, workspace=home)
    owner.write("cache/x", "")
    with pytest.raises(HeartbeatError, match="ignores the workspace"):
        Workbench(owner, "other", workspace=owner.folder / "cache").open()


def test_several_agents_share_a_repository(owner):
    def work(bench):
        bench.run(f"echo {bench.paths.name} > new")
        return bench.sweep()

    benches = [Workbench(owner, name) for name in "abcd"]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, benches)) == [[]] * 4
    assert benches[0].kept("new") == list("abcd") and benches[0].is_tidy()


@pytest.mark.variation
@pytest.mark.parametrize("then", ["true", f"{COMMIT}; cd ..; {COMMIT}"])
def test_work_in_a_submodule_is_kept_in_the_owners_copy(owner, library, then):
    owner.write("the lib/secret", "key")
    owner.git("config", "submodule.the lib.ignore", "dirty")
    bench = Workbench(owner, copy=["the lib/secret"], setup="touch 'the lib/built'")
    bench.run("cat 'the lib/secret'", "look")
    assert owner.branches() == [] and not owner.git("branch", "--list", "heartbeat/*", cwd=library)
    bench.run(f"cd 'the lib'; echo new > code; {then}")
    assert bench.sweep() == [] and bench.is_tidy() and len(owner.git("worktree", "list", cwd=library).splitlines()) == 1
    assert owner.git("rev-parse", f"{bench.branch}:the lib") == owner.git("rev-parse", bench.branch, cwd=library)
    assert owner.git("diff", "--name-only", "HEAD", bench.branch, cwd=library) == "code"
    bench.run("touch new", "third")
    shutil.rmtree(bench.folder)
    assert bench.sweep() == [] and len(owner.git("worktree", "list", cwd=library).splitlines()) == 1


def test_a_later_run_may_move_a_submodule_back(bench, owner, library):
    bench.run("echo new > 'the lib/code'", thread="t")
    first = owner.git("rev-parse", f"{bench.branch}:the lib")
    bench.run("git -C 'the lib' checkout -q HEAD~", "second", "t")
    assert bench.changed() == [] and owner.git("rev-parse", bench.branch, cwd=library) == first


def test_work_in_a_submodule_that_the_owner_lacks_keeps_the_folder(bench, owner, library):
    owner.git("submodule", "deinit", "--all")
    fetch = "git -c protocol.file.allow=always submodule -q update --init"
    assert bench.run(fetch, "look").unsaved == () and bench.sweep() == [] and bench.is_tidy()
    assert bench.run(f"{fetch}; cd 'the lib'; touch new; {COMMIT}").unsaved == ("the lib/",)
    assert "not committed" in bench.sweep()[0] and (bench.folder / "the lib/new").exists()


def test_copies_are_fresh_and_base_is_read_when_the_work_starts(owner):
    for name in ("a.env", "gone.env", "cache/deep/b", "notes/c.txt", "src/d.env", "unasked.env"):
        owner.write(name, "old ")
    owner.commit({".worktreeinclude": "d.env\nlate.env\n"})
    bench = Workbench(owner, copy=["a.env", "gone.env", "cache", "notes/*.txt"])
    changes = {
        "grep -q newer a.env": lambda: owner.write("a.env", "newer"),
        "test -e cache/more": lambda: owner.write("cache/more", ""),
        "test -e late.env": lambda: owner.write("late.env", ""),
        "test ! -e gone.env": (owner.folder / "gone.env").unlink,
        "test -e later": lambda: owner.commit({"later": ""}),
    }
    for number, (check, change) in enumerate(changes.items()):
        bench.workshop.make_spare()
        change()
        bench.open(str(number))
        bench.shell(f"{check}; cat cache/deep/b notes/c.txt src/d.env; test ! -e unasked.env")
    assert bench.run("echo more >> notes/c.txt; git add -f .; touch new").unsaved == ("notes/c.txt",)
    assert bench.changed() == ["new"]


def test_what_setup_leaves_is_no_work_however_often_it_runs(owner, home):
    owner.write("a.env", "key\n")
    bench = Workbench(owner, copy=["a.env"], setup="echo x | tee -a app built a.env ~/setups; test ! -e ~/fail")
    bench.run("true", thread="t")
    assert (home / "setups").read_text() == "x\n"
    owner.commit({"later": ""}), (home / "fail").touch()
    with pytest.raises(HeartbeatError, match="setup exited with status 1"):
        bench.open("second", "t")
    (home / "fail").unlink()
    bench.run("test -e later", "second", "t")
    assert owner.branches() == []
    bench.shell("echo person > src/a; touch note"), owner.commit({"latest": ""})
    bench.run("echo run >> built", "third", "t")
    assert bench.changed() == ["built", "note", "src/a"]
    with pytest.raises(HeartbeatError, match="did not finish within 1s"):
        Workbench(owner, "slow", setup="exec sleep 60", setup_limit="1s").open()


@pytest.mark.sampled
@pytest.mark.parametrize(
    "then",
    ["true", "git add -A", f"git add -f a.env; {COMMIT}; touch b; {COMMIT}; rm b", f"git switch -qc x; {COMMIT}"],
)
def test_persona_files_and_copies_land_in_no_commit(owner, then):
    owner.commit({"SOUL.md": "Kind\n"}).write("a.env", "key")
    bench = Workbench(owner, copy=["a.env"], setup="touch built")
    saved = bench.run(f"mkdir memory; echo x | tee SOUL.md MEMORY.md HEARTBEAT.md memory/day new; {then}")
    assert set(owner.git("log", "--format=", "--name-only", f"main..{bench.branch}").split()) - {"b"} == {"new"}
    assert saved.unsaved == ("HEARTBEAT.md", "MEMORY.md", "SOUL.md", "memory/day")
    assert "not committed" in bench.sweep()[0] and bench.shell("git fsck --strict >&2; cat SOUL.md") == "x"
    assert ("Run: Mine" in owner.git("log", "--format=%an: %s", bench.branch)) == (COMMIT in then)


@pytest.mark.parametrize("contents", [b"{\0", None])
def test_a_damaged_or_deleted_list_stops_nothing_and_deletes_nothing(bench, contents):
    bench.run("echo first > new")
    first, path = bench.folder, bench.workshop.file.path
    path.write_bytes(contents) if contents else path.unlink()
    bench.run("echo second > new", "second")
    assert bench.sweep() == [] and bench.kept("new") == ["first", "second"] and (first / "new").exists()
    assert [each.read_bytes() for each in bench.paths.damaged.glob("works.json.*")] == ([contents] if contents else [])


class Killed(BaseException):
    pass


@pytest.mark.parametrize("command", ["echo work > new", pytest.param("true", marks=pytest.mark.variation)])
def test_a_kill_after_any_step_loses_nothing(owner, command, quick):
    """Each step is killed after its first call of git, then after its second, and so on until it gets through."""
    bench = Workbench(owner, setup="touch built")
    plain, calls_left = bench.workshop, None

    def run(each):
        nonlocal calls_left
        result = run_directly(each)
        if calls_left is not None and (calls_left := calls_left - 1) == 0:
            raise Killed
        return result

    dying = Workshop(bench.paths, plain.settings, run)

    def survives(calls):
        nonlocal calls_left
        id, kills = str(calls), 0
        steps = (
            lambda: bench.workshop.make_spare(),
            lambda: owner.commit({"later": id}),
            lambda: bench.open(id),
            lambda: bench.shell(command),
            lambda: bench.workshop.close(id, ""),
            bench.sweep,
        )
        for step in steps:
            calls_left, bench.workshop = calls, dying
            try:
                step()
            except Killed:
                bench.workshop, kills = plain, kills + 1
                step()
        bench.workshop = plain
        assert bench.sweep() == [] and bench.is_tidy()
        branches = owner.branches()
        assert [owner.changed_on(each) for each in branches] == ([] if command == "true" else [["new"]])
        if branches:
            owner.git("branch", "-D", *branches)
        return not kills

    assert next(filter(survives, count(1, 3 if quick else 1))) > 10


def test_a_workspace_outside_its_repositorys_work_tree_is_refused(owner, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    owner.git("config", "core.worktree", str(tmp_path / "elsewhere"))
    with pytest.raises(SettingsError, match=r"core\.worktree"):
        Workbench(owner).open()
