"""Files that travel with messages.

Invariant: an incoming file is whole on disk before the message that names it. An outgoing file is opened first and
judged afterwards, so a link that is swapped in between cannot lead out of the workspace.
"""

import os
import re
import stat
import unicodedata
from pathlib import Path
from typing import BinaryIO, NamedTuple

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import mend, tail
from heartbeatd.config.values import Size
from heartbeatd.mail.failed import file_name
from heartbeatd.store import durable


class Upload(NamedTuple):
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
            # O_PATH opens nothing yet, so a FIFO or a device is harmless.
            fd = os.open(self.folder / os.path.expanduser(name), os.O_PATH)
            try:
                status, handle = os.fstat(fd), f"/proc/self/fd/{fd}"
                if not Path(os.readlink(handle)).is_relative_to(self.folder.resolve()):
                    raise ValueError(f"it is outside the workspace {self.folder}")
                if not stat.S_ISREG(status.st_mode):
                    raise ValueError("it is not an ordinary file")
                if status.st_size > self.max_file:
                    raise ValueError(f"it is larger than {self.max_file} ([delivery] max_file)")
                return open(handle, "rb")
            finally:
                os.close(fd)
        except (OSError, ValueError) as error:
            raise HeartbeatError(f"cannot send the file {name}: {getattr(error, 'strerror', error)}") from None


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


def keep(paths: AgentPaths, message_id: str, name: str, data: bytes) -> Path:
    """Save an incoming file where the agent may read it. A repeat of the message writes the same path."""
    path = paths.attachments / file_name(message_id)[:16] / name
    durable.replace(path, data)
    return path
