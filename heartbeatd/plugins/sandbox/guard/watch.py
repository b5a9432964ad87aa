"""What is guarded by mounts, and the inspection for the rest.

Invariant: a folder's picture is on disk before the agent can write there, and stays until an inspection has followed
the last program that could. So what the agent has left is never taken for the owner's, even after a crash.
"""

import asyncio
import os
import threading
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from heartbeatd.base.paths import AgentPaths
from heartbeatd.plugins.sandbox.guard import linked, mounts, places
from heartbeatd.plugins.sandbox.guard.inspection import Picture, inspect, path_of, repositories_in, stored
from heartbeatd.plugins.sandbox.guard.survey import Survey
from heartbeatd.store import durable, records
from heartbeatd.system.bubblewrap import Mount, access_to

_MOST_LINES = 20
_MOST_MOUNTED = 24  # Repositories in one folder. Each mount slows bubblewrap's start. The rest are inspected.


class Area(NamedTuple):
    """Where one confined program may write, by real paths."""

    folder: Path  # The workspace, or the top of a worktree.
    cwd: Path
    workspace: Path
    listed: tuple[Path, ...] = ()

    @property
    def roots(self) -> list[Path]:
        """A listed folder inside another is part of that one."""
        folders = [path for path in dict.fromkeys((self.folder, *self.listed)) if os.path.isdir(path)]
        return [path for path in folders if not any(other in path.parents for other in folders)]

    @property
    def tops(self) -> list[Path]:
        return list(dict.fromkeys((*self.roots, self.folder, self.cwd)))

    @property
    def open_paths(self) -> list[Path]:
        """Listed by name, and so not guarded. To list a whole project, or its `.git`, does not open what is in it."""
        guarded = {*places.OF_CLAUDE_CODE, *places.CONFIGS, "hooks", ".husky", ".githooks"}
        inside = (path for path in self.listed if path not in self.roots and path != self.folder)
        return [path for path in inside if path.name in guarded or ".claude" in path.parts or os.path.isfile(path)]

    def is_writable(self, path: Path) -> bool:
        is_inside = any(path.is_relative_to(root) for root in self.roots)
        return is_inside and not any(path.is_relative_to(each) for each in self.open_paths)

    def linked_mounts(self) -> list[Mount]:
        """For the folder, if it is a worktree whose repository is not writable anyway."""
        workspace = self.workspace
        twin = next((each for each in (workspace, *workspace.parents) if os.path.lexists(each / ".git")), workspace)
        is_ours = self.folder != workspace
        checkouts = linked.checkouts_in(self.folder, twin)
        apart = (each for each in checkouts if is_ours or not self.is_writable(places.git_folder_of(each)))
        return [mount for checkout in apart for mount in linked.mounts_for(checkout, is_ours)]


class _Stored(records.Versioned):
    """The contents of a guard's file."""

    pictures: dict[str, Picture] = {}
    own: list[str] = []  # The repositories that the agent has made. It may configure and remove those.


class Guard:
    """One agent's. `tell` gets one text for all that an inspection finds."""

    def __init__(self, paths: AgentPaths, file: Path, tell: Callable[[str], object]) -> None:
        self._agent, self._file, self._tell = paths.name, file, tell
        self._lock = threading.Lock()
        self._users: Counter[str] = Counter()
        self._repositories: dict[Path, list[str]] = {}  # In each root, when it was last walked.
        self._lost = ""
        try:
            self._stored = records.load(self._file, _Stored) or _Stored()
        except records.Damaged:
            self._stored = _Stored()
            copy = records.set_aside(self._file, paths.damaged)
            self._lost = f"{self._file} was damaged (see {copy}), so a run that was cut off may not be inspected"
            self._save()

    def learn_from(self, file: Path) -> None:
        """Which repositories another guard of this agent knows to be the agent's own."""
        with suppress(records.Damaged):
            self._stored.own = (records.load(file, _Stored) or _Stored()).own

    def pins(self, area: Area) -> list[Mount]:
        found = [mount for top in area.tops for mount in mounts.for_claude_code(top, area.is_writable)]
        for root in area.roots:
            for repository in self._owners_repositories(root):
                found += mounts.for_repository(repository, area.is_writable)
        # A mount on the very folder would leave nothing to work in.
        return [mount for mount in found if mount.path not in area.tops]

    def look_around(self, area: Area) -> None:
        """Find the repositories below the top of each folder that is new to us."""
        for root in area.roots:
            if root not in self._repositories:
                self._repositories[root] = repositories_in(Survey(root))

    @asynccontextmanager
    async def watching(self, area: Area, walls: Sequence[Mount]) -> AsyncIterator[None]:
        """Around all the time in which a program may write."""
        names = await asyncio.to_thread(self._begin, area, walls)
        try:
            yield
        finally:
            await self.inspect(names)

    async def inspect(self, names: Sequence[str] = ()) -> None:
        """Those folders, and any that a crash has left uninspected."""
        if lines := await asyncio.to_thread(self._end, names):
            shown = lines[:_MOST_LINES] + [f"And {len(lines) - _MOST_LINES} more."] * (len(lines) > _MOST_LINES)
            opening = f"{self._agent} left what git or Claude Code could run or trust outside its sandbox:"
            self._tell("\n".join([opening, *shown, "Read what was set aside before you put it back."]))

    def _begin(self, area: Area, walls: Sequence[Mount]) -> list[str]:
        read_only = {mount.path: _inode(mount) for mount in walls if mount.kind == "read"}
        of_git = [mount.path for mount in area.linked_mounts() if mount.kind == "write"]
        memory = area.workspace / "memory"  # A run in a worktree can write there too.
        roots = area.roots + [memory] * (not area.is_writable(memory) and access_to(memory, walls) == "write")
        with self._lock:
            for root in roots:
                if stored(root) in self._stored.pictures:
                    continue
                its_git = of_git if root == area.folder else []
                picture = Picture(
                    stored(root),
                    [stored(top) for top in area.tops if top.is_relative_to(root)],
                    list(map(stored, its_git)),
                    list(map(stored, area.open_paths)),
                    {stored(path): inode for path, inode in read_only.items() if _is_in(path, (root, *its_git))},
                )
                picture.take()
                self._repositories[root] = picture.repositories
                self._stored.pictures[picture.root] = picture
            self._save()
            self._users.update(names := list(map(stored, roots)))
        return names

    def _end(self, names: Sequence[str]) -> list[str]:
        with self._lock:
            self._users.subtract(names)
            lines, self._lost = [self._lost] if self._lost else [], ""
            due = [each for name, each in self._stored.pictures.items() if name in names or not self._users[name]]
            for picture in due:
                found, repositories = inspect(picture)
                lines += found
                own = {*self._stored.own, *set(repositories).difference(picture.repositories)}
                self._stored.own = sorted(name for name in own if os.path.exists(path_of(name)))
                self._repositories[path_of(picture.root)] = repositories
                if not self._users[picture.root]:
                    del self._stored.pictures[picture.root], self._users[picture.root]
            if due:
                with suppress(OSError):  # On a full disk the picture stays, and a restart inspects once more.
                    self._save()
            return lines

    def _owners_repositories(self, root: Path) -> list[Path]:
        """With those that the folder lies in, since their config may point into it."""
        if picture := self._stored.pictures.get(stored(root)):
            names = picture.repositories
        else:
            names = [stored(root)] * os.path.lexists(root / ".git") + self._repositories.get(root, [])
        inside = [path_of(name) for name in dict.fromkeys(names) if name not in self._stored.own]
        above = [folder for folder in root.parents if os.path.lexists(folder / ".git")]
        return above + list(filter(linked.is_real, inside))[:_MOST_MOUNTED]

    def _save(self) -> None:
        durable.make_folder(self._file.parent)
        records.save(self._file, self._stored)


def _inode(mount: Mount) -> int:
    return int(mount.identity.partition(":")[2] or 0)


def _is_in(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)
