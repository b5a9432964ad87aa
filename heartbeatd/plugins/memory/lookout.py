"""Spares a message the look at each of a thousand files, by hearing from the kernel which ones were written.

Invariant: the watches are set before the files are looked at, and an event is queued before its write returns. So no
edit is missed. Whatever is in doubt leads to a look at all of them.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

import psutil
from inotify_simple import INotify, flags

from heartbeatd.plugins.memory import files
from heartbeatd.plugins.memory.index import Index

MANY = 100  # Files. Fewer are not worth one of the user's inotify instances.
_EDITS = flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB
_MOVES = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO | flags.DELETE_SELF | flags.MOVE_SELF
# On others, another machine may write unheard.
_LOCAL = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "overlay")


class Lookout:
    """For one thread at a time."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._inotify: INotify | None = None
        self._folders: dict[int, str] = {}  # By watch, and relative to the workspace.
        self._unheard: list[str] = []  # MEMORY.md, and files that can be written under another name.
        # The layout and the cache's stamp, if all was in order.
        self._after_update: tuple[object, object] | None = None

    def update(self, found: Index, most: float) -> bool:
        """As `Index.update`."""
        layout, edited = _layout(found.folder), self._edited()
        before, self._after_update = self._after_update, None
        if edited is not None and before == (layout, files.cache_key(self._cache)):
            is_watching, is_behind = True, found.update(most, [*self._unheard, *edited])
        else:
            is_watching, is_behind = self._watch(found), found.update(most)
        if is_watching and not is_behind and not found.errors:
            self._after_update = layout, files.cache_key(self._cache)
        return is_behind

    def _edited(self) -> set[str] | None:
        """None if more has happened than edits of files."""
        events = self._inotify.read(timeout=0) if self._inotify else []
        if any(event.mask & ~_EDITS or event.wd not in self._folders for event in events):
            return None
        return {f"{self._folders[event.wd]}/{event.name}" for event in events}

    def _watch(self, found: Index) -> bool:
        """Says whether every change will be heard of."""
        if found.number_of_files() < MANY:
            return False
        root = found.folder.root
        with suppress(OSError):
            self._inotify = self._inotify or INotify(nonblocking=True)
            folders = found.folders()
            if not _are_local([root / name for name in folders]):
                return False
            self._folders = {self._inotify.add_watch(root / name, _EDITS | _MOVES): name for name in folders}
            memory, *others = found.names()
            self._unheard = [memory, *(name for name in others if _is_linked(f"{root}/{name}"))]
            return len(self._folders) == len(folders) and folders == found.folders()
        return False


def _layout(folder: files.Folder) -> object:
    """It changes when a name leads somewhere else, which no watch tells."""
    ends = map(files.cache_key, (folder.logs_folder, folder.archive))
    return folder.file(files.MEMORY), folder.fence, *ends


def _is_linked(path: str) -> bool:
    status = os.lstat(path)
    return stat.S_ISLNK(status.st_mode) or status.st_nlink > 1


def _are_local(folders: list[Path]) -> bool:
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    real = (Path(os.path.realpath(folder)) for folder in folders)
    return all(next((kinds[at] for at in (each, *each.parents) if at in kinds), "") in _LOCAL for each in real)
