"""Keeping the inbox, the outbox and history within their limits.

Invariant: rotation is one rename, and a rotated inbox is still read, so no line is lost even to a writer that holds the
file open. It is deleted only when all of it is queued and nobody can write to it any more.
"""

import ctypes
import logging
import os
import shutil
from contextlib import suppress
from pathlib import Path

from heartbeatd.base.text import DAY
from heartbeatd.config.agent import Retention
from heartbeatd.mail import outbox, threads
from heartbeatd.mail.history import REMEMBER_IDS
from heartbeatd.mail.queue import Queue
from heartbeatd.store import follow, locks, records

log = logging.getLogger(__name__)

_PUNCH_HOLE_KEEP_SIZE = 0x03
_ALL_COPIES = 1024**3


def rotate_inbox(queue: Queue, limits: Retention, now: float) -> None:
    cursor = queue.ledger.inbox
    old = list(follow.rotated(queue.inbox).values())
    for path in old:
        status, read = path.stat(), cursor.retired.get(path.name)
        if read is None:
            return  # The reader has yet to notice the last rotation.
        held = locks.has_writers(path)
        if held and read > 2 * limits.inbox:
            _free(path, read - limits.inbox)
        abandoned = held is False or (held is None and now - status.st_mtime > 7 * DAY)
        if abandoned and path in old[: -limits.rotated_files] and path.stat().st_size == read:
            path.unlink()
    is_spent = not cursor.rewritten and cursor.offset == records.size_of(queue.inbox) >= limits.inbox
    if is_spent and not queue.inbox.is_symlink():  # Its writers would go on appending to the link's target.
        follow.rotate(queue.inbox)


def rotate_outbox(queue: Queue, limits: Retention) -> None:
    """Call between runs, since an agent may write the outbox itself."""
    size = records.size_of(queue.outbox)
    if size < limits.outbox or queue.ledger.unsent or queue.outbox.is_symlink():
        return
    waiting_for = [f"the reader {name}" for name in outbox.lagging_readers(queue.paths, queue.outbox, limits.outbox)]
    if locks.has_writers(queue.outbox):
        waiting_for.append("a program that holds it open")
    if waiting_for and size < limits.outbox_cap:
        return
    follow.rotate(queue.outbox)
    for path in list(follow.rotated(queue.outbox).values())[: -limits.rotated_files]:
        path.unlink()
    if waiting_for:
        text = (
            f"The outbox reached {limits.outbox_cap} and was rotated without waiting for {' and '.join(waiting_for)}. "
            f"Only {limits.rotated_files} rotated files are kept. Start that reader, or remove its file from "
            f"{queue.paths.readers}."
        )
        log.warning(text)
        with queue.change() as ledger:
            queue.notice(ledger, text)


def prune(queue: Queue, limits: Retention, now: float) -> None:
    paths, history = queue.paths, queue.history
    protected = set(history.files(now - REMEMBER_IDS))
    young = set(history.files(now - limits.history))
    total = 0
    for path in reversed(history.files()):
        total += records.size_of(path)
        if path not in protected and (path not in young or total > limits.history_size):
            path.unlink()
    threads.mark_forgotten(paths.threads, now - limits.history)
    for folder in (paths.failed, paths.threads, paths.attachments):
        _remove_older(folder, "**/*", now - limits.history)
    _remove_older(paths.requests, "*", now - 7 * DAY)  # Left by a crash.
    _remove_older(paths.control, "*.result", now - DAY)
    _remove_older(paths.control, ".*.tmp", now - DAY)
    prune_outgoing(paths.outgoing, now)


def prune_outgoing(outgoing: Path, now: float) -> None:
    """The copies of files that were sent. The newest stay."""
    room = _ALL_COPIES
    for folder in sorted(outgoing.glob("*"), key=os.path.getmtime, reverse=True):
        room -= sum(file.stat().st_size for file in folder.rglob("*"))
        if room < 0 or folder.stat().st_mtime < now - 7 * DAY:
            shutil.rmtree(folder, ignore_errors=True)


def _remove_older(folder: Path, pattern: str, moment: float) -> None:
    for path in sorted(folder.glob(pattern), reverse=True):
        with suppress(OSError):
            if path.lstat().st_mtime < moment:
                remove = path.rmdir if path.is_dir() else path.unlink
                remove()


def _free(path: Path, length: int) -> None:
    """Give back the blocks of a file's start. Truncating would race with its writer; this does not."""
    with path.open("r+b") as file:
        ctypes.CDLL(None).fallocate(file.fileno(), _PUNCH_HOLE_KEEP_SIZE, ctypes.c_int64(0), ctypes.c_int64(length))
