"""The owner's repository, and the worktrees that we add to it. Nothing here touches the owner's own checkout."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from heartbeatd.base.errors import SettingsError
from heartbeatd.store.locks import locked
from heartbeatd.system.git import Git, GitError, identity, split

_PATIENCE = 600
_LOCK_IS_STALE_AFTER = 1.5
# What a command that has stopped halfway leaves in a checkout's git folder.
_HALF_DONE = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick",
}


class Repository:
    """That of the workspace, which may be a subfolder of it, or itself a worktree."""

    def __init__(self, in_workspace: Git) -> None:
        self.workspace = in_workspace.folder
        try:
            found = in_workspace("rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir")
        except GitError as error:
            raise SettingsError(
                f"cannot use [worktree]: the workspace {self.workspace} is in no git repository that can be used "
                f"({error}). Run `git init` there, or change the workspace"
            ) from None
        top, _, common = found.partition("\n")
        self.top, self._common = Path(top), Path(common)
        if not self.workspace.resolve().is_relative_to(self.top.resolve()):
            raise SettingsError(
                f"cannot use [worktree]: git's core.worktree is {top}, and the workspace {self.workspace} is outside it"
            )
        self.prefix = self.workspace.resolve().relative_to(self.top.resolve())
        self.git = in_workspace.at(self.top)

    def base(self, name: str) -> str:
        """With no commits yet it is an empty one, the same each time, so that all branches are related."""
        if commit := self.git.commit_of(name):
            return commit
        if name not in ("HEAD", self.git.branch()):
            raise GitError(f"[worktree] base names no commit of {self.top}: {name}")
        moment = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2000-01-01T00:00:00Z")
        git = self.git.with_variables(identity("heartbeatd") | moment)
        return git("commit-tree", "--no-gpg-sign", "-m", "Begin", git("mktree"))

    @contextmanager
    def alone(self) -> Iterator[None]:
        """git's own commands trip over a worktree that another agent is just adding or removing."""
        with locked(self._common, _PATIENCE) as is_held:
            if not is_held:
                raise GitError(f"another process has held a lock on {self._common} for {_PATIENCE} s")
            yield

    def add_worktree(self, folder: Path, commit: str) -> None:
        """Detached. Each submodule that the owner has is a worktree of the owner's, so its commits outlast ours."""
        with self.alone():
            self.git("worktree", "add", "--quiet", "--detach", "--no-checkout", folder, commit)
        self.git.at(folder)("reset", "--quiet", "--hard", "--no-recurse-submodules")
        self._add_submodules(folder)

    def move_worktree(self, folder: Path, commit: str) -> None:
        """For one that holds no work."""
        self.git.at(folder)("checkout", "--quiet", "--force", "--detach", "--no-recurse-submodules", commit)
        self._add_submodules(folder)

    def remove_worktree(self, folder: Path) -> None:
        """The caller has seen that it holds no work. If git refuses, as for one that is locked, it stays."""
        with self.alone():
            listed = self.worktrees().get(os.path.realpath(folder))
        if not listed:
            with suppress(OSError):  # Only if it is empty. What git does not know is not ours to delete.
                folder.rmdir()
            return
        if listed.get("locked", "initializing") != "initializing":
            raise GitError("it is locked. `git worktree unlock` lets it go")
        for path, _, owners in self.submodules(folder if folder.exists() else self.top):
            owners.remove_worktree(folder / path)
            with suppress(OSError):  # Should the rest stay, the submodule must not look deleted.
                (folder / path).mkdir()
        with self.alone():
            if "locked" in listed:  # git was killed while it made this one.
                self.git("worktree", "unlock", folder)
            self.git("worktree", "remove", "--force", folder)

    def worktrees(self) -> dict[str, dict[str, str]]:
        """What git says of each, by its real path."""
        found = {}
        for block in filter(None, self.git("worktree", "list", "--porcelain", "-z").split("\0\0")):
            fields = dict(line.partition(" ")[::2] for line in split(block))
            found[os.path.realpath(fields["worktree"])] = fields
        return found

    def checked_out_in(self, branch: str) -> list[str]:
        with self.alone():
            return [path for path, fields in self.worktrees().items() if fields.get("branch") == f"refs/heads/{branch}"]

    def submodules(self, folder: Path) -> Iterator[tuple[str, str, "Repository"]]:
        """The path and commit of each in a worktree that the owner has checked out, and the owner's copy of it."""
        if (folder / ".gitmodules").exists() and (folder / ".git").exists():
            for path, commit in self.git.at(folder).gitlinks().items():
                is_elsewhere = self.git.is_wary and (folder / path).resolve() != folder.resolve() / path
                if (self.top / path / ".git").exists() and not is_elsewhere:
                    yield path, commit, Repository(self.git.at(self.top / path))

    def clear_stale_locks(self, folder: Path, branch: str) -> None:
        """A git that was killed with its run leaves them. One that a living git holds is gone in a moment."""
        own = git_folder_of(folder)
        for lock in (own / "index.lock", own / "HEAD.lock", self._common / f"refs/heads/{branch}.lock"):
            with suppress(FileNotFoundError):
                before = lock.stat()
                time.sleep(_LOCK_IS_STALE_AFTER)
                if lock.stat() == before:
                    lock.unlink()

    def has_worktree(self, folder: Path) -> bool:
        """Rather than a clone that a run has made there."""
        return (folder / ".git").is_file() and git_folder_of(folder).resolve().is_relative_to(self._common.resolve())

    def _add_submodules(self, folder: Path) -> None:
        for path, commit, owners in self.submodules(folder):
            if not owners.git.commit_of(commit):  # The owner has not fetched it. A run can.
                continue
            if owners.has_worktree(folder / path):
                owners.move_worktree(folder / path, commit)
            elif not (folder / path / ".git").exists():
                owners.add_worktree(folder / path, commit)


def git_folder_of(worktree: Path) -> Path:
    return worktree / os.fsdecode((worktree / ".git").read_bytes()).removeprefix("gitdir:").strip()


def half_done(git_folder: Path) -> Iterator[str]:
    """The commands that have stopped halfway there. It looks for each only once the one before is dealt with."""
    return (verb for sign, verb in _HALF_DONE.items() if (git_folder / sign).exists())
