"""What a worktree needs beyond its checkout: copies of ignored files, and the `setup` command.

Neither is a run's work, so what they leave is listed in the worktree's own git folder, and kept out of its commits.
"""

import glob
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import decode, one_line
from heartbeatd.config.worktree import Worktree
from heartbeatd.plugins.sandbox.guard import FURNISHINGS
from heartbeatd.plugins.worktrees.repository import Repository, git_folder_of
from heartbeatd.store import durable
from heartbeatd.system.git import Command, Git, joined, split

log = logging.getLogger(__name__)

# The project's own instructions and settings apply, also where they are not committed.
_OF_CLAUDE_CODE = ("CLAUDE.md", "CLAUDE.local.md", ".mcp.json", ".claude/settings.json", ".claude/settings.local.json")


class Furnishings(NamedTuple):
    """By path from the worktree's top."""

    copies: list[str]
    from_setup: dict[str, list[int]]  # With the stamp that each had then.
    sources: dict[str, list[int]]  # The stamps of the owner's files that the copies depend on.

    @classmethod
    def of(cls, folder: Path) -> "Furnishings":
        try:
            return cls(*json.loads(_list_of(folder).read_bytes()))
        except FileNotFoundError:
            return cls([], {}, {})
        except (ValueError, TypeError):
            raise HeartbeatError(f"cannot tell work from copies, since {_list_of(folder)} is damaged") from None

    def untouched(self, folder: Path, paths: Iterable[str]) -> set[str]:
        return {path for path in paths if self.from_setup.get(path) == _stamp(folder / path)}


def is_furnished(folder: Path) -> bool:
    """It tells a worktree of ours from one that is half made, cut off from its repository, or somebody else's."""
    try:
        return _list_of(folder).is_file()
    except OSError:
        return False


def edited(git: Git) -> set[str]:
    """What has changed in a worktree since it was furnished."""
    changed = git.changed()
    return set(changed) - Furnishings.of(git.folder).untouched(git.folder, changed)


def furnish(repository: Repository, folder: Path, settings: Worktree, is_hidden: Callable[[Path], bool]) -> None:
    git, working_folder = repository.git.at(folder), folder / repository.prefix
    working_folder.mkdir(parents=True, exist_ok=True)
    if repository.prefix.parts and git.answer("--no-literal-pathspecs", "check-ignore", f"./{repository.prefix}"):
        raise HeartbeatError(
            f"cannot use [worktree]: {repository.top} ignores the workspace, so no work would be committed. "
            f"Run `git init` in {repository.workspace}"
        )
    tracked = set(split(git("ls-files", "-z", "--recurse-submodules")))
    copies = sorted({*_named(repository, settings), *_included(repository)} - tracked)
    for path in [
        each for each in copies if not _is_direct(git, repository.top, each) or is_hidden(repository.top / each)
    ]:
        log.warning("%s is not copied into the worktree: the sandbox hides it, or a link leads to it", one_line(path))
        copies.remove(path)
    sources = _sources(repository, settings, copies)
    for path in set(Furnishings.of(folder).copies) - tracked - set(copies):  # The owner has deleted it.
        if _is_direct(git, folder, path):
            (folder / path).unlink(missing_ok=True)
    try:
        _copy(repository, folder, copies)
        if settings.setup:
            _run_setup(git.at(working_folder), settings)
    finally:  # What a failed setup leaves is no work either.
        _write_lists(repository, folder, copies, sources)


def is_current(repository: Repository, folder: Path, settings: Worktree) -> bool:
    """Whether the owner's files are as they were when copied. It starts no process, since a message waits for it."""
    furnishings = Furnishings.of(folder)
    return furnishings.sources == _sources(repository, settings, furnishings.copies)


def _write_lists(repository: Repository, folder: Path, copies: list[str], sources: dict[str, list[int]]) -> None:
    """Each submodule has its own."""
    changed = set(repository.git.at(folder).changed())
    for path, _, owners in repository.submodules(folder):
        changed.discard(path)
        if owners.has_worktree(folder / path):
            inside = [each.removeprefix(f"{path}/") for each in copies if each.startswith(f"{path}/")]
            _write_lists(owners, folder / path, inside, {})
    from_setup = {path: _stamp(folder / path) for path in changed}
    durable.replace(_list_of(folder), json.dumps(Furnishings(copies, from_setup, sources)).encode())


def _sources(repository: Repository, settings: Worktree, copies: list[str]) -> dict[str, list[int]]:
    """A new match of `.worktreeinclude` shows where the pattern points. To look deeper would take a walk."""
    paths = {*copies, *_named(repository, settings)}
    for folder in {Path(), repository.prefix}:
        if (listing := repository.top / folder / ".worktreeinclude").is_file():
            for line in (listing.name, *os.fsdecode(listing.read_bytes()).splitlines()):
                matches = glob.glob(line.strip().strip("/"), root_dir=listing.parent, include_hidden=True)
                paths.update(str(folder / match) for match in matches if match != ".git")
    return {path: _stamp(repository.top / path) for path in paths if _is_direct(repository.git, repository.top, path)}


def _is_direct(git: Git, top: Path, path: str) -> bool:
    """Where a confined agent writes, neither a link nor `..` may lead to its folder."""
    return not git.is_wary or Path(os.path.realpath((top / path).parent)) == (top.resolve() / path).parent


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
        if not _is_direct(repository.git, folder, path):
            log.warning("%s is not copied into the worktree: a link is in its way", one_line(path))
        elif _stamp(source) != _stamp(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            if repository.git.is_wary:
                _copy_as_it_is(source, target)
            else:  # A link to a file is followed, since a relative one would lead nowhere from here.
                shutil.copy2(source, target, follow_symlinks=source.is_file())


def _copy_as_it_is(source: Path, target: Path) -> None:
    """A link stays a link. A file is judged once it is open, since the agent may be swapping it for one."""
    if source.is_symlink():
        target.symlink_to(source.readlink())
        return
    with open(os.open(source, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
        if (held := Path(f"/proc/self/fd/{file.fileno()}")).readlink() != source:
            raise HeartbeatError(f"{source} was replaced while it was copied")
        shutil.copy2(held, target)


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
    return git_folder_of(folder) / FURNISHINGS
