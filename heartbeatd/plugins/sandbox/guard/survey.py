"""One walk through a writable folder, for its repositories and all in it that could be run outside."""

import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from heartbeatd.base.digests import sha256
from heartbeatd.plugins.sandbox.guard import git_config, places

SET_ASIDE = ".set-aside"
LINK = "link to "
_OF_INTEREST = frozenset((".git", "HEAD", ".mcp.json", ".claude"))
# The folders of a bare repository that git uses. Anything else may be a project that only looks like one.
_GITS_OWN = frozenset(("objects", "refs", "logs", "info", "modules", "worktrees", "rebase-merge", "rebase-apply"))
# What `git rebase --continue` would run. A strategy with a slash in it is a path.
_LEFT_TO_RUN = {
    "rebase-merge/git-rebase-todo": re.compile(r"^\s*(x|exec)\s", re.MULTILINE),
    "rebase-merge/strategy": re.compile("/"),
    "sequencer/opts": re.compile("/"),
}


class Survey:
    """`tops` are where Claude Code may be started. `of_git` are parts of a git folder that lies elsewhere."""

    def __init__(self, root: Path, tops: Iterable[Path] = (), of_git: Iterable[Path] = ()) -> None:
        self.git_folders: set[Path] = set()
        self.checkouts: set[Path] = set()
        self.risks: dict[str, list[str]] = {}  # For a config its risky entries, and else one mark of the contents.
        self.configs: set[str] = set()
        self.pointers: set[str] = set()  # The risks that decide where else there are some.
        self._roots = (root, *of_git)
        self._watched: set[Path] = set()
        self._places = [path for top in tops for path in places.of_claude_code(top)]
        for folder in self._roots:
            self._walk(folder, is_gits=folder != root or ".git" in root.parts)
        for git_folder in self.git_folders:
            self._look_into(git_folder)
        for checkout in self.checkouts | {folder for folder in root.parents if os.path.lexists(folder / ".git")}:
            git_folder = places.git_folder_of(checkout)
            if git_folder not in self.git_folders and checkout in self.checkouts:
                self._note(checkout / ".git", is_pointer=True)
            self._places += places.of_git(git_folder, checkout)
        for path in (*self._places, *git_config.owners_files()):
            self._watch(path)

    def _walk(self, top: Path, is_gits: bool) -> None:
        """With plain strings, since it may pass a hundred thousand files while a message waits."""
        ahead = [(str(top), is_gits)]
        while ahead:
            folder, is_gits = ahead.pop()
            entries, is_bare = _entries(folder), False
            names = {entry.name for entry in entries}
            if not _OF_INTEREST.isdisjoint(names):
                is_bare = self._meet(Path(folder), names)
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    name = entry.name
                    ahead.append((entry.path, is_gits or name == ".git" or (is_bare and name in _GITS_OWN)))
                elif (is_gits or is_bare) and entry.is_symlink():  # git would write through it.
                    self._note(Path(entry.path))

    def _meet(self, folder: Path, names: set[str]) -> bool:
        """Says whether git would take it for a git folder."""
        if ".git" in names:
            self.checkouts.add(folder)
        self._places += (folder / name for name in places.WITH_COMMANDS if name.partition("/")[0] in names)
        if is_git_folder := "HEAD" in names and ("commondir" in names or {"objects", "refs"} <= names):
            self.git_folders.add(folder)
        return is_git_folder

    def _look_into(self, git_folder: Path) -> None:
        for config in (git_folder / name for name in places.CONFIGS):
            risky = [str(entry) for entry in git_config.read(config) if not self._is_harmless(entry, git_folder)]
            if _is_unreadable(config) or os.path.islink(config):
                self._watch(config)
            elif risky:
                self.risks[str(config)] = risky
                self.configs.add(str(config))
                self.pointers.add(str(config))
        if places.common_of(git_folder) not in self.git_folders or _is_unreadable(git_folder / "commondir"):
            self._note(git_folder / "commondir", is_pointer=True)
        alternates = git_folder / "objects/info/alternates"
        if not all(self._holds(git_folder / "objects" / line) for line in git_config.start_of(alternates).splitlines()):
            self._note(alternates)
        for name, pattern in _LEFT_TO_RUN.items():
            text = git_config.start_of(git_folder / name)
            if pattern.search(text) or len(os.fsencode(text)) > git_config.LARGEST_FILE:
                self._note(git_folder / name)
        if git_folder.name != ".git":
            self._places += places.of_git(git_folder, git_folder)

    def _is_harmless(self, entry: git_config.Entry, git_folder: Path) -> bool:
        return self._holds(git_folder / entry.value) if entry.name == "core.worktree" else entry.is_harmless

    def _holds(self, path: Path) -> bool:
        return "\0" not in str(path) and self._is_inside(places.real(path))

    def _is_inside(self, path: Path) -> bool:
        return any(path.is_relative_to(root) for root in self._roots)

    def _watch(self, path: Path) -> None:
        """It, the links on the way to it, and all that is in it."""
        ahead = [path]
        while ahead:
            for step in filter(self._is_inside, places.way_to(ahead.pop())):
                if step in self._watched or step in self._roots:
                    continue
                self._watched.add(step)
                if os.path.isdir(step) and not os.path.islink(step):
                    inside = (Path(entry.path) for entry in _entries(str(step)))
                    ahead += (each for each in inside if each.suffix != ".sample" and not _is_a_checkout(each))
                elif str(step) not in self.configs:
                    self._note(step)

    def _note(self, path: Path, is_pointer: bool = False) -> None:
        is_set_aside = path.name.endswith(SET_ASIDE) and not os.path.islink(path)
        if not is_set_aside and (mark := _mark_of(path)):
            self.risks[str(path)] = [mark]
            if is_pointer or mark.startswith(LINK) or path.name in ("settings.json", ".mcp.json"):
                self.pointers.add(str(path))


def _is_a_checkout(folder: Path) -> bool:
    """Claude Code keeps its own worktrees in `.claude`."""
    return folder.name == "worktrees" and folder.parent.name == ".claude"


def _is_unreadable(path: Path) -> bool:
    return os.path.lexists(path) and not (os.path.isfile(path) and os.access(path, os.R_OK))


def _entries(folder: str) -> list[os.DirEntry[str]]:
    """git can pass through a folder that cannot be listed, so such a one is opened up."""
    with suppress(OSError):
        try:
            return list(os.scandir(folder))
        except PermissionError:
            if (status := os.lstat(folder)).st_mode & stat.S_IXUSR:
                os.chmod(folder, status.st_mode | stat.S_IRUSR)
                return list(os.scandir(folder))
    return []


def _mark_of(path: Path) -> str:
    """It changes with the contents. Empty if nothing is there."""
    try:
        status = path.lstat()
        if stat.S_ISLNK(status.st_mode):
            return LINK + os.readlink(path)
    except OSError:
        return ""
    if stat.S_ISDIR(status.st_mode):
        return ""
    if status.st_size > git_config.LARGEST_FILE or _is_unreadable(path):
        return f"{status.st_mode:o} {status.st_ctime_ns}"
    return f"{status.st_mode:o} {sha256(os.fsencode(git_config.start_of(path))).hexdigest()}"
