"""The persona files, daily logs and archive in one folder.

Invariant: these files are the user's. This module only creates or appends to them, in the encoding and line
ending that they have, and a file that cannot be read raises OSError: it is never taken for an empty one.
"""

import codecs
import errno
import os
import re
import stat
from bisect import bisect_left
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from heartbeatd.base.paths import AgentPaths, shipped
from heartbeatd.base.text import decode, mend
from heartbeatd.config.agent import Settings
from heartbeatd.config.persona import Persona
from heartbeatd.plugins.memory import advisor_switch, apart, markdown, unfinished
from heartbeatd.store.fence import NO_FENCE, Fence

SOUL, USER, MEMORY = "SOUL.md", "USER.md", "MEMORY.md"
SUFFIXES = (".md", ".markdown")
_LOG_NAME = re.compile(r"(?:daily[-_])?(\d{4}-\d\d-\d\d)(?:[-_. ].*)?\.(?:md|markdown)", re.IGNORECASE)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_MOST_READ = 2 << 20
_LARGE_WEEK = 512 * 1024  # Up to this, the marks of each log are kept, and only a changed one is read again.
_WIDE = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class Log(NamedTuple):
    """A daily log, known by its file's name."""

    day: date
    name: str


class OpenWork(NamedTuple):
    """The open items of the recent logs, in short."""

    number: int
    listed: str
    errors: list[OSError]


class Folder:
    """Make one for each piece of work: it lists the logs once."""

    def __init__(self, root: Path, fence: Fence = NO_FENCE) -> None:
        self.root = root
        self.fence = replace(fence, link_suffixes=SUFFIXES)  # Else a note could be written to a script.
        self.logs_folder = root / "memory"
        self.archive = self.logs_folder / "archive"

    @classmethod
    def of(cls, paths: AgentPaths, settings: Settings) -> "Folder":
        """An agent's workspace."""
        return cls(settings.workspace_of(paths), settings.fence_of(paths))

    def file(self, name: str) -> Path:
        """One of the three persona files, which some workspaces spell in lower case."""
        spellings = (each for each in (name, name.lower(), name.capitalize()) if os.path.lexists(f"{self.root}/{each}"))
        return self.root / next(spellings, name)

    def is_on(self, settings: Persona) -> bool:
        return os.path.lexists(self.file(SOUL)) if settings.enabled is None else settings.enabled

    def write_templates(self) -> list[str]:
        """Returns the names of those that were missing."""
        self.fence.make_folder(self.logs_folder)
        templates = {name: shipped(f"etc/workspace/{name}").read_bytes() for name in (SOUL, USER, MEMORY)}
        return [name for name, text in templates.items() if self.fence.create(self.file(name), text)]

    def advisor_is_on(self) -> bool:
        path = self.file(USER)
        read_bytes(path, self.fence, 2)  # A link that leads nowhere has the stamp of no file at all.
        return _says_advisor_is_on(path, self.fence, stamp(path))

    @cached_property
    def logs(self) -> list[Log]:
        return _logs_in(self.logs_folder, self.fence)

    def log_for(self, day: date) -> Path:
        """Named as the workspace names its newest log. One with a topic in its name counts only if all have one."""
        logs = self.logs or _logs_in(self.archive, self.fence)
        plain = (log for log in reversed(logs) if log.day <= day and log.name.endswith(f"{log.day}.md"))
        model = next(plain, logs[-1] if logs else None)
        return self.logs_folder / (f"{day}.md" if model and model.name[0].isdigit() else f"daily-{day}.md")

    def unfinished(self, today: date) -> tuple[list[unfinished.Item], list[OSError]]:
        """The open items, and the errors of the logs that could not be read."""
        found, errors = [], []
        for log in self._recent_logs(today):
            try:
                path = self.logs_folder / log.name
                found.append((log.day, _marks_in(path, self.fence, stamp(path))))
            except OSError as error:
                errors.append(error)
        return unfinished.still_open(found, today), errors

    def open_work(self, today: date) -> OpenWork:
        """What the daemon shows of `unfinished`, which can be too much for it to hold."""
        try:
            paths = tuple(self.logs_folder / log.name for log in self._recent_logs(today))
            return _open_work(self.root, self.fence, today, paths, tuple(map(cache_key, paths)))
        except OSError as error:
            return OpenWork(0, "", [error])

    def _recent_logs(self, today: date) -> list[Log]:
        first = bisect_left(self.logs, today - timedelta(unfinished.DAYS_BACK), key=lambda log: log.day)
        return [log for log in self.logs[first:] if log.day <= today]


def log_named(name: str) -> Log | None:
    with suppress(ValueError):
        return Log(date.fromisoformat(found[1]), name) if (found := _LOG_NAME.fullmatch(name)) else None
    return None


def stamp(path: Path | str) -> int:
    """Changes whenever the file does. 0 if there is none."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return 0
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def cache_key(path: Path) -> object:
    """Its stamp. A file that cannot be looked at is tried afresh every time."""
    try:
        return stamp(path)
    except OSError:
        return object()


def read_bytes(path: Path, fence: Fence, most: int | None = None) -> bytes:
    """Nothing if there is no such file. Of one that is larger than `most`, its two ends."""
    if not os.path.lexists(path):
        return b""
    if not stat.S_ISREG(path.stat().st_mode):
        raise OSError(errno.EINVAL, "not a regular file", str(path))
    if most is None:
        return fence.read(path)
    with fence.open(path) as file:
        if os.fstat(file.fileno()).st_size <= most:
            return file.read(most)
        start = file.read(most // 2)
        file.seek(-(most // 2), os.SEEK_END)
        return start + file.read(most // 2)


def read_lines(path: Path, fence: Fence, most: int = _MOST_READ) -> list[str]:
    return lines_of(read_bytes(path, fence, most))


def lines_of(data: bytes) -> list[str]:
    """Without the colour codes that a command's output brings into a log."""
    return markdown.split_lines(_COLOUR.sub("", decode(data)))


def wide_codec(data: bytes) -> str | None:
    return _WIDE.get(data[:2])


def append(path: Path, fence: Fence, text: str) -> None:
    """Add lines. If they open with a heading, a blank line comes first."""
    start = read_bytes(path, fence, 8192)
    known = decode(start)
    gap = "\n" if text.startswith("#") and known.strip() else ""
    text = gap + mend(text).rstrip("\n") + "\n"
    newline = "\r\n" if "\r\n" in known else "\n"
    if codec := wide_codec(start):  # `durable.append` would mend its last line with a narrow newline.
        text = text if known.endswith("\n") else f"\n{text}"
        fence.edit(path, read_bytes(path, fence) + text.replace("\n", newline).encode(codec))
    else:
        fence.append(path, text.replace("\n", newline).encode())


def _logs_in(folder: Path, fence: Fence) -> list[Log]:
    """Oldest first."""
    try:
        return _logs_among(tuple(fence.names_in(folder)))
    except FileNotFoundError:
        return []


@lru_cache(maxsize=2)
def _logs_among(names: tuple[str, ...]) -> list[Log]:
    return sorted(filter(None, map(log_named, names)))


@lru_cache(maxsize=1)
def _says_advisor_is_on(path: Path, fence: Fence, stamp: int) -> bool:
    return apart.call([path], _read_advisor_switch, path, fence)


def _read_advisor_switch(path: Path, fence: Fence) -> bool:
    return advisor_switch.is_on(read_lines(path, fence))


@lru_cache(maxsize=1)
def _open_work(root: Path, fence: Fence, today: date, paths: tuple[Path, ...], keys: tuple[object, ...]) -> OpenWork:
    return apart.call(paths, _read_open_work, root, fence, today, over=_LARGE_WEEK)


def _read_open_work(root: Path, fence: Fence, today: date) -> OpenWork:
    items, errors = Folder(root, fence).unfinished(today)
    return OpenWork(len(items), unfinished.as_list(items), [error.with_traceback(None) for error in errors])


@lru_cache(maxsize=32)
def _marks_in(path: Path, fence: Fence, stamp: int) -> tuple[unfinished.Mark, ...]:
    return apart.call([path], _read_marks, path, fence)


def _read_marks(path: Path, fence: Fence) -> tuple[unfinished.Mark, ...]:
    return tuple(unfinished.marks(read_lines(path, fence)))
