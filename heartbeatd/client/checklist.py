"""Editing an agent's HEARTBEAT.md from a form.

Invariant: the file is replaced whole, and only if it is still as the editor saw it. It keeps its encoding, and each
line that was not edited keeps its ending.
"""

import codecs
import hashlib
import os
import re
import threading
from typing import NamedTuple

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.text import decode, mend
from heartbeatd.client.agent import Client
from heartbeatd.plugins.memory.files import Folder, wide_codec
from heartbeatd.plugins.schedule import checklist
from heartbeatd.plugins.schedule.checklist import LARGEST, NAME

_ENDING = re.compile(r"\r\n?|\n")
_saving = threading.Lock()


class Checklist(NamedTuple):
    """The file's text, and a mark of its bytes."""

    text: str
    version: str


class Conflict(HeartbeatError):
    """Someone else has changed the file."""


def read(client: Client) -> Checklist:
    """A missing file is empty."""
    data = _bytes_in(Folder.of(client.paths, client.settings))
    return Checklist(_ENDING.sub("\n", decode(data)), _version(data))


def items(client: Client) -> str:
    """What a beat goes through: no comments, and "" if it asks for nothing."""
    folder = Folder.of(client.paths, client.settings)
    return checklist.read(folder.root, folder.fence)


def save(client: Client, edited: Checklist) -> None:
    """`edited` has the new text, and the version that it was made from."""
    folder = Folder.of(client.paths, client.settings)
    with _saving:
        old = _bytes_in(folder)
        new = _encoded_like(old, _with_endings_of(decode(old), mend(edited.text)))
        if new == old:
            return
        if _version(old) != edited.version:
            raise Conflict(f"{NAME} was changed while you edited it, so your text is not saved")
        if len(new) > LARGEST:
            raise HeartbeatError(f"cannot save {NAME}: it may have at most 256 KB. Shorten it")
        try:
            folder.fence.edit(folder.root / NAME, new)
        except OSError as error:
            raise HeartbeatError(f"cannot save {describe(error)}. Nothing was changed") from None


def _bytes_in(folder: Folder) -> bytes:
    path = folder.root / NAME
    if not os.path.lexists(path):
        return b""
    try:
        with folder.fence.open(path) as file:
            data = file.read(LARGEST + 1)
    except OSError as error:
        raise HeartbeatError(f"cannot read {describe(error)}") from None
    if len(data) > LARGEST:
        raise HeartbeatError(f"cannot read {path}: it is larger than 256 KB. Shorten it")
    return data


def _version(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _with_endings_of(old: str, text: str) -> str:
    """A browser sends CRLF, whatever it was given."""
    endings = _ENDING.findall(old)
    usual = max(("\n", "\r\n", "\r"), key=endings.count)
    known = dict(zip(_ENDING.split(old), endings, strict=False))
    *lines, last = _ENDING.split(text)
    return "".join(line + ((line and known.get(line)) or usual) for line in lines) + last


def _encoded_like(old: bytes, text: str) -> bytes:
    if codec := wide_codec(old):
        return old[:2] + text.encode(codec)
    return (codecs.BOM_UTF8 if old.startswith(codecs.BOM_UTF8) else b"") + text.encode()
