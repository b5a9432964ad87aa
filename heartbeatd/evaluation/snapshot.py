"""A copy of a workspace from which nothing leads back to it.

Invariant: the workspace is only read. The copy lies in the evaluation's scratch folder, and goes with that.
"""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.evaluation import unhooking
from heartbeatd.store.fence import Fence
from heartbeatd.system.git import Git, GitError

MOST_FILES = 20_000
MOST_MB = 200
_COMMITS = 10
_CLAUDE_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")
_LEFT_OUT = (".git", "node_modules", "__pycache__")
_MARKS_OF_A_CACHE = ("pyvenv.cfg", "CACHEDIR.TAG")


class Snapshot:
    """A link within the workspace stays a link, within the copy. One that leads out becomes a copy of its target."""

    def __init__(self, workspace: Path, fence: Fence, copy: Path) -> None:
        self.troubles: list[str] = []
        self._workspace = Path(os.path.realpath(workspace))
        self._fence = fence
        self._copy = copy

    def take(self) -> None:
        if not self._workspace.is_dir():
            raise HeartbeatError(f"cannot copy the workspace: {self._workspace} is not a folder. Create it")
        listed = self._list()
        self._copy.mkdir()
        if os.path.lexists(self._workspace / ".git"):
            self._clone()
        for name, real, status in listed:
            self._bring(self._copy / name, real, status)
        for settings in _CLAUDE_SETTINGS:
            unhooking.remove_from(self._copy / settings)

    def _list(self) -> list[tuple[Path, Path, os.stat_result]]:
        """Before anything is copied, so that a huge workspace is refused at once."""
        listed, size = [], 0
        for name, real, status in self._walk(Path(), (self._workspace,)):
            listed.append((name, real, status))
            size += status.st_size if stat.S_ISREG(status.st_mode) else 0
            if len(listed) > MOST_FILES or size > MOST_MB << 20:
                raise HeartbeatError(
                    f"cannot copy {self._workspace} for each run: it is over the limit of {MOST_FILES:,} files or "
                    f"{MOST_MB} MB (reached at {name}). To leave a folder out, put a file named CACHEDIR.TAG in it"
                )
        return listed

    def _walk(self, inside: Path, trail: tuple[Path, ...]) -> Iterator[tuple[Path, Path, os.stat_result]]:
        """Each name in the copy, with the real path and status. `trail` has the real folders that led here."""
        try:
            names = sorted(set(self._fence.names_in(trail[-1])) - set(_LEFT_OUT))
        except OSError as error:
            self.troubles.append(describe(error))
            return
        for name in names:
            path = trail[-1] / name
            real = Path(os.path.realpath(path))
            try:
                status = path.lstat() if real.is_relative_to(self._workspace) else real.stat()
            except OSError as error:
                self.troubles.append(describe(error))
                continue
            if not stat.S_ISDIR(status.st_mode):
                yield inside / name, real, status
            elif not any(each.is_relative_to(real) for each in (*trail, self._copy)) and not _is_a_cache(real):
                yield inside / name, real, status
                yield from self._walk(inside / name, (*trail, real))

    def _bring(self, target: Path, real: Path, status: os.stat_result) -> None:
        if stat.S_ISDIR(status.st_mode):
            target.mkdir()
        elif stat.S_ISLNK(status.st_mode):
            target.symlink_to(os.path.relpath(self._copy / real.relative_to(self._workspace), target.parent))
        elif stat.S_ISREG(status.st_mode):
            try:
                source = self._fence.open(real)
            except OSError as error:
                self.troubles.append(describe(error))
                return
            with source, target.open("xb") as copy:
                shutil.copyfileobj(source, copy)
            target.chmod(status.st_mode & 0o777 | 0o600)
            os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))

    def _clone(self) -> None:
        """The last commits, in a repository of its own that has no hooks, and no remote to push to."""
        clone = ("clone", "--no-checkout", "--template=", f"--depth={_COMMITS}", self._workspace.as_uri(), ".")
        git = Git(self._copy, {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"})
        try:
            for command in (clone, ("remote", "remove", "origin"), ("reset", "--quiet")):
                git(*command)
        except GitError as error:
            self.troubles.append(f"its git history: {error}")
            shutil.rmtree(self._copy / ".git", ignore_errors=True)


def copy_settings(workspace: Path, fence: Fence, copy: Path) -> None:
    """A copy that has only Claude Code's settings, which may name the key or the endpoint."""
    (copy / ".claude").mkdir(parents=True)
    for name in _CLAUDE_SETTINGS:
        with suppress(FileNotFoundError, NotADirectoryError):
            (copy / name).write_bytes(fence.read(workspace / name))
            unhooking.remove_from(copy / name)


def fingerprint(copy: Path) -> str:
    """Of every name and content. Git's own files are left out, since no two clones are alike."""
    whole = hashlib.sha256()
    for folder, folders, files in os.walk(copy):
        folders[:] = sorted(set(folders) - {".git"})
        for path in (Path(folder, name) for name in sorted((*folders, *files))):
            content = (
                os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes() if path.is_file() else b""
            )
            whole.update(os.fsencode(path.relative_to(copy)) + b"\0" + hashlib.sha256(content).digest())
    return whole.hexdigest()


def _is_a_cache(folder: Path) -> bool:
    return any(os.path.exists(folder / mark) for mark in _MARKS_OF_A_CACHE)
