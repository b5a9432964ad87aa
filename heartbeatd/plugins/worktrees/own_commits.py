"""The commits that a run has made itself, as its worktree's reflog tells them."""

import os
import re
from collections.abc import Callable
from itertools import pairwise, takewhile
from typing import NamedTuple

from heartbeatd.plugins.worktrees.repository import git_folder_of
from heartbeatd.system.git import Git, split

SAVED = "heartbeatd: saved"  # In the reflog. What came before it has been dealt with.

_MAKES_A_COMMIT = re.compile(
    r"(commit[^:]*|cherry-pick|revert|am|[^:]*\((pick|continue|edit|reword|squash|fixup)\)): (?!fast-forward$)"
    r"|[^:]*: Merge made by"
)
_LEAVES_A_DETACHED_HEAD = re.compile(r"checkout: moving from [0-9a-f]{40,} ")
_PARENT_OR_SIGNATURE = re.compile(r"^(tree|parent|gpgsig\S*) .*\n( .*\n)*", re.MULTILINE)


class OwnCommits(NamedTuple):
    """Since the last save, oldest first."""

    made: list[str]
    left_behind: list[str]  # Made on a detached HEAD, which then went elsewhere.

    @classmethod
    def of(cls, git: Git) -> "OwnCommits":
        log = git("log", "--walk-reflogs", "--no-show-signature", "-z", "--format=%H %gs", "HEAD", "--")
        entries = (line.partition(" ")[::2] for line in split(log))
        steps = list(takewhile(lambda step: step[1] != SAVED, entries))[::-1]
        made = [commit for commit, action in steps if _MAKES_A_COMMIT.match(action)]
        left = [commit for (commit, _), (_, action) in pairwise(steps) if _LEAVES_A_DETACHED_HEAD.match(action)]
        return cls(made, [commit for commit in left if commit in made])

    def rewritten_without(self, git: Git, is_unwanted: Callable[[str], bool]) -> dict[str, str]:
        """A stand-in for each that changes such a path, or follows one that does. What is pushed stays as it is."""
        stand_ins: dict[str, str] = {}
        unwanted: set[str] = set()
        for commit in self.made:
            paths = split(git("diff-tree", "-r", "-z", "-c", "--name-only", "--no-commit-id", commit))
            found = set(filter(is_unwanted, paths))
            if not found and not stand_ins:
                continue
            parents = git("rev-parse", f"{commit}^@").split()
            is_affected = found or stand_ins.keys() & parents
            if is_affected and not git("for-each-ref", "--count=1", "--contains", commit, "refs/remotes"):
                unwanted |= found
                stand_ins[commit] = _rewrite(git, commit, [stand_ins.get(each, each) for each in parents], unwanted)
        return stand_ins


def _rewrite(git: Git, commit: str, parents: list[str], unwanted: set[str]) -> str:
    """With the same author, time and message. One that has nothing else in it is passed over."""
    index = git_folder_of(git.folder) / "heartbeat-index"
    index.with_suffix(".lock").unlink(missing_ok=True)
    apart = git.with_variables({"GIT_INDEX_FILE": str(index)})
    apart("read-tree", commit)
    apart.unstage(unwanted, parents[0])
    tree = apart("write-tree")
    if len(parents) == 1 and tree == git("rev-parse", f"{parents[0]}^{{tree}}"):
        return parents[0]
    header, _, message = git("cat-file", "commit", commit).partition("\n\n")
    lines = [f"tree {tree}", *(f"parent {each}" for each in parents), _PARENT_OR_SIGNATURE.sub("", f"{header}\n")]
    return git("hash-object", "-w", "-t", "commit", "--stdin", stdin=os.fsencode("\n".join([*lines, message, ""])))
