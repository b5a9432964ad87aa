"""A piece of work as a diff. None of the owner's diff settings or drivers apply."""

import re
from pathlib import Path

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import decode, one_line, printable
from heartbeatd.system.git import Git

_ACTS_ON_A_TERMINAL = re.compile(rb"[\x00-\x08\x0e-\x1f\x7f]|\r(?!\n)|\xc2[\x80-\x9f]")
_NEXT_FILE = re.compile(rb"(?m)^(?=diff --git )")


def to_read(git: Git, base: str, tip: str) -> str:
    """With every control character spelled out."""
    return printable(decode(_diff(git, base, tip, "core.quotePath=false")))


def to_apply(git: Git, base: str, tip: str) -> bytes:
    """Exact. A pipe may end at a terminal too, so a file with control characters goes as a binary patch."""
    patch = _diff(git, base, tip, "core.quotePath=true", "--binary")
    if not _ACTS_ON_A_TERMINAL.search(patch):
        return patch
    # With neither files nor an index, no .gitattributes names another driver than the default.
    own = Path(git("rev-parse", "--absolute-git-dir"))
    bare = git.at(own).with_variables({"GIT_INDEX_FILE": str(own / "no-index")})
    all_binary = _diff(bare, base, tip, "diff.default.binary=true", "--binary")
    files = zip(_NEXT_FILE.split(patch), _NEXT_FILE.split(all_binary), strict=True)
    return b"".join(binary if _ACTS_ON_A_TERMINAL.search(text) else text for text, binary in files)


def _diff(git: Git, base: str, tip: str, setting: str, *options: str) -> bytes:
    status, output, errors = git.attempt("-c", setting, "diff-tree", "-r", "--patch", *options, base, tip)
    if status != 0:
        raise HeartbeatError(f"cannot make the diff: {one_line(decode(errors))}")
    return output
