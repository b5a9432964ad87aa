"""The one place that changes the owner's checkout.

Invariant: all that could stop a merge is found first, so a refusal leaves the files, the index and HEAD untouched.
"""

import os
import shlex
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import decode, one_line
from heartbeatd.mail.message import THREAD_AFTER
from heartbeatd.plugins.worktrees.repository import half_done
from heartbeatd.plugins.worktrees.state import Work
from heartbeatd.system.git import Git, GitError, split


class Refusal(HeartbeatError):
    """Why a merge cannot be made, and what to do."""


class _Change(NamedTuple):
    """Of one path."""

    is_new: bool
    is_submodule: bool


class Checkout:
    """The owner's. Making one raises Refusal unless it is at rest on a branch."""

    def __init__(self, git: Git) -> None:
        self._git = git
        self._own = Path(git("rev-parse", "--absolute-git-dir"))
        if verb := next(half_done(self._own), None):
            what = "`git am`" if verb == "am" else f"a {verb}"
            raise Refusal(f"{what} is under way in {git.folder}. Finish it, or run `git {verb} --abort`")
        if not (branch := git.branch()):
            raise Refusal(f"HEAD is detached in {git.folder}. Switch to the branch that it should go into")
        if git("ls-files", "--unmerged"):
            raise Refusal(f"{git.folder} has conflicts that are not resolved. Resolve them first")
        self.branch = branch
        self.head = git.commit_of("HEAD")
        self._nothing = git("mktree")

    def merged_with(self, work: Work, agent: str) -> str:
        """The commit that has both. It writes objects only."""
        git, head = self._git, self.head
        if head and git.is_ancestor(work.tip, head):
            return head
        self._check_base(work)
        if not head or git.is_ancestor(head, work.tip):
            return work.tip
        options = ("--write-tree", "--allow-unrelated-histories", "--name-only", "--no-messages", "-z")
        status, output, errors = git.attempt("merge-tree", *options, head, work.tip)
        if status not in (0, 1) or not output:
            raise GitError(f"git merge-tree, which needs git 2.38, failed: {one_line(decode(errors))}")
        tree, *conflicts = split(os.fsdecode(output))
        if status == 1:
            thread = shlex.quote(work.thread or THREAD_AFTER + work.ids[0])
            raise Refusal(
                f"it conflicts with {self.branch} in {_some(conflicts) or 'a renamed folder'}. Ask {agent} to merge "
                f"{self.branch} into its branch (`heartbeatctl send {agent} --thread {one_line(thread)} …`), "
                f"or run `git merge {work.branch}` and resolve it"
            )
        return git.new_commit(tree, [head, work.tip], f"Merge branch '{work.branch}'\n\n{work.title}\n", agent)

    def move_to(self, commit: str) -> list[str]:
        """Returns what is left for the owner to do."""
        if commit == self.head:
            return []
        changes = self._changes(commit)
        if in_the_way := sorted(set(self._in_the_way(changes))):
            raise Refusal(
                f"it would overwrite what you have not committed: {_some(in_the_way)}. "
                "Commit or stash that, or move it away, and merge again"
            )
        self._rehearse(commit)
        if (self._git.branch(), self._git.commit_of("HEAD")) != (self.branch, self.head):
            raise Refusal("HEAD has just moved. Merge again")
        # Each of these overrides a setting that the owner may have.
        options = ("--ff-only", "--no-autostash", "--no-squash", "--no-verify-signatures", "--no-overwrite-ignore")
        self._git.with_variables({"GIT_REFLOG_ACTION": "heartbeatd: merge"})("merge", "--quiet", *options, commit)
        if submodules := [path for path, change in changes.items() if change.is_submodule]:
            return [f"A submodule has changed. Run: git submodule update --init -- {shlex.join(submodules)}"]
        return []

    def _check_base(self, work: Work) -> None:
        """By what is left of the base in the branch, so that a rebase mends it."""
        git = self._git
        shared = git.answer("merge-base", work.base, work.tip)
        if not shared or (self.head and git.is_ancestor(shared, self.head)):
            return
        if git("log", "-1", "--no-show-signature", "--format=%T%P", shared) == self._nothing:
            return  # It began before the first commit.
        cut = f"it was cut from {shared[:10]}, which {self.branch} does not have, so other commits would come with it"
        where = f"git -C {shlex.quote(work.folder)}" if work.folder else "git"
        rebase = f"`{where} rebase --onto {shlex.quote(self.branch)} {shared[:10]} {work.branch}`"
        holders = git("for-each-ref", "--format=%(refname:short)", "--contains", shared, "refs/heads", "refs/remotes")
        if others := [name for name in holders.split() if not name.startswith("heartbeat/")]:
            raise Refusal(f"{cut}. Switch to a branch that has it ({_some(others)}), or move the work with {rebase}")
        raise Refusal(f"{cut}. It seems that you have amended or rebased that commit. Move the work with {rebase}")

    def _changes(self, commit: str) -> dict[str, _Change]:
        fields = split(
            self._git("diff-tree", "-r", "-z", "--ignore-submodules=none", self.head or self._nothing, commit)
        )
        return {
            path: _Change(is_new=about.endswith("A"), is_submodule=about.split()[1] == "160000")
            for about, path in zip(fields[::2], fields[1::2], strict=True)
        }

    def _in_the_way(self, changes: dict[str, _Change]) -> Iterator[str]:
        """git itself would overwrite an ignored file, and bring back one that was deleted."""
        top = self._git.folder
        yield from (path for path in self._git.changed() if path in changes and not changes[path].is_submodule)
        for path in (path for path, change in changes.items() if change.is_new):
            if above := [str(each) for each in Path(path).parents[:-1] if _is_file(top / each)]:
                found = above[-1:]
            elif _is_file(top / path):
                found = [path]
            elif changes[path].is_submodule:
                found = []
            else:
                found = [str(each.relative_to(top)) for each in (top / path).rglob("*") if _is_file(each)]
            yield from (each for each in found if each not in changes or changes[each].is_new)

    def _rehearse(self, commit: str) -> None:
        """On a copy of the index, for what `git status` does not show, such as an edit marked assume-unchanged."""
        if (lock := self._own / "index.lock").exists():
            raise Refusal(f"another git is at work there. If none is, delete {lock}")
        with tempfile.TemporaryDirectory() as folder:
            if (self._own / "index").exists():
                shutil.copy2(self._own / "index", folder)
            git = self._git.with_variables({"GIT_INDEX_FILE": f"{folder}/index"})
            git.attempt("update-index", "-q", "--refresh")
            trees = self.head or self._nothing, commit
            status, _, errors = git.attempt("read-tree", "--dry-run", "-m", "-u", "--no-recurse-submodules", *trees)
        if status != 0:
            raise Refusal(f"something of yours is in the way ({one_line(decode(errors))}). Commit it, or move it away")


def _is_file(path: Path) -> bool:
    """Anything but a real folder."""
    return path.is_symlink() or (path.exists() and not path.is_dir())


def _some(names: Iterable[str]) -> str:
    return one_line(", ".join(names), 400)
