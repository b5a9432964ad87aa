"""Running git so that it asks nothing, runs none of the repository's hooks, and writes nothing unasked."""

import os
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.text import decode, one_line

_OPTIONS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.logAllRefUpdates=true",
    "gc.auto=0",
    "maintenance.auto=false",
    "color.ui=false",
)
_VARIABLES = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "GIT_LITERAL_PATHSPECS": "1", "LC_ALL": "C"}


class Command(NamedTuple):
    """A program to run to its end."""

    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: Path
    timeout: float
    stdin: bytes = b""


# Returns the exit status, or None after the timeout, and then all of stdout and stderr.
Runner = Callable[[Command], tuple[int | None, bytes, bytes]]


class GitError(HeartbeatError):
    """git failed, and this says how."""


def run_directly(command: Command, umask: int = -1) -> tuple[int | None, bytes, bytes]:
    """For any process but the daemon, which reaps its children itself."""
    argv, env, cwd, timeout, stdin = command
    try:
        done = subprocess.run(
            argv, env=env, cwd=cwd, timeout=timeout, input=stdin, capture_output=True, check=False, umask=umask
        )
    except subprocess.TimeoutExpired:
        return None, b"", b""
    return done.returncode, done.stdout, done.stderr


@dataclass(frozen=True)
class Git:
    """git in one folder. Every call waits for it."""

    folder: Path
    env: Mapping[str, str]
    run: Runner = run_directly
    is_wary: bool = False  # A confined agent writes here, so a repository in a subfolder may have any config.
    time_limit: float = 900

    def at(self, folder: Path) -> Self:
        return replace(self, folder=folder)

    def with_variables(self, variables: Mapping[str, str]) -> Self:
        return replace(self, env={**self.env, **variables})

    def __call__(self, *arguments: str | Path, stdin: bytes = b"") -> str:
        status, output, errors = self.attempt(*arguments, stdin=stdin)
        if status != 0:
            why = one_line(decode(errors or output), 500) if status else f"it took over {self.time_limit} s"
            raise GitError(f"git {arguments[0]} failed in {self.folder}: {why}")
        return os.fsdecode(output).removesuffix("\n")

    def answer(self, *arguments: str | Path) -> str | None:
        """For a question to which status 1 means no."""
        status, output, errors = self.attempt(*arguments)
        if status not in (0, 1):
            raise GitError(f"git {arguments[0]} failed in {self.folder}: {one_line(decode(errors), 500)}")
        return os.fsdecode(output).removesuffix("\n") if status == 0 else None

    def attempt(self, *arguments: str | Path, stdin: bytes = b"") -> tuple[int | None, bytes, bytes]:
        argv = ["git", *(word for option in _OPTIONS for word in ("-c", option)), *map(str, arguments)]
        try:
            return self.run(Command(argv, {**self.env, **_VARIABLES}, self.folder, self.time_limit, stdin))
        except OSError as error:
            raise GitError(f"cannot run git in {self.folder}: {describe(error)}") from None

    def commit_of(self, name: str) -> str | None:
        return self.answer("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")

    def is_ancestor(self, commit: str, of: str) -> bool:
        return commit == of or self.answer("merge-base", "--is-ancestor", commit, of) is not None

    def branch(self) -> str | None:
        """The one that is checked out, if HEAD is not detached."""
        ref = self.answer("symbolic-ref", "--quiet", "HEAD")
        return ref and ref.removeprefix("refs/heads/")

    def changed(self) -> list[str]:
        """Each path that is untracked, or differs from HEAD or the index. Another repository's ends in a slash."""
        return list(self.status())

    def status(self) -> dict[str, str]:
        """Those paths, each with the two letters of `git status --short`."""
        ignored = "dirty" if self.is_wary else "none"  # To see edits in a submodule, git runs that one's filters.
        options = ("--porcelain", "-z", "--untracked-files=all", f"--ignore-submodules={ignored}", "--no-renames")
        return {entry[3:]: entry[:2] for entry in split(self("status", *options))}

    def gitlinks(self) -> dict[str, str]:
        """The path and commit of each submodule in the index."""
        lines = (line.partition("\t") for line in split(self("ls-files", "-z", "--stage")))
        return {path: about.split()[1] for about, _, path in lines if about.startswith("160000 ")}

    def is_on_a_branch(self, commit: str) -> bool:
        return bool(self("for-each-ref", "--count=1", "--contains", commit, "refs/heads", "refs/remotes"))

    def unstage(self, paths: Iterable[str], source: str) -> None:
        """Make the index have these as `source` has them."""
        if stdin := joined(paths):
            self("reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", source, stdin=stdin)

    def stand_in(self, name: str) -> dict[str, str]:
        """Variables that make `name` the author, or none where the user has told git who they are."""
        is_known = self.attempt("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT")[0] == 0
        return {} if is_known else identity(name)

    def new_commit(self, tree: str, parents: Sequence[str], message: str, name: str) -> str:
        """Unsigned. `name` is for `stand_in`."""
        git = self.with_variables(self.stand_in(name))
        options = [word for parent in parents for word in ("-p", parent)]
        return git("commit-tree", "--no-gpg-sign", *options, tree, stdin=message.replace("\0", "").encode())


def identity(name: str) -> dict[str, str]:
    roles = ("AUTHOR", "COMMITTER")
    return {f"GIT_{role}_NAME": name for role in roles} | {
        f"GIT_{role}_EMAIL": "agent@heartbeatd.invalid" for role in roles
    }


def split(output: str) -> list[str]:
    """What `-z` gives."""
    return [each for each in output.split("\0") if each]


def joined(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)
