"""Committing what a run has left in its worktree. It moves no branch but the work's own, and makes no hook run."""

import os
from pathlib import Path
from typing import NamedTuple

from heartbeatd.base.text import count, one_line
from heartbeatd.plugins.memory.files import MEMORY, SOUL, USER
from heartbeatd.plugins.worktrees.furnishing import Furnishings
from heartbeatd.plugins.worktrees.repository import Repository, git_folder_of
from heartbeatd.system.git import Git, joined, split

_NAMES_SHOWN = 8


class Author(NamedTuple):
    """Who commits, and what is theirs alone."""

    name: str
    has_persona: bool

    @property
    def own_files(self) -> tuple[str, ...]:
        """They are always the workspace's."""
        return ("HEARTBEAT.md", SOUL, USER, MEMORY, "memory/") if self.has_persona else ("HEARTBEAT.md",)


class Saved(NamedTuple):
    """What became of a worktree's contents."""

    tip: str
    other_branch: str = ""  # For commits that do not follow from the work's branch.
    unsaved: tuple[str, ...] = ()  # What no commit can hold. While there is any, the folder stays.


def save(repository: Repository, folder: Path, branch: str, message: str, author: Author) -> Saved:
    git = repository.git.at(folder)
    repository.clear_stale_locks(folder, branch)
    unsaved = _save_submodules(repository, folder, branch, message, author)
    head = git("rev-parse", "HEAD")
    commit, left = _commit_changes(repository, git, head, message, author)
    unsaved += left
    tip, other_branch = git.commit_of(f"refs/heads/{branch}"), ""
    if not tip or git.is_ancestor(tip, commit):
        git("update-ref", "-m", "heartbeatd: save", f"refs/heads/{branch}", tip := commit)
    else:  # It has moved to another branch, or detached its HEAD, somewhere behind or beside its own.
        if commit != head or not git("for-each-ref", "--count=1", "--contains", commit, "refs/heads", "refs/remotes"):
            git("update-ref", f"refs/heads/{(other_branch := f'{branch}-{commit[:7]}')}", commit)
        git("read-tree", "--reset", "-u", tip)
    git("symbolic-ref", "HEAD", f"refs/heads/{branch}")
    _quit_what_is_half_done(git)
    return Saved(tip, other_branch, tuple(unsaved))


def _commit_changes(repository: Repository, git: Git, head: str, message: str, author: Author) -> tuple[str, list[str]]:
    if not (changed := git.changed()):
        return head, []
    furnishings = Furnishings.of(git.folder).left_out(git.folder, changed)
    unsaved = [path for path in changed if path not in furnishings and not _may_be_committed(repository, path, author)]
    left_out = furnishings.union(unsaved)
    if staged := [path for path in changed if path in left_out and not path.endswith("/")]:
        git("reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", stdin=joined(staged))
    git(
        "update-index",
        "--add",
        "--remove",
        "--replace",
        "-z",
        "--stdin",
        stdin=joined(path for path in changed if path not in left_out),
    )
    tree, merging = git("write-tree"), git.commit_of("MERGE_HEAD")
    if tree == git("rev-parse", "HEAD^{tree}"):
        return head, unsaved
    return git.new_commit(tree, [head, merging] if merging else [head], message, author.name), unsaved


def _may_be_committed(repository: Repository, path: str, author: Author) -> bool:
    if path.endswith("/"):  # A repository of its own.
        return False
    in_workspace = os.path.relpath(path, repository.prefix)
    return not any(
        in_workspace == name or (name.endswith("/") and in_workspace.startswith(name)) for name in author.own_files
    )


def _save_submodules(repository: Repository, folder: Path, branch: str, message: str, author: Author) -> list[str]:
    """One that has changed gets a branch of the same name."""
    unsaved: list[str] = []
    for path, commit, owners in repository.submodules(folder):
        git = repository.git.at(folder / path)
        if (git.folder / ".git").is_file() and (git.changed() or git.commit_of("HEAD") != commit):
            saved = save(owners, git.folder, branch, message, author._replace(has_persona=False))
            unsaved += (f"{path}/{each}" for each in saved.unsaved)
    return unsaved


def _quit_what_is_half_done(git: Git) -> None:
    """Its state is committed, and the next run starts on the branch."""
    own = git_folder_of(git.folder)
    for verb, sign in (("merge", "MERGE_HEAD"), ("rebase", "rebase-merge"), ("cherry-pick", "CHERRY_PICK_HEAD")):
        if (own / sign).exists():
            git(verb, "--quit")


class Changes(NamedTuple):
    """What a branch has changed."""

    files: list[str]
    added: int
    removed: int

    @classmethod
    def between(cls, git: Git, base: str, tip: str) -> "Changes":
        rows = [row.split("\t", 2) for row in split(git("diff-tree", "-r", "-z", "--numstat", base, tip))]
        added, removed = (sum(int(row[column]) for row in rows if row[column].isdecimal()) for column in (0, 1))
        return cls([os.fsencode(row[2]).decode(errors="replace") for row in rows], added, removed)

    @property
    def totals(self) -> str:
        return f"{count(len(self.files), 'file')} changed, +{self.added:,} -{self.removed:,}"

    def __str__(self) -> str:
        names = [one_line(name, 80) for name in self.files[:_NAMES_SHOWN]]
        if len(self.files) > _NAMES_SHOWN:
            names.append("…")
        return f"{self.totals} ({', '.join(names)})" if names else self.totals
