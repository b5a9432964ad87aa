"""Saving attachments and payloads within each agent's total limit.

Invariant: a file is whole on disk before the message that names it. The oldest files go first, and never those of a
message that has not ended.
"""

import asyncio
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.client.agent import Client
from heartbeatd.config.values import Size
from heartbeatd.gateway.paths import GatewayPaths
from heartbeatd.mail.failed import file_name
from heartbeatd.store import durable

log = logging.getLogger(__name__)

_one_at_a_time = threading.Lock()
_arriving: list[str] = []


class NoRoom(HeartbeatError):
    """The file was not saved, and nothing was removed for it."""


class _File(NamedTuple):
    """A saved file. They sort oldest first."""

    written: float
    size: int
    path: Path


@contextmanager
def arriving(message_id: str) -> Iterator[None]:
    """Protects the files of a message that is neither held nor in an inbox yet."""
    _arriving.append(message_id)
    try:
        yield
    finally:
        _arriving.remove(message_id)


async def keep(client: Client, message_id: str, name: str, data: bytes, limit: Size) -> Path:
    return await asyncio.to_thread(save, client, message_id, name, data, limit)


def save(client: Client, message_id: str, name: str, data: bytes, limit: Size) -> Path:
    """Save an incoming file, removing older ones if that makes room."""
    path = folder_for(client, message_id) / name  # A repeat of the message writes the same one.
    with _one_at_a_time:
        _make_room(client, path, len(data), limit)
        durable.replace(path, data)
    return path


def folder_for(client: Client, message_id: str) -> Path:
    return client.paths.attachments / _folder_of(message_id)


def _make_room(client: Client, new: Path, size: int, limit: Size) -> None:
    if size > limit:
        raise NoRoom(f"it is larger than the {limit} that all saved files may take ([delivery] max_saved)")
    found = sorted(each for each in _files_in(client.paths.attachments) if each.path != new)
    excess = sum(each.size for each in found) + size - limit
    if excess <= 0:
        return
    needed = _folders_in_use(client) | {new.parent.name}
    going = []
    for each in found:
        if excess > 0 and each.path.parent.name not in needed:
            going.append(each.path)
            excess -= each.size
    if excess > 0:
        raise NoRoom(f"the files of messages that still wait leave no room in {limit} ([delivery] max_saved)")
    for path in going:
        path.unlink(missing_ok=True)
        with suppress(OSError):  # It has more files.
            path.parent.rmdir()
    log.warning(
        "Removed the oldest saved files of %s, %d in all, to stay within %s ([delivery] max_saved). The newest was %s",
        *(client.name, len(going), limit, going[-1]),
    )


def _files_in(top: Path) -> Iterator[_File]:
    for folder, _, names in os.walk(top):
        for name in names:
            with suppress(FileNotFoundError):  # The daemon removes old ones too.
                status = (path := Path(folder, name)).lstat()
                yield _File(status.st_mtime, status.st_size, path)


def _folders_in_use(client: Client) -> set[str]:
    """It looks in the order in which a message travels, so that one that moves on meanwhile is still seen."""
    folders = {_folder_of(id) for id in _arriving.copy()}
    folders |= {path.stem[:16] for path in GatewayPaths().held.glob("*.json")}
    for entry in client.waiting():
        folders |= {_folder_of(id) for id in client.history.ids_of(entry.message)}
    return folders


def _folder_of(message_id: str) -> str:
    return file_name(message_id)[:16]
