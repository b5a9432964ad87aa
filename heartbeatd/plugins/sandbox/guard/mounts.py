"""Read-only mounts over what git and Claude Code would run. What is missing is made, where that changes nothing."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from heartbeatd.plugins.sandbox.guard import git_config, places
from heartbeatd.plugins.sandbox.guard.linked import is_real, make_file, make_folder
from heartbeatd.system.bubblewrap import Mount

IsWritable = Callable[[Path], bool]


def for_repository(checkout: Path, is_writable: IsWritable) -> list[Mount]:
    """The checkout may lie above the writable folders. For a bare repository it is the git folder."""
    is_bare = not os.path.lexists(checkout / ".git")
    git_folder = checkout if is_bare else places.git_folder_of(checkout)
    paths = list(places.of_git(git_folder, checkout))
    if os.path.isfile(checkout / ".git"):
        paths.append(checkout / ".git")
    reopened = []
    if is_writable(git_folder) and os.path.isfile(git_folder / "HEAD"):
        for each in (git_folder, *_modules_of(git_folder)):
            paths += _of_git_folder(each, may_add=not is_bare)
        if git_folder.parent.name == "worktrees":  # Both it and its repository are writable, so it can commit.
            reopened.append(Mount("write", git_folder))
    return [*reopened, *_read_only(paths, is_writable)]


def for_claude_code(folder: Path, is_writable: IsWritable) -> list[Mount]:
    if is_writable(folder):
        make_folder(folder / ".claude")
    return _read_only((*places.of_claude_code(folder), *git_config.owners_files()), is_writable)


def _of_git_folder(folder: Path, may_add: bool) -> list[Path]:
    if may_add and places.common_of(folder) == folder:
        names = {entry.name for entry in git_config.read(folder / "config")}
        for name in ("hooks", "worktrees", "objects/info"):
            make_folder(folder / name)
        make_file(folder / "config")
        if "extensions.worktreeconfig" in names:  # Else git does not read it.
            make_file(folder / "config.worktree")
        if "core.worktree" not in names:  # With a `commondir`, git would ignore that setting.
            make_file(folder / "commondir", "./\n")
    return [folder / name for name in (*places.CONFIGS, "hooks", "commondir", "gitdir", "worktrees", "objects/info")]


def _modules_of(git_folder: Path) -> Iterator[Path]:
    for folder, inside, files in os.walk(git_folder / "modules") if is_real(git_folder / "modules") else ():
        if "HEAD" in files:
            yield Path(folder)
            inside[:] = [name for name in inside if name == "modules"]


def _read_only(paths: Iterable[Path], is_writable: IsWritable) -> list[Mount]:
    """A link cannot be mounted on, so it is what a link leads to. The inspection sees if one was swapped."""
    found = []
    for path in map(places.real, paths):
        found.append(path)
        if os.path.isdir(path) and os.access(path, os.R_OK):
            found += (places.real(Path(entry.path)) for entry in os.scandir(path) if entry.is_symlink())
    return [Mount("read", path) for path in dict.fromkeys(found) if is_writable(path) and is_real(path)]
