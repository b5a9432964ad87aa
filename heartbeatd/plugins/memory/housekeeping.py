"""Moving old entries and old daily logs to the archive. The caller sees to it that no run is under way.

Invariant: every line is in its file or in the archive, at every moment. Entries are in the archive before MEMORY.md is
replaced, and are not archived twice if a crash comes between. Others append without a lock, so the replaced file keeps
a hidden name until its last writer has gone and what it gained is carried over; after a crash the next pass does that.
"""

import codecs
import os
import re
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, timedelta
from itertools import chain, count, groupby
from pathlib import Path
from typing import NamedTuple

import msgspec

from heartbeatd.base.errors import describe
from heartbeatd.base.text import decode, one_line
from heartbeatd.config.persona import Persona
from heartbeatd.plugins.memory import apart, entries, files
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.store import durable, records
from heartbeatd.store.fence import Fence
from heartbeatd.store.locks import has_writers

_WAIT_FOR_WRITERS = 0.5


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
    codec = files.wide_codec(data)
    narrow = data.decode(codec).encode() if codec else data
    body = narrow.removeprefix(codecs.BOM_UTF8)
    lines = body.splitlines(keepends=True)
    kept, leaving, at = [narrow[: len(narrow) - len(body)]], [], 0
    for stale in entries.stale([decode(line.rstrip(b"\r\n")) for line in lines], before):
        kept += lines[at : stale.start]
        leaving.append(Leaving(stale.day, stale.heading, b"".join(lines[stale.start : stale.end])))
        at = stale.end
    rest = b"".join(kept + lines[at:])
    return Pruning(rest.decode().encode(codec) if codec else rest, leaving)


def _tidy(folder: Folder, settings: Persona, today: date, dry_run: bool) -> Report:
    report = Report()
    for what, job in (("prune MEMORY.md", _prune), ("archive the old logs", _archive_logs)):
        try:
            job(folder, settings, today, dry_run, report)
        except OSError as error:
            report.problems.append(f"cannot {what}: {describe(error)}")
        except UnicodeError:
            report.problems.append(f"cannot {what}: it starts as UTF-16 but does not go on so. Save it again")
    return report


def _prune(folder: Folder, settings: Persona, today: date, dry_run: bool, report: Report) -> None:
    if folder.fence and not os.path.lexists(folder.root):
        return
    with folder.fence.place(folder.file(files.MEMORY), follow=True) as place:
        _prune_at(place if folder.fence else Path(os.path.realpath(place)), folder, settings, today, dry_run, report)


def _prune_at(path: Path, folder: Folder, settings: Persona, today: date, dry_run: bool, report: Report) -> None:
    if not dry_run:
        _carry_over(path, folder)
    data = files.read_bytes(path, folder.fence)
    if len(data) <= settings.memory_size:
        return
    kept, leaving = plan(data, today - timedelta(seconds=settings.keep_entries))
    if leaving and not dry_run:
        if not _writers_leave(path, folder.fence):
            raise OSError(f"another program has {os.path.realpath(path)} open for writing. The next pass tries again")
        _archive_entries(folder, leaving)
        _swap(path, folder.fence, data, kept)
        _carry_over(path, folder)
    report.pruned += (one_line(decode(entry.source.splitlines()[0])) for entry in leaving)


def _archive_entries(folder: Folder, leaving: Sequence[Leaving]) -> None:
    """In a file for each month, under the headings that they had."""
    months: dict[Path, list[Leaving]] = {}
    for entry in leaving:
        months.setdefault(folder.archive / f"MEMORY-{entry.day:%Y-%m}.md", []).append(entry)
    for path, group in months.items():
        there = b"\n" + files.read_bytes(path, folder.fence)
        new = [entry for entry in group if b"\n" + _ended(entry.source) not in there]
        parts = []
        # A bullet that follows a section would become part of it, so it gets its heading again.
        for (heading, _), run in groupby(new, lambda entry: (entry.heading, entry.source.lstrip()[:1] in b"-*+")):
            parts += [f"\n# {heading or 'Archived'}\n\n".encode(), *(_ended(entry.source) for entry in run)]
        text = b"".join(parts)
        # Even when nothing is new: what a crashed pass left may lack its fsync.
        folder.fence.append(path, text.removeprefix(b"\n") if there == b"\n" else text)


def _swap(path: Path, fence: Fence, data: bytes, kept: bytes) -> None:
    draft = path.with_name(f".{path.name}.new")
    old = _old_name(path, data)
    status = path.stat()
    durable.replace(draft, kept, status.st_mode & 0o777)
    with suppress(OSError):
        os.chown(draft, status.st_uid, status.st_gid, follow_symlinks=False)
    with suppress(OSError):  # Some file systems have no hard links. There, the check below has to do.
        os.link(path, old, follow_symlinks=False)
        durable.sync_folder(path.parent)
    now = fence.read(path)
    is_unedited = (now.startswith(data) and os.path.samefile(path, old)) if old.exists() else now == data
    if not is_unedited:
        durable.remove(draft)
        durable.remove(old)
        raise OSError(f"{os.path.realpath(path)} was edited meanwhile. The next pass tries again")
    durable.rename(draft, path)


def _carry_over(path: Path, folder: Folder) -> None:
    """Append to the file what was written to its forerunner after that was read."""
    for name in os.listdir(path.parent) if path.parent.is_dir() else ():
        if not (found := re.fullmatch(rf"\.{re.escape(path.name)}\.(\d+)-(\d+)\.old", name)):
            continue
        old, length = path.with_name(name), int(found[1])
        if path.exists() and os.path.samefile(path, old):
            durable.remove(old)
            continue
        is_final = _writers_leave(old, folder.fence)
        data = folder.fence.read(old)
        if zlib.crc32(data[:length]) != int(found[2]):  # It was rewritten, so there is no telling what is new.
            folder.fence.create(_free_name(folder.archive / "MEMORY-edited.md"), data)
        elif gained := data[length:]:
            _append_once(path, folder.fence, gained, files.wide_codec(data))
        if is_final:
            durable.remove(old)
        else:
            durable.rename(old, _old_name(path, data))


def _append_once(path: Path, fence: Fence, gained: bytes, codec: str | None) -> None:
    if codec:
        files.append(path, fence, gained.decode(codec, "replace").replace("\r\n", "\n"))
    else:
        is_there = records.size_of(path) and b"\n" + _ended(gained) in b"\n" + fence.read(path)
        fence.append(path, b"" if is_there else _ended(gained))


def _archive_logs(folder: Folder, settings: Persona, today: date, dry_run: bool, report: Report) -> None:
    before = today - timedelta(seconds=settings.keep_logs)
    old = [folder.logs_folder / log.name for log in folder.logs if log.day < before]
    # A link that is moved may lead nowhere, and what it leads to is not ours to move.
    fence = folder.fence
    for path in (path for path in old if path.is_file() and not path.is_symlink()):
        if not dry_run:
            fence.make_folder(folder.archive)
            with fence.place(path) as source, fence.place(folder.archive / path.name) as target:
                durable.disk.rename(source, _free_name(target))
        report.archived.append(one_line(path.name))
    if report.archived and not dry_run:  # Once for all: until then, a crash leaves each in one place or the other.
        for changed in (folder.archive, folder.logs_folder):
            with fence.hold(changed) as held:
                durable.sync_folder(held)


def _old_name(path: Path, data: bytes) -> Path:
    """The hidden name of a replaced file says how much of it was read."""
    return path.with_name(f".{path.name}.{len(data)}-{zlib.crc32(data)}.old")


def _free_name(path: Path) -> Path:
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(name for name in chain([path], numbered) if not os.path.lexists(name))


def _writers_leave(path: Path, fence: Fence) -> bool:
    give_up = time.monotonic() + _WAIT_FOR_WRITERS
    with fence.hold(path) as held:
        while has_writers(held):
            if time.monotonic() > give_up:
                return False
            time.sleep(0.002)
    return True


def _ended(lines: bytes) -> bytes:
    return lines if lines.endswith(b"\n") else lines + b"\n"
