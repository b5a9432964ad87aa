"""Opening a path that a confined agent may have turned into a link.

A file is opened first and judged afterwards, so a link that is swapped in between cannot lead elsewhere.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from heartbeatd.store.files import read_regular


@dataclass(frozen=True)
class Fence:
    """The folders in which a path has to end. With none, links are followed anywhere."""

    folders: tuple[Path, ...] = ()

    @contextmanager
    def hold(self, path: Path) -> Iterator[Path]:
        """A name for what the path leads to now, which no later link can turn. Raises OSError if that is outside."""
        if not self.folders:
            yield path
            return
        fd = os.open(path, os.O_PATH)  # Opens nothing yet, so a FIFO or a device is harmless.
        try:
            handle = Path(f"/proc/self/fd/{fd}")
            if not any(handle.readlink().is_relative_to(os.path.realpath(folder)) for folder in self.folders):
                raise OSError(errno.EACCES, "it leads out of the sandbox", str(path))
            try:
                yield handle
            except OSError as error:
                error.filename = str(error.filename or handle).replace(str(handle), str(path), 1)
                raise
        finally:
            os.close(fd)

    def read(self, path: Path) -> bytes:
        with self.hold(path) as held:
            return read_regular(held)


NO_FENCE = Fence()
