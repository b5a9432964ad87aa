"""Reading and writing where a confined agent may have put a link, a FIFO or a huge file, or do so at any moment.

A file or its folder is opened first and judged afterwards, so a link that is swapped in between cannot lead elsewhere.
"""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from heartbeatd.store import durable
from heartbeatd.store.files import open_to_read, read_regular, steps_to

_MB = 1024 * 1024
_LARGEST = 16 * _MB
_MOST_NAMES = 100_000


@dataclass(frozen=True)
class Fence:
    """Where a path has to end. The deepest folder that holds it decides.

    With no folders it is false: links are then followed anywhere, and sizes have no limit.
    """

    folders: tuple[Path, ...] = ()  # To read and write.
    readable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    guarded: tuple[str, ...] = ()  # Names inside `folders` that are only to be read, with all below them.
    link_suffixes: tuple[str, ...] = ()  # If any, a link is written through only to a file that ends so.

    def __bool__(self) -> bool:
        return bool(self.folders)

    def shows(self, real: Path) -> bool:
        return not self or bool(self._access_to(real))

    def is_on_the_way_to(self, path: Path) -> bool:
        """Whether whoever writes in these folders has a say in what the path leads to."""
        steps = (Path(os.path.realpath(step.parent), step.name) for step in steps_to(path))
        return any(self._access_to(step) == "write" for step in steps)

    @contextmanager
    def hold(self, path: Path, to_write: bool = False) -> Iterator[Path]:
        """A name for what the path leads to now, which no later link can turn. Raises OSError if that is outside."""
        if not self:
            yield path
            return
        with _pinned(path) as handle:
            self._judge(handle.readlink(), path, to_write)
            yield handle

    @contextmanager
    def place(self, path: Path, follow: bool = False) -> Iterator[Path]:
        """A name at which to make, rename or remove a file. Its folder is held, but it may itself become a link.

        With `follow`, it is the place that the path leads to now.
        """
        if not self:
            yield path
            return
        real = Path(os.path.realpath(path)) if follow else path
        with _pinned(real.parent) as folder:
            self._judge(folder.readlink() / real.name, path, to_write=True)
            if follow and self.link_suffixes and not real.name.lower().endswith(self.link_suffixes):
                raise OSError(
                    errno.EACCES, f"in a sandbox it may lead only to a {self.link_suffixes[0]} file", str(path)
                )
            yield folder / real.name

    def open(self, path: Path, largest: int | None = None) -> BinaryIO:
        """A regular file, to read. It can still grow past `largest`."""
        with self.hold(path) as held:
            if self and largest and held.stat().st_size > largest:
                raise OSError(errno.EFBIG, f"it is larger than {largest // _MB} MB", str(path))
            return open_to_read(held)

    def read(self, path: Path) -> bytes:
        if not self:
            return read_regular(path)
        with self.open(path, _LARGEST) as file:
            return file.read(min(os.fstat(file.fileno()).st_size, _LARGEST))

    def names_in(self, folder: Path) -> list[str]:
        if not self:
            return os.listdir(folder)
        with self.hold(folder) as held, os.scandir(held) as entries:
            names = [entry.name for entry in islice(entries, _MOST_NAMES + 1)]
        if len(names) > _MOST_NAMES:
            raise OSError(errno.EFBIG, f"it holds more than {_MOST_NAMES:,} files", str(folder))
        return names

    def make_folder(self, path: Path) -> None:
        if not self or path in self.folders:
            durable.make_folder(path)
        elif not os.path.isdir(path):
            self.make_folder(path.parent)
            with self.place(path) as place:
                durable.make_folder(place)

    def create(self, path: Path, data: bytes) -> bool:
        """Make a file unless it exists. Says whether it was made."""
        if os.path.lexists(path):
            return False
        self.make_folder(path.parent)
        with self.place(path) as place:
            return durable.create(place, data)

    def append(self, path: Path, lines: bytes) -> None:
        if not self:
            return durable.append(path, lines)
        self.make_folder(path.parent)
        with self.place(path, follow=True) as place:
            return durable.append(place, lines, follow=False)

    def edit(self, path: Path, data: bytes) -> None:
        """Replace a file, keeping its mode and any link that leads to it."""
        if not self:
            return durable.edit(path, data)
        with self.place(path, follow=True) as place:
            mode = 0o600
            with suppress(FileNotFoundError):
                mode = status.st_mode & 0o777 if stat.S_ISREG((status := place.lstat()).st_mode) else mode
            return durable.replace(place, data, mode)

    def remove(self, path: Path) -> None:
        """A file, a link, or a folder with all that it holds."""
        with self.place(path) as place:
            if place.is_symlink() or not place.is_dir():
                return place.unlink()
            try:
                return shutil.rmtree(place)
            except RecursionError:
                raise OSError(errno.ELOOP, "its folders are nested too deeply", str(path)) from None

    def _judge(self, real: Path, asked: Path, to_write: bool) -> None:
        access = self._access_to(real)
        if not access:
            raise OSError(errno.EACCES, "it leads out of the sandbox", str(asked))
        if to_write and access != "write":
            raise OSError(errno.EACCES, "it leads to what the sandbox may only read", str(asked))

    def _access_to(self, real: Path) -> str:
        for depth in range(len(real.parts), 0, -1):
            if (access := self._by_real_path.get(real.parts[:depth])) is not None:
                return "read" if access and any(name in self.guarded for name in real.parts[depth:]) else access
        return ""

    @cached_property
    def _by_real_path(self) -> dict[tuple[str, ...], str]:
        kinds = ("read", self.readable), ("write", self.folders), ("", self.hidden)
        return {Path(os.path.realpath(folder)).parts: access for access, folders in kinds for folder in folders}


NO_FENCE = Fence()


@contextmanager
def _pinned(path: Path) -> Iterator[Path]:
    fd = os.open(path, os.O_PATH)  # Opens nothing yet, so a FIFO or a device is harmless.
    handle = Path(f"/proc/self/fd/{fd}")
    try:
        yield handle
    except OSError as error:
        if error.filename and Path(str(error.filename)).is_relative_to(handle):
            error.filename = str(path / Path(str(error.filename)).relative_to(handle))
        raise
    finally:
        os.close(fd)
