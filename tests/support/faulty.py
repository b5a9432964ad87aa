"""`faulty.py PLAN NAME`: the real daemon, on a disk that fails at one durable step.

PLAN is a file that holds "kill N" or "full N". Steps are counted from when it appears, and it is removed when the Nth
is reached. A write that fails is torn: half of it reaches the file. A full disk stays full for the next few writes.
"""

import errno
import os
import signal
import sys
from pathlib import Path

from heartbeatd.__main__ import main
from heartbeatd.store import durable


class FaultyDisk(durable.Disk):
    def __init__(self, plan):
        self._plan = plan
        self._steps = 0
        self._full_for = 0

    def write(self, path, fd, data):
        self._step(lambda: os.write(fd, data[: len(data) // 2]))
        super().write(path, fd, data)

    def fsync(self, path, fd):
        self._step()
        super().fsync(path, fd)

    def rename(self, source, target):
        self._step()
        super().rename(source, target)

    def _step(self, tear=lambda: None):
        if self._plan.exists():
            fault, at = self._plan.read_text().split()
            self._steps += 1
            if self._steps == int(at):
                self._plan.unlink()
                self._steps, self._full_for = 0, 3
                if fault == "kill":
                    tear()
                    os.kill(os.getpid(), signal.SIGKILL)
        if self._full_for:
            self._full_for -= 1
            tear()
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


if __name__ == "__main__":
    durable.disk = FaultyDisk(Path(sys.argv.pop(1)))
    sys.exit(main())
