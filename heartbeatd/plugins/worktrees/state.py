"""Which branch and folder each piece of work has.

Invariant: the daemon, heartbeatctl and the gateway change this file only under its lock. A folder or branch is in it
before it is made, and leaves it only after it is gone, so nothing is ever removed that is not known to be ours.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.mail.ledger import PEOPLE, Entry
from heartbeatd.mail.message import THREAD_AFTER
from heartbeatd.mail.pooled import original_id
from heartbeatd.store import durable, records
from heartbeatd.store.locks import locked

log = logging.getLogger(__name__)

_PATIENCE = 120


class Work(msgspec.Struct, kw_only=True):
    """That of one thread, or of one message or task."""

    title: str
    thread: str = ""
    route: str = ""
    ids: list[str] = []  # Of its last messages, or of its task.
    branch: str = ""  # Empty while a thread has changed nothing.
    folder: str = ""  # The top of its worktree. Empty once that is removed.
    base: str = ""  # The commit that the branch was cut from.
    tip: str = ""  # The branch's commit when it was last saved.
    used: float = 0
    open: str = ""  # The entry that has it now,
    tip_before: str = ""  # and where the branch stood when that began.
    discarded: float = 0
    merged: float = 0  # Set where its folder or branch could not go with the merge.

    @property
    def discarded_ref(self) -> str:
        return f"refs/heartbeat-discarded/{self.branch}"


class Spare(msgspec.Struct):
    """A worktree that waits for the next piece of work."""

    folder: str
    recipe: tuple[str, ...]  # The settings that it was made by.
    commit: str = ""  # Empty until it is ready.


class Works(records.Versioned):
    """The contents of `worktrees/works.json`."""

    all: list[Work] = []
    spare: Spare | None = None
    unwanted: list[str] = []  # Folders that hold no work, and are yet to be removed.

    def of(self, entry: Entry) -> Work | None:
        """A retry, and `send --continue`, go on with the work of the message that they follow."""
        message = entry.message
        ids = {name_of(entry), message.retry_of}
        if message.thread.startswith(THREAD_AFTER) and (not message.own_channel or message.is_the_owners):
            ids.add(message.thread.removeprefix(THREAD_AFTER))
        for work in reversed(self.all):
            is_its = (
                work.thread == message.thread if work.thread else any({id, original_id(id)} & ids for id in work.ids)
            )
            if is_its and not work.discarded and not work.merged:
                return work
        return None

    def opened_for(self, id: str) -> Work | None:
        return next((work for work in self.all if work.open == id), None)


def name_of(entry: Entry) -> str:
    """A task has a new entry for each run, but keeps its id."""
    return entry.id if entry.source == PEOPLE else entry.subject


class WorksFile:
    """Any process may read it, and change it in its turn."""

    def __init__(self, paths: AgentPaths, tell: Callable[[str], object] = log.warning) -> None:
        self.folder = paths.state / "worktrees"
        self.path = self.folder / "works.json"
        self._damaged = paths.damaged
        self._tell = tell

    def read(self) -> Works:
        return records.load(self.path, Works) or Works()

    def save(self, works: Works) -> None:
        """Only inside `change`, for what must be on disk before the next step."""
        records.save(self.path, works)

    @contextmanager
    def change(self) -> Iterator[Works]:
        """It waits for the lock, so the daemon uses it in a thread."""
        durable.make_folder(self.folder)
        with locked(self.folder, _PATIENCE) as is_held:
            if not is_held:
                raise HeartbeatError(f"cannot change {self.path}: another process has held it for {_PATIENCE} s")
            works = self._read_or_begin_anew()
            yield works
            if works != self.read():
                self.save(works)

    def _read_or_begin_anew(self) -> Works:
        """What it listed is then not known to be ours, so it is never removed."""
        try:
            return self.read()
        except records.Damaged:
            copy = records.set_aside(self.path, self._damaged)
        self._tell(
            f"{self.path} was damaged, and is kept as {copy}. Its branches and worktrees stay as they are, but `work` "
            "does not list them, and each thread starts a new branch. `git branch --list 'heartbeat/*'` shows them."
        )
        self.save(Works())
        return Works()
