"""Files that travel with messages."""

import os
import re
import unicodedata
from pathlib import Path
from typing import BinaryIO, NamedTuple

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import mend, tail
from heartbeatd.config.values import Size
from heartbeatd.store.fence import NO_FENCE, Fence
from heartbeatd.store.files import TooLarge, open_checked


class Upload(NamedTuple):
    """A file to send."""

    name: str
    data: bytes


class Workspace(NamedTuple):
    """Where an agent's outgoing files must be."""

    folder: Path
    max_file: Size
    copies: Path | None = None  # Those that the daemon took for the tool `send`.
    fence: Fence = NO_FENCE

    def objection_to(self, name: str) -> str:
        try:
            self._open(name).close()
        except HeartbeatError as error:
            return str(error)
        return ""

    def read(self, name: str) -> Upload:
        with self._open(name) as file:
            return Upload(safe_name(name), file.read(self.max_file))

    def _holds(self, real: Path) -> bool:
        is_a_copy = self.copies is not None and real.is_relative_to(self.copies.resolve())
        return is_a_copy or (real.is_relative_to(self.folder.resolve()) and self.fence.shows(real))

    def _open(self, name: str) -> BinaryIO:
        try:
            path = self.folder / os.path.expanduser(name)
            return open_checked(path, self.max_file, f"the workspace {self.folder}", self._holds)
        except TooLarge:
            why: object = f"it is larger than {self.max_file} ([delivery] max_file)"
        except (OSError, ValueError) as error:
            why = getattr(error, "strerror", error)
        raise HeartbeatError(f"cannot send the file {name}: {why}")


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
