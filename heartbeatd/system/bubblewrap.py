"""Running a program in bubblewrap, where it sees only the paths that it is given and has no network."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

# Without `--cap-drop`, root could mount anything again for writing.
_APART = ("--unshare-all", "--unshare-user", "--cap-drop", "ALL")


class Mount(NamedTuple):
    """One path as it is seen inside. A deeper one wins over one above it, and of two for one path the later wins."""

    kind: Literal["read", "write", "scratch", "hide", "link"]
    path: Path
    source: Path | None = None  # What is shown there, if not the same path outside; or where a link leads.

    def options(self) -> tuple[str | Path, ...]:
        match self.kind:
            case "read":
                return "--ro-bind", self.source or self.path, self.path
            case "write":
                return "--bind", self.source or self.path, self.path
            case "link":
                return "--symlink", self.source or self.path, self.path
            case "hide" if not self.path.is_dir():
                return "--ro-bind", os.devnull, self.path
            case _:
                return "--tmpfs", self.path


@dataclass(frozen=True)
class Walls:
    """All that a confined program sees."""

    bwrap: str
    mounts: tuple[Mount, ...]
    starter: tuple[str, ...] = ()  # A command that is run first inside, and then becomes the program.

    def with_mounts(self, *mounts: Mount) -> Self:
        return replace(self, mounts=(*self.mounts, *mounts))

    def around(self, argv: Sequence[str | Path], cwd: Path, keeps_terminal: bool = False) -> list[str]:
        """The command line that runs `argv` inside.

        Only a program with a terminal of its own may keep it: it could type into any other. That one also outlives a
        SIGTERM to bubblewrap, so that it has time to exit in order.
        """
        mounts = sorted(_effective(self.mounts), key=lambda mount: len(mount.path.parts))
        sealed = [Path("/"), *(mount.path for mount in mounts if mount.kind == "hide" and mount.path.is_dir())]
        words = [
            *(self.bwrap, *_APART, "--proc", "/proc", "--dev", "/dev"),
            *(() if keeps_terminal else ("--new-session", "--die-with-parent")),
            *(word for mount in mounts for word in mount.options()),
            *(word for path in sealed for word in ("--remount-ro", path)),
            *("--chdir", cwd, "--", *self.starter, *argv),
        ]
        return list(map(str, words))


def access_to(path: Path, mounts: Iterable[Mount]) -> str:
    """The kind of the mount that decides about a real path, or "" if there is none."""
    above = [mount for mount in _effective(mounts) if path.is_relative_to(mount.path)]
    return max(above, key=lambda mount: len(mount.path.parts)).kind if above else ""


def _effective(mounts: Iterable[Mount]) -> Iterable[Mount]:
    return {mount.path: mount for mount in mounts}.values()
