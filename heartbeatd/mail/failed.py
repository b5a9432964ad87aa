"""Messages that were given up, refused or cancelled, kept whole so that `retry` can send them again.

Invariant: the file is written before the message is closed. A crash in between leaves a file for a message that is
still open, which its closing then replaces or removes.
"""

import fnmatch
import os
from contextlib import suppress
from pathlib import Path

from heartbeatd.base.digests import blake2b
from heartbeatd.mail.message import Message
from heartbeatd.store import durable, records


class _FailedMessage(records.Versioned):
    """The file of one message."""

    message: Message


def file_name(label: str) -> str:
    """Ids and threads are the sender's text, and so never become part of a path."""
    return blake2b(label.encode(), digest_size=16).hexdigest()


def keep(folder: Path, message: Message, cancelled: bool) -> None:
    counted, uncounted = _files(folder, message.id)
    records.save(uncounted if cancelled else counted, _FailedMessage(message=message))


def load(folder: Path, id: str) -> Message | None:
    return next((kept.message for path in _files(folder, id) if (kept := records.load(path, _FailedMessage))), None)


def dismiss(folder: Path, id: str) -> bool:
    """Stop counting a message as failed. Says whether it was counted."""
    counted, cancelled = _files(folder, id)
    if was_counted := counted.exists():
        durable.rename(counted, cancelled)
    return was_counted


def forget(folder: Path, id: str) -> None:
    for path in _files(folder, id):
        durable.remove(path)


def count(folder: Path) -> int:
    """How many need a person. Those that were cancelled do not."""
    return len(fnmatch.filter(os.listdir(folder), "*.failed.json")) if folder.is_dir() else 0


def newest(folder: Path, most: int) -> list[tuple[Message, float]]:
    """Of those that need a person, each with when it failed."""
    found, times = [], {}
    for path in folder.glob("*.failed.json"):
        with suppress(OSError):  # It may be retried at this moment.
            times[path] = path.stat().st_mtime
    for path in sorted(times, key=times.__getitem__, reverse=True)[:most]:
        with suppress(records.Damaged):
            if kept := records.load(path, _FailedMessage):
                found.append((kept.message, times[path]))
    return found


def _files(folder: Path, id: str) -> tuple[Path, Path]:
    return folder / f"{file_name(id)}.failed.json", folder / f"{file_name(id)}.cancelled.json"
