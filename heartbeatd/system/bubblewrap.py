"""Running a program in bubblewrap, where it sees only the paths that it is given and has no network."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.text import decode, one_line

# Without `--cap-drop`, root could mount anything again for writing.
_APART = ("--unshare-all", "--unshare-user", "--cap-drop", "ALL")
_SYSTEM = ("usr", "etc", "opt", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "nix/store", "gnu/store")
# Its arguments are the identities that are expected, how many paths follow, those paths, and the command.
_CHECK_IDENTITIES = (
    'expected=$1 count=$2; shift 2; if test "$(stat -c %d:%i -- "$@" 2>/dev/null | head -n "$count")" = "$expected"; '
    'then shift "$count"; exec "$@"; fi; echo "bwrap: a path was replaced while the sandbox was made" >&2; exit 1'
)


class Unusable(HeartbeatError):
    """bubblewrap cannot confine anything here. `cause` names the block that this brings."""

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause


class Mount(NamedTuple):
    """One path as it is seen inside. A deeper one wins over one above it, and of two for one path the later wins."""

    kind: Literal["read", "write", "scratch", "hide", "link"]
    path: Path
    source: Path | None = None  # What is shown there, if not the same path outside; or where a link leads.
    identity: str = ""  # The device and inode that it must have. Else the program is not started.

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
            *("--chdir", cwd, "--", *_identity_check(mounts), *self.starter, *argv),
        ]
        return list(map(str, words))


def system_mounts() -> list[Mount]:
    """The system's folders to read, and an empty /tmp."""
    folders = [path for name in _SYSTEM if (path := Path("/", name)).is_dir()]
    mounts = [Mount("link", path, path.readlink()) if path.is_symlink() else Mount("read", path) for path in folders]
    return [*mounts, Mount("scratch", Path("/tmp"))]


def find_working(is_trusted: Callable[[Path], bool]) -> str:
    """The program, from a trusted folder of PATH, once it has confined a command. Raises Unusable."""
    folders = [each for each in os.get_exec_path() if os.path.isabs(each) and is_trusted(Path(os.path.realpath(each)))]
    if not (bwrap := shutil.which("bwrap", path=os.pathsep.join(folders))):
        raise Unusable("sandbox_missing", "bwrap is not on PATH")
    trial = Walls(bwrap, tuple(system_mounts())).around(["/bin/sh", "-c", ":"], Path("/"))
    try:
        done = subprocess.run(trial, env={}, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unusable("sandbox", describe(error) if isinstance(error, OSError) else "it did not finish") from None
    if done.returncode:
        raise Unusable("sandbox_namespaces", one_line(decode(done.stderr)) or f"it exited with {done.returncode}")
    return bwrap


def access_to(path: Path, mounts: Iterable[Mount]) -> str:
    """The kind of the mount that decides about a real path, or "" if there is none."""
    kinds = {mount.path.parts: mount.kind for mount in mounts}  # Comparing paths is slow, and a message waits for this.
    deepest_first = (path.parts[:length] for length in range(len(path.parts), 0, -1))
    return next((kinds[each] for each in deepest_first if each in kinds), "")


def _identity_check(mounts: Sequence[Mount]) -> tuple[str | Path, ...]:
    if not (checked := [mount for mount in mounts if mount.identity]):
        return ()
    expected = "\n".join(mount.identity for mount in checked)
    return "/bin/sh", "-c", _CHECK_IDENTITIES, "sh", expected, str(len(checked)), *(mount.path for mount in checked)


def _effective(mounts: Iterable[Mount]) -> Iterable[Mount]:
    return {mount.path: mount for mount in mounts}.values()
