"""What a worktree needs beyond its checkout: copies of ignored files, and the `setup` command.

Neither is a run's work, so what they leave is listed in the worktree's own git folder, and kept out of its commits.
"""

import glob
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import decode, one_line
from heartbeatd.config.worktree import Worktree
from heartbeatd.plugins.worktrees.repository import Repository, git_folder_of
from heartbeatd.store import durable
from heartbeatd.system.git import Command, Git, joined, split

# The project's own instructions and settings apply, also where they are not committed.
_OF_CLAUDE_CODE = ("CLAUDE.md", "CLAUDE.local.md", ".mcp.json", ".claude/settings.json", ".claude/settings.local.json")


class Furnishings(NamedTuple):
    """By path from the worktree's top."""

    copies: list[str]
    from_setup: dict[str, list[int]]  # With the stamp that each had then.

    @classmethod
    def of(cls, folder: Path) -> "Furnishings":
        try:
            return cls(*json.loads(_list_of(folder).read_bytes()))
        except FileNotFoundError:
            return cls([], {})

    def left_out(self, folder: Path, changed: list[str]) -> set[str]:
        """A copy may be a secret, so it stays out even when a run has edited it."""
        untouched = {path for path in changed if self.from_setup.get(path) == _stamp(folder / path)}
        return untouched | set(self.copies)


def furnish(repository: Repository, folder: Path, settings: Worktree) -> None:
    git, working_folder = repository.git.at(folder), folder / repository.prefix
    working_folder.mkdir(parents=True, exist_ok=True)
    wanted = {*_named(repository, settings), *_included(repository)}
    copies = sorted(wanted - set(split(git("ls-files", "-z"))))
    _copy(repository, folder, copies)
    if settings.setup:
        _run_setup(git.at(working_folder), settings)
    from_setup = {path: _stamp(folder / path) for path in git.changed()}
    durable.replace(_list_of(folder), json.dumps(Furnishings(copies, from_setup)).encode())


def is_current(repository: Repository, folder: Path, settings: Worktree) -> bool:
    """Whether the copies are still as the owner has them. It starts no process, since a message waits for it."""
    paths = {
        *Furnishings.of(folder).copies,
        *(path for path in _named(repository, settings) if not os.path.lexists(folder / path)),
    }
    return all(_stamp(repository.top / path) == _stamp(folder / path) for path in paths)


def _named(repository: Repository, settings: Worktree) -> Iterator[str]:
    """Those of `copy`, from the workspace. A folder stands for all that is in it."""
    for pattern in (*_OF_CLAUDE_CODE, *settings.copy):
        for name in glob.glob(pattern, root_dir=repository.workspace, recursive=True, include_hidden=True):
            path = Path(os.path.normpath(repository.top / repository.prefix / name))
            if not path.is_relative_to(repository.top):
                raise HeartbeatError(f"[worktree] copy names {pattern}, which is outside the repository")
            inside = path.rglob("*") if path.is_dir() and not path.is_symlink() else [path]
            files = (each.relative_to(repository.top) for each in inside if each.is_symlink() or each.is_file())
            yield from (str(file) for file in files if ".git" not in file.parts)


def _included(repository: Repository) -> list[str]:
    """Those that match `.worktreeinclude` and are ignored, as Claude Code's own worktrees have it."""
    if not any((folder / ".worktreeinclude").is_file() for folder in (repository.top, repository.workspace)):
        return []
    git = repository.git
    matching = split(git("ls-files", "-z", "--others", "--ignored", "--exclude-per-directory=.worktreeinclude"))
    asked = joined(f"./{path}" for path in matching if not path.endswith("/"))
    _, ignored, _ = git.attempt("--no-literal-pathspecs", "check-ignore", "-z", "--stdin", stdin=asked)
    return [path.removeprefix("./") for path in split(os.fsdecode(ignored))]


def _copy(repository: Repository, folder: Path, paths: list[str]) -> None:
    for path in paths:
        source, target = repository.top / path, folder / path
        if _stamp(source) != _stamp(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            # A link to a file is followed, since a relative one would lead nowhere from here.
            shutil.copy2(source, target, follow_symlinks=source.is_file())


def _run_setup(git: Git, settings: Worktree) -> None:
    status, output, errors = git.run(
        Command(["/bin/sh", "-c", settings.setup], git.env, git.folder, settings.setup_limit)
    )
    if status != 0:
        how = f"did not finish within {settings.setup_limit!s}" if status is None else f"exited with status {status}"
        raise HeartbeatError(f"[worktree] setup {how}. {one_line(decode(errors or output)[-500:], 500)}".strip())


def _stamp(path: Path) -> list[int]:
    try:
        status = path.stat() if path.is_file() else path.lstat()
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns]


def _list_of(folder: Path) -> Path:
    return git_folder_of(folder) / "heartbeat-furnishings.json"
