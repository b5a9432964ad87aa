"""Reading a file that someone else provides, and that may not be a file at all."""

import errno
import os
import stat
from pathlib import Path


def read_regular(path: Path) -> bytes:
    """Raises OSError for a FIFO or a device, whose reader could wait for ever. A link to /dev/null is empty."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK | os.O_NOCTTY)) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode) and not os.path.samestat(status, os.stat(os.devnull)):
            raise OSError(errno.EINVAL, "Not a regular file", str(path))
        return file.read()
