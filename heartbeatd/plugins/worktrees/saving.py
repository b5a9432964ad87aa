"""Committing what a run has left in its worktree. It moves no branch but the work's own, and makes no hook run."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from heartbeatd.base.text import count, one_line
from heartbeatd.plugins.memory.files import MEMORY, SOUL, USER
from heartbeatd.plugins.worktrees.furnishing import Furnishings, edited
from heartbeatd.plugins.worktrees.own_commits import SAVED, OwnCommits
from heartbeatd.plugins.worktrees.repository import Repository, git_folder_of, half_done
from heartbeatd.system.git import Git, identity, joined, split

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
    other_branches: tuple[str, ...] = ()  # For commits that do not follow from the work's branch.
    unsaved: tuple[str, ...] = ()  # What no commit can hold. While there is any, the folder stays.

    @property
    def other_branch(self) -> str:
        return self.other_branches[0] if self.other_branches else ""


def save(repository: Repository, folder: Path, branch: str, message: str, author: Author) -> Saved:
    git, ref = repository.git.at(folder), f"refs/heads/{branch}"
    repository.clear_stale_locks(folder, branch)
    furnishings = Furnishings.of(folder)
    copies = set(furnishings.copies)  # One may be a secret, so it stays out even when a run has edited it.

    def stays_out(path: str) -> bool:
        is_furnishing = path in copies or bool(furnishings.untouched(folder, [path]))
        return is_furnishing or not _may_be_committed(repository, path, author)

    unsaved = _save_submodules(repository, folder, branch, message, author)
    if not git.commit_of("HEAD") and git.commit_of(ref):  # It is on a new branch that has no commit yet.
        git("symbolic-ref", "HEAD", ref)
    left_behind = _tidy_own_commits(git, ref, stays_out)
    head, status = git("rev-parse", "HEAD"), git.status()
    left_out = set(filter(stays_out, status))
    commit = _commit_changes(git, head, status, left_out, message, author) if status else head
    tip = git.commit_of(ref)
    if not tip or git.is_ancestor(tip, commit):
        git("update-ref", "-m", "heartbeatd: save", ref, tip := commit)
    others = [keep(git, each, branch) for each in (commit, *reversed(left_behind)) if each != tip]
    _quit_what_is_half_done(git)
    if tip != commit:  # It has moved to another branch, or detached its HEAD, somewhere behind or beside its own.
        git("update-ref", "--no-deref", "HEAD", commit)
        git("checkout", "--quiet", "--detach", "--no-recurse-submodules", tip)
    git("symbolic-ref", "-m", SAVED, "HEAD", ref)
    if left_out:
        unsaved += sorted(left_out & edited(git))
    return Saved(tip, tuple(filter(None, others)), tuple(map(_printable, unsaved)))


def keep(git: Git, commit: str, branch: str) -> str:
    """Give a commit that is on no branch one of its own, named after `branch`, and return that name."""
    if git.is_on_a_branch(commit):
        return ""
    git("update-ref", f"refs/heads/{branch}-{commit[:7]}", commit)
    return f"{branch}-{commit[:7]}"


def _tidy_own_commits(git: Git, ref: str, stays_out: Callable[[str], bool]) -> list[str]:
    """Takes out of them what must not be committed, which stays in the folder. Returns those left behind."""
    own = OwnCommits.of(git)
    if stand_ins := own.rewritten_without(git, stays_out):
        head, tip = git("rev-parse", "HEAD"), git.commit_of(ref)
        if tip in stand_ins:
            git("update-ref", ref, stand_ins[tip], tip)
        git("update-ref", "--no-deref", "HEAD", stand_ins.get(head, head))
    return [stand_ins.get(commit, commit) for commit in own.left_behind]


def _commit_changes(
    git: Git, head: str, status: dict[str, str], left_out: set[str], message: str, author: Author
) -> str:
    merging = git.commit_of("MERGE_HEAD")
    git.unstage((path for path in left_out if not path.endswith("/")), head)
    if merging and left_out:  # Or the merge would undo what the other side did to them.
        theirs = split(git("diff", "-z", "--name-only", "--no-renames", f"{head}...{merging}"))
        git.unstage(left_out.intersection(theirs), merging)
    unstaged = {path for path, letters in status.items() if letters[1] != " "} - left_out
    # First and by force, since a folder or a link may have taken the place.
    gone = {path for path in unstaged if status[path][1] == "D" and status[path] != "UD"}
    for options, paths in ((["--force-remove"], gone), (["--add", "--remove", "--replace"], unstaged - gone)):
        if paths:
            git("update-index", *options, "-z", "--stdin", stdin=joined(sorted(paths)))
    tree = git("write-tree")
    if tree == git("rev-parse", "HEAD^{tree}"):
        return head
    return git.new_commit(tree, [head, merging] if merging else [head], message, author.name)


def _may_be_committed(repository: Repository, path: str, author: Author) -> bool:
    if path.endswith("/"):  # A repository of its own.
        return False
    in_workspace = os.path.relpath(repository.top / path, repository.top / repository.prefix)
    return not any(
        in_workspace == name or (name.endswith("/") and in_workspace.startswith(name)) for name in author.own_files
    )


def _save_submodules(repository: Repository, folder: Path, branch: str, message: str, author: Author) -> list[str]:
    """One that has changed gets a branch of the same name, in the owner's copy of it."""
    unsaved: list[str] = []
    of_the_owner = {path: owners for path, _, owners in repository.submodules(folder)}
    for path, commit in repository.git.at(folder).gitlinks().items():
        git, owners = repository.git.at(folder / path), of_the_owner.get(path)
        if not owners or not owners.has_worktree(git.folder):
            if _holds_what_is_nowhere_else(git):
                unsaved.append(f"{path}/")
        elif edited(git) or git.commit_of("HEAD") != commit or OwnCommits.of(git).made:
            tip, head = git.commit_of(f"refs/heads/{branch}"), git("rev-parse", "HEAD")
            # Unlike the worktree itself, it stays where the run has moved it.
            name = branch if not tip or git.is_ancestor(tip, head) else f"{branch}-{head[:7]}"
            saved = save(owners, git.folder, name, message, author._replace(has_persona=False))
            unsaved += (f"{path}/{each}" for each in saved.unsaved)
    return unsaved


def _holds_what_is_nowhere_else(git: Git) -> bool:
    """For a submodule that the owner lacks, whose commits would go with the worktree."""
    if not (git.folder / ".git").exists():
        return git.folder.is_dir() and any(git.folder.iterdir())
    return git.is_wary or bool(git.changed() or git("rev-list", "-1", "--all", "--not", "--remotes", "--tags"))


def _quit_what_is_half_done(git: Git) -> None:
    """Its state is committed, and the next run starts on the branch."""
    for verb in half_done(git_folder_of(git.folder)):
        git.with_variables(identity("heartbeatd"))(verb, "--quit")  # `am` wants one even for this.


def _printable(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")


class Changes(NamedTuple):
    """What a branch has changed."""

    files: list[str]
    added: int
    removed: int

    @classmethod
    def between(cls, git: Git, base: str, tip: str) -> "Changes":
        rows = [row.split("\t", 2) for row in split(git("diff-tree", "-r", "-z", "--numstat", base, tip))]
        added, removed = (sum(int(row[column]) for row in rows if row[column].isdecimal()) for column in (0, 1))
        return cls([_printable(row[2]) for row in rows], added, removed)

    @property
    def totals(self) -> str:
        return f"{count(len(self.files), 'file')} changed, +{self.added:,} -{self.removed:,}"

    def __str__(self) -> str:
        names = [one_line(name, 80) for name in self.files[:_NAMES_SHOWN]]
        if len(self.files) > _NAMES_SHOWN:
            names.append("…")
        return f"{self.totals} ({', '.join(names)})" if names else self.totals
