"""Which of the host's paths a confined program sees, and which of those it may change."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from heartbeatd.base.paths import AgentPaths, config_home, default_files, expand, state_home
from heartbeatd.claude.errors import CannotLaunch
from heartbeatd.claude.home import ClaudeHome
from heartbeatd.config.agent import Settings
from heartbeatd.system.bubblewrap import Mount, access_to, system_mounts

_ONLY_FOR_ROOT = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private")


class View:
    """For a program that works in `cwd`. Whatever cannot be made safe raises CannotLaunch."""

    def __init__(self, paths: AgentPaths, settings: Settings, cwd: Path) -> None:
        self._paths, self._settings = paths, settings
        self._workspace = settings.workspace_of(paths)
        self._listed = [expand(path) for path in settings.sandbox.write]
        in_a_worktree = cwd.is_relative_to(paths.worktrees) and cwd != paths.worktrees
        self.folder = paths.worktrees / cwd.relative_to(paths.worktrees).parts[0] if in_a_worktree else self._workspace
        # All that this agent can change in any of its runs.
        self._its_own = [_real(path) for path in (self._workspace, *self._listed, paths.worktrees, paths.private_home)]

    @property
    def writable(self) -> list[Path]:
        """The real paths of the run's folder and of `write`."""
        self._check()
        return [self._judged(path) for path in (self.folder, *self._listed)]

    def _check(self) -> None:
        for path in (self.folder, *self._listed):
            self._refuse_if_too_wide(_real(path))
            self._as_listed(path, "write")

    def mounts(self, more: Iterable[Mount] = (), pins: Iterable[Mount] = ()) -> tuple[Mount, ...]:
        """Both are given by their real paths. A pin applies only to what is writable, so it shows nothing new."""
        self._check()
        mounts = system_mounts()
        mounts += self._hidden([Path.home()], mounts)  # It may lie in /opt or /usr.
        for path in map(expand, self._settings.sandbox.read):
            mounts += self.shown(self._as_listed(path, "read"), "read")
        for path in (self.folder, *self._listed):
            mounts += self.shown(path, "write")
        listed = {mount.path for mount in mounts}
        mounts += self._hidden((path for path in self._others_folders() if _real(path) not in listed), mounts)
        mounts += self._hidden(self._never_shown(), mounts)
        mounts += more
        mounts += [pin for pin in pins if access_to(pin.path, mounts) == "write"]
        mounts += [Mount("read", path) for path in self._run_outside() if access_to(path, mounts) == "write"]
        mounts += self._hidden(_listening_sockets(), mounts)
        mounts = [*_pinned_parents(mounts), *_without_needless_links(mounts)]
        return tuple(map(self._identified, dict.fromkeys(mounts)))

    def shown(self, path: Path, kind: str) -> list[Mount]:
        """A path is mounted where it really is, with a link from where it was said to be."""
        real = self._judged(path)
        mount = Mount("write" if kind == "write" else "read", real)
        return [mount] if real == path else [mount, Mount("link", path, real)]

    def could_write(self, path: Path) -> bool:
        return any(path.is_relative_to(folder) for folder in self._its_own)

    def hides(self, path: Path) -> bool:
        """Even in a folder that is shown."""
        return any(path.is_relative_to(_real(place)) for place in self._never_shown())

    def _as_listed(self, path: Path, key: str) -> Path:
        if not os.path.exists(path):
            raise CannotLaunch("sandbox_paths", f"[sandbox] {key} lists {path}, which does not exist")
        if ours := next((folder for folder in self._ours() if _real(path).is_relative_to(_real(folder))), None):
            raise CannotLaunch("sandbox_paths", f"{path} is in {ours}, which no agent in a sandbox may reach")
        return path

    def _judged(self, path: Path) -> Path:
        """Its real path, unless the agent could have chosen that by making a link."""
        for each in (*reversed(path.parents), path):
            if each.is_symlink():
                if self.could_write(parent := _real(each.parent)):
                    why = f"{each} is a link that the agent could change. Give the path that it leads to"
                    raise CannotLaunch("sandbox_paths", why)
                if each.exists():  # Not a loop.
                    self._judged(parent / each.readlink())
        return _real(path)

    def _refuse_if_too_wide(self, folder: Path) -> None:
        """What is in these is run at a login, or decides what the agent may do."""
        inbox_folder = self._settings.io_dir_of(self._paths)
        for place in (Path.home(), Path("/usr"), Path("/etc"), config_home(), state_home()):
            if _real(place).is_relative_to(folder):
                raise CannotLaunch("sandbox_paths", f"it cannot be given {folder} to write, since that holds {place}")
        if folder == _real(inbox_folder):
            raise CannotLaunch("sandbox_paths", f"it cannot be given {folder} to write, since that is its io_dir")

    def _ours(self) -> list[Path]:
        return [config_home(), state_home(), self._paths.runtime.parent]

    def _others_folders(self) -> list[Path]:
        """Hidden in a wider path, but shown if they are listed themselves."""
        paths, claude = self._paths, ClaudeHome(os.environ)
        folders = [paths.default_workspace.parent, paths.worktrees.parent, paths.cache.parent]
        return [*folders, claude.folder, claude.state_file, Path(f"/run/user/{os.getuid()}")]

    def _never_shown(self) -> Iterator[Path]:
        """Any of these files may be a link into a folder that is shown."""
        paths, io_dir = self._paths, self._settings.io_dir_of(self._paths)
        yield from self._ours()
        if not _real(self.folder).is_relative_to(_real(io_dir)):
            yield io_dir
        yield from (io_dir / "inbox.jsonl", io_dir / "outbox.jsonl", paths.settings, paths.environment)
        yield from default_files()
        sources = (secret.source for secret in self._settings.claude.env.values())
        yield from (expand(where) for how, where in sources if how == "file")
        if os.getuid() == 0:
            yield from map(Path, _ONLY_FOR_ROOT)

    def _hidden(self, places: Iterable[Path], mounts: list[Mount]) -> list[Mount]:
        hidden: list[Mount] = []
        for place in places:
            if access_to(_real(place), [*mounts, *hidden]) in ("read", "write") and os.path.exists(place):
                hidden.append(Mount("hide", self._judged(place)))
        return hidden

    def _run_outside(self) -> Iterator[Path]:
        """heartbeatd's own code, and the folders in which it looks for programs."""
        for place in (Path(__file__).parents[2], Path(sys.prefix), *map(Path, os.get_exec_path())):
            if place.is_absolute() and self.could_write(_real(place)):
                if not place.is_dir() or _real(place) in self._its_own:
                    why = f"the agent could put programs in {place}, which is on the daemon's PATH"
                    raise CannotLaunch("sandbox_paths", why)
                yield self._judged(place)

    def _identified(self, mount: Mount) -> Mount:
        """Another of its sandboxes could swap such a path for a link, between now and the mount."""
        if mount.kind not in ("read", "write") or mount.source or not self.could_write(mount.path.parent):
            return mount
        try:
            status = self._judged(mount.path).lstat()
        except OSError as error:
            raise CannotLaunch("sandbox_paths", f"{mount.path}: {error.strerror}") from None
        return mount._replace(identity=f"{status.st_dev}:{status.st_ino}")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _pinned_parents(mounts: list[Mount]) -> Iterator[Mount]:
    """A mount cannot be renamed, but a folder above it can, and then a new one could take its place."""
    points = {mount.path for mount in mounts}
    for mount in mounts:
        if mount.kind != "link":
            above = (parent for parent in mount.path.parents if parent not in points)
            yield from (Mount("write", parent) for parent in above if access_to(parent, mounts) == "write")


def _without_needless_links(mounts: list[Mount]) -> list[Mount]:
    """In a folder that is shown, the host's own link is there already."""
    real = [mount for mount in mounts if mount.kind != "link"]
    links = [mount for mount in mounts if mount.kind == "link"]
    return real + [
        link
        for link in links
        if access_to(link.path, real) not in ("read", "write") and not access_to(link.path.parent, links)
    ]


def _listening_sockets() -> Iterator[Path]:
    """A socket takes connections even on a read-only mount."""
    lines = Path("/proc/net/unix").read_bytes().splitlines()
    for name in sorted({fields[7] for line in lines if len(fields := line.split(maxsplit=7)) == 8}):
        with suppress(OSError):
            if name.startswith(b"/") and stat.S_ISSOCK(os.stat(name).st_mode):
                yield _real(Path(os.fsdecode(name)))
