"""Moving old entries and old daily logs to the archive. The caller sees to it that no run is under way.

Invariant: every line is in its file or in the archive, at every moment. Entries are in the archive before MEMORY.md is
replaced, and are not archived twice if a crash comes between.
"""

import os
from collections.abc import Sequence
from datetime import date, timedelta
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import msgspec

from heartbeatd.base.errors import describe
from heartbeatd.base.text import decode, one_line
from heartbeatd.config.persona import Persona
from heartbeatd.plugins.memory import apart, entries, files, rewriting
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.store import durable


class Report(msgspec.Struct):
    """What one pass of housekeeping did."""

    pruned: list[str] = []  # The first line of each entry.
    archived: list[str] = []  # The name of each log.
    problems: list[str] = []
    deferred: bool = False  # Until the run that is under way has ended.
    ticket: str = ""  # The daemon has begun, and gives the real report for this.

    @property
    def moved(self) -> bool:
        return bool(self.pruned or self.archived)

    @property
    def notice(self) -> str:
        pruned, archived = len(self.pruned), len(self.archived)
        return f"🗂️ Housekeeping: Pruned {pruned} old memory entries, Archived {archived} old daily logs."


class Leaving(NamedTuple):
    """An entry on its way to the archive."""

    day: date
    heading: str
    source: bytes


class Pruning(NamedTuple):
    """MEMORY.md, split into what stays and what leaves."""

    kept: bytes
    leaving: list[Leaving]


def tidy(folder: Folder, settings: Persona, today: date, dry_run: bool = False) -> Report:
    """Trouble with one of the two jobs is reported, and does not stop the other."""
    try:
        return apart.call([folder.file(files.MEMORY)], _tidy, folder, settings, today, dry_run)
    except OSError as error:
        return Report(problems=[f"cannot tidy: {describe(error)}"])


def plan(data: bytes, before: date) -> Pruning:
    """Split a file into the bytes that stay and the entries from before a day. No I/O."""
    file = rewriting.Lines(data)
    lines, at = file.all, 0
    kept: list[bytes] = []
    leaving: list[Leaving] = []
    for stale in entries.stale([decode(line.rstrip(b"\r\n")) for line in lines], before):
        kept += lines[at : stale.start]
        leaving.append(Leaving(stale.day, stale.heading, b"".join(lines[stale.start : stale.end])))
        at = stale.end
    return Pruning(file.joined(kept + lines[at:]), leaving)


def _tidy(folder: Folder, settings: Persona, today: date, dry_run: bool) -> Report:
    report = Report()
    for what, job in (("prune MEMORY.md", _prune), ("archive the old logs", _archive_logs)):
        try:
            job(folder, settings, today, dry_run, report)
        except rewriting.InUse as error:
            report.problems.append(f"cannot {what}: {error}. The next pass tries again")
        except OSError as error:
            report.problems.append(f"cannot {what}: {describe(error)}")
        except UnicodeError:
            report.problems.append(f"cannot {what}: it starts as UTF-16 but does not go on so. Save it again")
    return report


def _prune(folder: Folder, settings: Persona, today: date, dry_run: bool, report: Report) -> None:
    if folder.fence and not os.path.lexists(folder.root):
        return
    with rewriting.real_place(folder.file(files.MEMORY), folder.fence) as place:
        _prune_at(place, folder, settings, today, dry_run, report)


def _prune_at(path: Path, folder: Folder, settings: Persona, today: date, dry_run: bool, report: Report) -> None:
    if not dry_run:
        rewriting.carry_over(path, folder)
    data = files.read_bytes(path, folder.fence)
    if len(data) <= settings.memory_size:
        return
    kept, leaving = plan(data, today - timedelta(seconds=settings.keep_entries))
    if leaving and not dry_run:
        rewriting.wait_for_writers(path, folder.fence)
        _archive_entries(folder, leaving)
        rewriting.swap(path, folder.fence, data, kept)
        rewriting.carry_over(path, folder)
    report.pruned += (one_line(decode(entry.source.splitlines()[0])) for entry in leaving)


def _archive_entries(folder: Folder, leaving: Sequence[Leaving]) -> None:
    """In a file for each month, under the headings that they had."""
    months: dict[Path, list[Leaving]] = {}
    for entry in leaving:
        months.setdefault(folder.archive / f"MEMORY-{entry.day:%Y-%m}.md", []).append(entry)
    for path, group in months.items():
        there = b"\n" + files.read_bytes(path, folder.fence)
        new = [entry for entry in group if b"\n" + rewriting.ended(entry.source) not in there]
        parts = []
        # A bullet that follows a section would become part of it, so it gets its heading again.
        for (heading, _), run in groupby(new, lambda entry: (entry.heading, entry.source.lstrip()[:1] in b"-*+")):
            parts += [f"\n# {heading or 'Archived'}\n\n".encode(), *(rewriting.ended(entry.source) for entry in run)]
        text = b"".join(parts)
        # Even when nothing is new: what a crashed pass left may lack its fsync.
        folder.fence.append(path, text.removeprefix(b"\n") if there == b"\n" else text)


def _archive_logs(folder: Folder, settings: Persona, today: date, dry_run: bool, report: Report) -> None:
    before = today - timedelta(seconds=settings.keep_logs)
    old = [folder.logs_folder / log.name for log in folder.logs if log.day < before]
    # A link that is moved may lead nowhere, and what it leads to is not ours to move.
    fence = folder.fence
    for path in (path for path in old if path.is_file() and not path.is_symlink()):
        if not dry_run:
            fence.make_folder(folder.archive)
            with fence.place(path) as source, fence.place(folder.archive / path.name) as target:
                durable.disk.rename(source, rewriting.free_name(target))
        report.archived.append(one_line(path.name))
    if report.archived and not dry_run:  # Once for all: until then, a crash leaves each in one place or the other.
        for changed in (folder.archive, folder.logs_folder):
            with fence.hold(changed) as held:
                durable.sync_folder(held)
