"""The pseudo-terminal that a session runs in. The daemon drains it, and never types into it."""

import asyncio
import fcntl
import os
import re
import termios
from collections.abc import Callable
from contextlib import suppress

from heartbeatd.base.text import printable

_KEPT = 64 * 1024
_ONE_READ = 4096  # A terminal gives no more at a time.
_SIZE = (40, 100)
_SETTLED_AFTER = 3
_NAP = 120  # A parked session draws about 45 bytes a second, and the kernel holds about 19 KB.


class Terminal:
    """Keeps the end of a session's output, and passes it on to a viewer."""

    def __init__(self) -> None:
        # We keep the child's end open too, so that reading never fails, however the child goes.
        self._ours, self.childs = os.openpty()
        os.set_blocking(self._ours, False)
        self.resize(*_SIZE)
        self.recent = bytearray()
        self._viewer: Callable[[bytes], None] | None = None
        self._next_nap: asyncio.TimerHandle | None = None
        self.wake()

    @staticmethod
    def become_controlling() -> None:
        """Runs in the child, so that it is hung up on if the daemon dies."""
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    def doze(self) -> None:
        """Read only now and then, unless someone is watching, so that a parked session's clock does not wake us."""
        self._next_nap = asyncio.get_running_loop().call_later(_SETTLED_AFTER, self._nap)

    def wake(self) -> None:
        if self._next_nap:
            self._next_nap.cancel()
        asyncio.get_running_loop().add_reader(self._ours, self._drain)

    def show_to(self, viewer: Callable[[bytes], None] | None) -> None:
        self._viewer = viewer
        if viewer:
            asyncio.get_running_loop().add_reader(self._ours, self._drain)

    def resize(self, rows: int, columns: int) -> None:
        termios.tcsetwinsize(self._ours, (rows, columns))

    def pass_on(self, keys: bytes) -> None:
        """Keys from a person who is attached."""
        with suppress(OSError):
            os.write(self._ours, keys)

    def text(self) -> str:
        self._drain()
        return screen_text(bytes(self.recent[-16 * 1024 :]))

    def close(self) -> None:
        self.wake()
        self._drain()
        asyncio.get_running_loop().remove_reader(self._ours)
        os.close(self._ours)
        os.close(self.childs)

    def _nap(self) -> None:
        self._next_nap = asyncio.get_running_loop().call_later(_NAP, self._nap)
        if not self._viewer:
            asyncio.get_running_loop().remove_reader(self._ours)
            self._drain()

    def _drain(self) -> None:
        with suppress(OSError):
            for _ in range(_KEPT // _ONE_READ):
                data = os.read(self._ours, _ONE_READ)
                self.recent += data
                del self.recent[:-_KEPT]
                if self._viewer:
                    self._viewer(data)


def screen_text(output: bytes) -> str:
    """The words on a screen. Claude Code places them with cursor movements in place of spaces and newlines."""
    text = output.decode(errors="replace")
    text = re.sub(r"\x1b\[[\d;]*[CG]", " ", re.sub(r"\x1b\[[\d;]*[ABEFHf]|\r", "\n", text))
    text = re.sub(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]P_].*?(?:\x07|\x1b\\)|[ -/]*[0-~])|[\u2500-\u259f\x0e\x0f]", "", text)
    lines = (" ".join(line.split()) for line in text.split("\n"))
    return printable("\n".join(dict.fromkeys(filter(None, lines))))
