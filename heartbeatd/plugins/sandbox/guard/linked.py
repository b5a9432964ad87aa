"""The parts of a repository that a worktree of it needs for its commits, where the rest is out of sight."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from heartbeatd.plugins.sandbox.guard import FURNISHINGS, git_config, places
from heartbeatd.system.bubblewrap import Mount

_TO_READ = ("HEAD", "config", "packed-refs", "shallow", "info", "hooks", "refs", "objects/info")
_OURS = ("refs/heads/heartbeat", "logs/refs/heads/heartbeat")
_DEEPEST_SUBMODULE = 8


def checkouts_in(folder: Path, twin: Path, depth: int = 0) -> Iterator[Path]:
    """The folder and its submodules, as far as they are worktrees. `twin` is the owner's checkout of the same."""
    if not _is_linked(folder) or depth > _DEEPEST_SUBMODULE:
        return
    yield folder
    entries = (*git_config.read(folder / ".gitmodules"), *git_config.read(twin / ".gitmodules"))
    for path in sorted({entry.value for entry in entries if entry.name.endswith(".path")}):
        if folder in places.real(folder / path).parents and places.real(folder / path) == folder / path:
            yield from checkouts_in(folder / path, twin / path, depth + 1)


def mounts_for(checkout: Path, is_ours: bool) -> list[Mount]:
    """In one of ours, only `heartbeat/` branches can move, and what is packed cannot be lost."""
    own = places.git_folder_of(checkout)
    common = own.parent.parent
    # With none, `git pack-refs` would move the branches to a file that goes with the sandbox.
    make_file(common / "packed-refs")
    make_file(own / "config.worktree")
    make_folder(common / "objects/info")
    for name in _OURS if is_ours else ():
        make_folder(common / name)
        make_file(common / name / "keep.lock")  # git passes over this name, and would remove an empty folder.
    to_write = [own, *(common / name for name in ("objects", "lfs", *(_OURS if is_ours else ("refs", "logs"))))]
    to_read = [common / name for name in (*_TO_READ, *(["objects/pack"] if is_ours else []))]
    to_read += [checkout / ".git", *(own / name for name in ("commondir", "gitdir", "config.worktree", FURNISHINGS))]
    mounts = [*(Mount("read", path) for path in to_read), *(Mount("write", path) for path in to_write)]
    # On a scratch folder, since git takes `packed-refs.lock` there for a commit or a rebase.
    return [Mount("scratch", common), *(_identified(mount) for mount in mounts if is_real(mount.path))]


def _identified(mount: Mount) -> Mount:
    """git replaces files such as `packed-refs`, and a session that is parked with the old one is then stale."""
    status = mount.path.lstat()
    return mount._replace(identity=f"{status.st_dev}:{status.st_ino}")


def is_real(path: Path) -> bool:
    """It exists, and no link leads to it."""
    return os.path.exists(path) and places.real(path) == path


def make_folder(path: Path) -> None:
    if places.real(path) == path and not os.path.lexists(path):
        with suppress(OSError):  # Then the agent, which has the same rights, is left to the inspection.
            path.mkdir(parents=True)


def make_file(path: Path, text: str = "") -> None:
    if places.real(path) == path and not os.path.lexists(path):
        with suppress(OSError), path.open("x") as file:
            file.write(text)


def _is_linked(checkout: Path) -> bool:
    """The agent may have written the `.git` file, so the repository has to name this checkout in turn."""
    own = places.git_folder_of(checkout)
    return (
        own.parent.name == "worktrees"
        and not own.is_relative_to(checkout)
        and is_real(checkout / ".git")
        and places.common_of(own) == own.parent.parent
        and places.named_by(own / "gitdir") == checkout / ".git"
    )
