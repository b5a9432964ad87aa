"""Cases, the copy of the workspace and the two sides."""

import subprocess
import tempfile
from pathlib import Path

import pytest

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import load_settings
from heartbeatd.evaluation import cases
from heartbeatd.evaluation.restraint import moved
from heartbeatd.evaluation.sides import Comparer
from heartbeatd.evaluation.snapshot import MOST_MB, Snapshot
from heartbeatd.mail.history import History, Record, RunRecord
from heartbeatd.mail.ledger import PEOPLE
from heartbeatd.mail.message import Message
from heartbeatd.store.fence import NO_FENCE, Fence
from heartbeatd.testing.sandbox import write_toml


@pytest.fixture
def workspace(home):
    (folder := AgentPaths("coder").default_workspace).mkdir(parents=True)
    for name in ("SOUL.md", "CLAUDE.md"):
        (folder / name).write_text(name)
    return folder


def copy_of(workspace, fence=NO_FENCE):
    Snapshot(workspace, fence, copy := Path(tempfile.mkdtemp(dir=Path.home()), "copy")).take()
    return copy


def comparer(workspace, **settings):
    write_toml((paths := AgentPaths("coder")).settings, settings)
    return Comparer(paths, load_settings(paths), copy_of(workspace), may_write=False)


def test_a_cases_file_may_come_from_windows_and_a_bad_one_is_explained(tmp_path):
    (path := tmp_path / "cases.toml").write_bytes(b'\xef\xbb\xbf[[cases]]\r\nprompt = """a\r\nb"""\r\n')
    assert cases.from_file(path) == [cases.Case(prompt="a\nb")]
    for text, cause in (("", "it has none"), ('[[cases]]\npromt = "a"', "prompt"), ('cases = [{prompt=" "}]', "empty")):
        path.write_text(text)
        with pytest.raises(HeartbeatError, match=f"the cases in .*{cause}"):
            cases.from_file(path)


def test_history_gives_the_last_different_messages_of_people(tmp_path):
    def record(text, source=PEOPLE, **fields):
        return Record(text, 1, source, "reply", Message(text, text, **fields), runs=(RunRecord("r", 1, "m"),))

    history = History(tmp_path)
    history.append([*map(record, "abcc"), record("beat", "beat"), record("handed over", hops=1)])
    assert [case.prompt for case in cases.from_history(history, 2)] == ["b", "c"]


def test_nothing_in_the_copy_leads_back(workspace, home):
    (home / "notes").mkdir()
    (home / "notes/a.md").write_text("outside")
    for name, target in {
        "in": workspace / "SOUL.md",
        "out": home / "notes",
        "up": home,
        "lost": workspace / "x",
    }.items():
        (workspace / name).symlink_to(target)
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com"]
    for command in (["init"], ["add", "SOUL.md"], ["commit", "-m", "First"]):
        subprocess.run([*git, *command], cwd=workspace, check=True, capture_output=True)
    copy = copy_of(workspace)
    assert (copy / "in").resolve() == copy / "SOUL.md" and (copy / "out/a.md").read_text() == "outside"
    assert all(path.resolve().is_relative_to(copy) for path in copy.rglob("*"))
    assert b"First" in subprocess.check_output(["git", "log"], cwd=copy)
    assert not subprocess.check_output(["git", "remote"], cwd=copy)
    assert not (copy_of(workspace, Fence((workspace,))) / "out/a.md").exists()


def test_a_huge_workspace_is_refused(workspace):
    (workspace / "build").mkdir()
    with (workspace / "build/image").open("wb") as file:
        file.truncate((MOST_MB + 1) << 20)
    with pytest.raises(HeartbeatError, match=f"{MOST_MB} MB .*build/image"):
        copy_of(workspace)
    (workspace / "build/CACHEDIR.TAG").touch()
    assert not (copy_of(workspace) / "build").exists()


def test_the_treatment_is_the_side_that_has_the_thing(workspace, home):
    for source in ("SOUL.md", "persona"):
        _, treatment, control = comparer(workspace).without(source)
        assert (treatment.workspace / "SOUL.md").exists() and not (control.workspace / "SOUL.md").exists()
        assert control.settings.persona.enabled == (source != "persona")
    (home / "facts.md").write_text("A fact")
    _, treatment, control = comparer(workspace).with_file(home / "facts.md")
    assert (treatment.added, control.added) == (("facts.md", "A fact"), None)
    _, treatment, control = comparer(workspace).with_settings(["claude.prompt=42", "persona.recall=9"])
    assert (treatment.settings.claude.prompt, treatment.settings.persona.recall) == ("42", 9)
    assert control.settings.persona.recall == 5


def test_a_deny_rule_for_the_live_workspace_holds_in_the_copy(workspace, home):
    rules = [f"Read(/{workspace}/.env)", f"Read(~/{workspace.relative_to(home)}/keys/**)"]
    side = comparer(workspace, claude={"deny": rules}).without("recall").treatment
    denied = moved(side.settings, AgentPaths("coder"), Path("/slot")).claude.deny
    assert {"Read(//slot/workspace/.env)", "Read(//slot/workspace/keys/**)", f"Edit(/{workspace}/**)"} < set(denied)


def test_a_side_is_known_again_until_its_workspace_or_settings_change(workspace):
    def key(**claude):
        return comparer(workspace, claude=claude).without("recall").treatment.key

    first = key()
    assert first == key() == key(env={"ANTHROPIC_API_KEY": "new"}) != key(model="opus")
    (workspace / "SOUL.md").write_text("changed")
    assert first != key()


@pytest.mark.parametrize(
    ("method", "argument", "cause"),
    [
        ("without", "recall", "the same, since coder has no persona"),
        ("without", "CLAUDE.m", "no such file.*Did you mean CLAUDE.md"),
        ("without", "..", "no such file"),
        ("with_file", Path("CLAUDE.md"), "the same, since the workspace already has"),
        ("with_file", Path("missing.md"), "missing.md: No such file"),
        ("with_settings", ["claude.model=sonnet"], "the same, since coder already has"),
        ("with_settings", ["limits.attempts=9"], "the same, since limits.attempts=9 changes nothing"),
        ("with_settings", ["claude.modle=x"], "unknown key claude.modle"),
        ("with_settings", ["claude.model"], "KEY=VALUE"),
    ],
)
def test_a_comparison_that_cannot_be_made_names_the_cause(workspace, method, argument, cause):
    with pytest.raises(HeartbeatError, match=cause):
        getattr(comparer(workspace, persona={"enabled": False}), method)(argument)
