import os
import tempfile
from collections import Counter
from contextlib import suppress
from datetime import date
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heartbeatd.config.persona import Persona
from heartbeatd.plugins.memory import entries, housekeeping
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.store import durable

TODAY = date(2026, 7, 1)
ANY_SIZE = Persona(memory_size=1)
OLD = "- 2026-01-01: old\n"


def tidy(root, limits=ANY_SIZE, **options):
    return housekeeping.tidy(Folder(root), limits, TODAY, **options)


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


class Crash(BaseException):
    pass


class Meddling(durable.Disk):
    """Runs an action before one of the calls that change the disk, and crashes in another. It skips the fsyncs."""

    def __init__(self, action=None, act_at=-1, crash_at=-1):
        self.action, self.act_at, self.crash_at, self.steps = action, act_at, crash_at, 0

    def step(self, half=lambda: None):
        self.steps += 1
        if self.steps - 1 == self.act_at:
            self.action()
        if self.steps - 1 == self.crash_at:
            half()
            raise Crash

    def write(self, path, fd, data):
        self.step(lambda: os.write(fd, data[: len(data) // 2]))
        super().write(path, fd, data)

    def fsync(self, path, fd):
        self.step()

    def rename(self, source, target):
        self.step()
        super().rename(source, target)


LINES = st.lists(
    st.sampled_from(
        [
            *("- 2026-01-01: old {}", "- 2026-01-01: twin", "* [2026/02/03] older é {}", "- 2026-06-30: new {}"),
            *("- undated {}", "- 2026-01-01 📌 {}", "  - nested {}", "  - 2026-01-05: nested {}", "prose {}", "", ""),
            *("## 2026-01-02 {}", "### 2026-06-29 {}", "## Topic {}", "# Top {}", "# 2026-01-03", "## Rules"),
            *("---", "-----", "```", "<!-- {}", "-->", "<!-- pinned -->", "| a | {} |", "- [ ] open {}"),
        ]
    ),
    max_size=14,
).map(lambda lines: [line.format(number) for number, line in enumerate(lines)])


def survives(memory, act_at, crash_at):
    """Checks one pass with an append and a crash at these steps, and returns how many steps it took."""
    appended = []

    def append():
        for path in (root / "MEMORY.md", root / "memory/2026-01-01.md"):
            if path.exists():
                appended.append(f"- appended to {path.name}".encode())
                with path.open("ab") as file:
                    file.write(b"\n" + appended[-1] + b"\n")

    def lines_in_sight():
        shown = (data for path, data in contents(root).items() if not path.name.startswith("."))
        return Counter(line for data in shown for line in data.splitlines())

    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "memory/archive").mkdir(parents=True)
        (root / "MEMORY.md").write_bytes(memory)
        (root / "memory/2026-01-01.md").write_text("a log\n")
        (root / "memory/archive/2026-01-01.md").write_text("its namesake\n")
        original = lines_in_sight()
        with patch.object(durable, "disk", disk := Meddling(append, act_at, crash_at)), suppress(Crash):
            assert not tidy(root).problems
        assert not original - lines_in_sight()
        with patch.object(durable, "disk", Meddling()):
            if crash_at >= 0:
                assert not tidy(root).problems
            assert not original + Counter(appended) - lines_in_sight()
            before = contents(root)
            assert not tidy(root).moved
            assert contents(root) == before
    return disk.steps


@settings(max_examples=25)
@given(LINES, st.sampled_from(["\n", "\r\n"]), st.booleans(), st.data())
def test_every_line_survives_a_crash_or_an_append_at_any_step(lines, newline, is_ended, data):
    memory = (newline.join([OLD.strip(), *lines]) + newline * is_ended).encode()
    for step in range(steps := survives(memory, -1, -1)):
        survives(memory, step, -1)
        survives(memory, -1, step)
    survives(memory, data.draw(st.integers(0, steps)), data.draw(st.integers(0, steps)))


@pytest.mark.variation
def test_and_both_at_every_pair_of_steps():
    memory = f"# Memory\n{OLD}- undated\n## 2026-02-01\nprose\n".encode()
    for act_at in range(survives(memory, -1, -1)):
        for crash_at in count(act_at):
            if survives(memory, act_at, crash_at) <= crash_at:
                break


@settings(max_examples=600)
@given(LINES)
def test_a_second_plan_finds_nothing(lines):
    kept, _ = housekeeping.plan("\n".join(lines).encode(), date(2026, 6, 1))
    assert housekeeping.plan(kept, date(2026, 6, 1)) == (kept, [])


def test_a_crash_does_not_archive_an_entry_twice(tmp_path):
    (tmp_path / "MEMORY.md").write_text(OLD)
    with patch.object(housekeeping.rewriting, "swap", side_effect=Crash), pytest.raises(Crash):
        tidy(tmp_path)
    tidy(tmp_path)
    assert (tmp_path / "memory/archive/MEMORY-2026-01.md").read_text().count(OLD) == 1


@pytest.mark.parametrize("by_rename", [False, True])
def test_a_file_that_is_saved_anew_meanwhile_is_not_overwritten(tmp_path, by_rename):
    def save():
        (tmp_path / ("draft" if by_rename else "MEMORY.md")).write_text("rewritten\n")
        if by_rename:
            (tmp_path / "draft").replace(tmp_path / "MEMORY.md")

    (tmp_path / "MEMORY.md").write_text(OLD)
    with patch.object(durable, "disk", Meddling(save, act_at=3)):
        assert "was edited meanwhile" in tidy(tmp_path).problems[0]
    assert (tmp_path / "MEMORY.md").read_text() == "rewritten\n"


def test_a_file_that_is_open_for_writing_waits_for_the_next_pass(tmp_path):
    with (tmp_path / "MEMORY.md").open("ab", buffering=0) as writer:
        writer.write(OLD.encode())
        assert "open for writing" in tidy(tmp_path).problems[0]
        writer.write(b"- later\n")
    assert tidy(tmp_path).pruned == [OLD.strip()]
    assert (tmp_path / "MEMORY.md").read_text() == "- later\n"


def test_the_limits(tmp_path):
    (tmp_path / "memory").mkdir()
    for name in (
        "2026-04-02.md",
        "2026-04-01.md",
        "daily-2026-04-01.md",
        "2026-04-01-topic.md",
        "2026-04-01.json",
        "a.md",
    ):
        (tmp_path / "memory" / name).write_text(name)
    entries = "- 2026-05-31: 31 days\n- 2026-06-01: 30 days\n"
    (tmp_path / "MEMORY.md").write_text(entries.ljust(4096, "\n"))
    report = tidy(tmp_path, Persona())
    assert report.pruned == []
    assert sorted(report.archived) == ["2026-04-01-topic.md", "2026-04-01.md", "daily-2026-04-01.md"]
    (tmp_path / "MEMORY.md").write_text(entries.ljust(4097, "\n"))
    assert tidy(tmp_path, Persona()).pruned == ["- 2026-05-31: 31 days"]


def test_a_linked_file_keeps_its_link_and_its_mode(tmp_path):
    (real := tmp_path / "notes.md").write_text(f"{OLD}- stays\n")
    real.chmod(0o664)
    (tmp_path / "MEMORY.md").symlink_to("notes.md")
    tidy(tmp_path)
    assert (tmp_path / "MEMORY.md").is_symlink()
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("- stays\n", 0o664)
    assert sorted(os.listdir(tmp_path)) == ["MEMORY.md", "memory", "notes.md"]


def test_archived_entries_keep_their_headings_and_their_own_dates(tmp_path):
    (tmp_path / "MEMORY.md").write_text("# Memory\n## Work\n### 2026-01-09\nprose\n### Tools\n1. 2026-01-02 a\n")
    tidy(tmp_path)
    archived = (tmp_path / "memory/archive/MEMORY-2026-01.md").read_text()
    assert archived == "# Work\n\n### 2026-01-09\nprose\n\n# Tools\n\n1. 2026-01-02 a\n"


def test_an_archive_that_cannot_be_written_costs_nothing(tmp_path):
    (tmp_path / "memory").mkdir()
    for name in ("MEMORY.md", "memory/2026-01-01.md", "memory/archive"):
        (tmp_path / name).write_text(OLD)
    before, report = contents(tmp_path), tidy(tmp_path)
    assert (report.moved, len(report.problems), contents(tmp_path)) == (False, 2, before)


@pytest.mark.parametrize(("wrong", "stays"), [("port 1", True), ("2026-01-01: port 1", False)])
def test_a_correction_stays_as_long_as_what_it_replaces(tmp_path, wrong, stays):
    first = f"2026-01-02: port 2 (corrects {entries.id_of(wrong)})"
    chain = f"- {wrong}\n- {first}\n## 2026-01-03\n- port 3 (corrects {entries.id_of(first)})\n"
    (memory := tmp_path / "MEMORY.md").write_text(OLD + chain)
    tidy(tmp_path)
    assert memory.read_text() == chain * stays
    assert not tidy(tmp_path).moved
