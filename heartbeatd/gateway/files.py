"""Files that travel with messages.

Invariant: an outgoing file is opened first and judged afterwards, so a link that is swapped in between
cannot lead out of the workspace.
"""

import os
import re
import stat
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import mend, tail
from heartbeatd.config.values import Size


class TooLarge(Exception):
    """A file is over its limit."""


class Upload(NamedTuple):
    """A file to send."""

    name: str
    data: bytes


class Workspace(NamedTuple):
    """Where an agent's outgoing files must be."""

    folder: Path
    max_file: Size

    def objection_to(self, name: str) -> str:
        try:
            self._open(name).close()
        except HeartbeatError as error:
            return str(error)
        return ""

    def read(self, name: str) -> Upload:
        with self._open(name) as file:
            return Upload(safe_name(name), file.read(self.max_file))

    def _open(self, name: str) -> BinaryIO:
        try:
            path, folder = self.folder / os.path.expanduser(name), self.folder.resolve()
            return open_checked(
                path, self.max_file, f"the workspace {self.folder}", lambda real: real.is_relative_to(folder)
            )
        except TooLarge:
            why: object = f"it is larger than {self.max_file} ([delivery] max_file)"
        except (OSError, ValueError) as error:
            why = getattr(error, "strerror", error)
        raise HeartbeatError(f"cannot send the file {name}: {why}")


def open_checked(path: Path, limit: Size, place: str, is_in_place: Callable[[Path], bool]) -> BinaryIO:
    """Raises ValueError for anything but an ordinary file whose real path is in that place."""
    fd = os.open(path, os.O_PATH)  # Opens nothing yet, so a FIFO or a device is harmless.
    try:
        status, handle = os.fstat(fd), Path(f"/proc/self/fd/{fd}")
        if not is_in_place(handle.readlink()):
            raise ValueError(f"it is outside {place}")
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("it is not an ordinary file")
        if status.st_size > limit:
            raise TooLarge
        return handle.open("rb")
    finally:
        os.close(fd)


def safe_name(given: str) -> str:
    """The sender chooses the name, and it ends up in a path, a prompt and a header."""
    name = "".join(each if _may_be_in_a_name(each) else "/" for each in mend(given).rpartition("/")[2])
    return tail(re.sub("/+", "_", name), 120).lstrip(".-") or "file"


def _may_be_in_a_name(character: str) -> bool:
    if character.isascii():
        return character.isalnum() or character in "_.-"
    # Letters, their marks, digits and symbols; then joiners, and emoji with their tags, also those newer than Python.
    is_writing = unicodedata.category(character)[0] in "LMNS" and character != "\ufffd"
    return is_writing or bool(re.match("[\u200c\u200d་・·׳״\U0001f000-\U0001faff\U000e0020-\U000e007f]", character))
