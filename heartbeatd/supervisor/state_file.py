"""A plug-in's own file in the agent's state folder.

Invariant: only the holder of the agent's lock writes such a file, and replaces it whole. A damaged one is set aside.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from heartbeatd.base.errors import describe
from heartbeatd.base.events import Event
from heartbeatd.store import records

if TYPE_CHECKING:  # Commands that only `peek` should start quickly.
    from heartbeatd.mail.queue import Queue
    from heartbeatd.supervisor.services import Services

log = logging.getLogger(__name__)
T = TypeVar("T", bound=records.Versioned)
V = TypeVar("V")


class Saved(Event, frozen=True):
    """A `StateFile` of this kind has changed."""

    kind: type


class StateFile(Generic[T]):
    """For state that must not be lost: a change that cannot be written raises OSError, and has not happened."""

    def __init__(self, path: Path, kind: type[T], queue: "Queue") -> None:
        self._events = queue.events
        self._path = path
        try:
            self.value = records.load(path, kind) or kind()
        except records.Damaged:
            kept = records.set_aside(path, queue.paths.damaged)
            log.error(text := f"The state file {path} was damaged, and starts afresh. What it held is in {kept}.")
            with queue.change() as ledger:
                queue.notice(ledger, text)
            self.value = kind()
            records.save(path, self.value)

    @contextmanager
    def change(self) -> Iterator[T]:
        """A transaction. It writes only if something changed."""
        draft = records.copy(self.value)
        yield draft
        if draft != self.value:
            records.save(self._path, draft)
            self.value = draft
            self._events.publish(Saved(type(draft)))


class BestEffortFile(Generic[T]):
    """For state that the agent can do without: change `value`, then `save`. It stays right while the disk is full."""

    def __init__(self, path: Path, kind: type[T], services: "Services") -> None:
        self._path = path
        self._may_save = True
        self.value = kind()
        try:
            try:
                self.value = records.load(path, kind) or self.value
            except records.Damaged:
                copy = records.set_aside(path, services.paths.damaged)
                services.notify(f"{path} was damaged, and starts afresh. A copy is in {copy}.")
                self.save()
        except OSError as error:
            self._may_save = False
            services.notify(f"Cannot use {describe(error)}. It is left as it is until the agent is started again.")

    def save(self) -> bool:
        try:
            if self._may_save:
                records.save(self._path, self.value)
        except OSError as error:
            log.warning("Cannot save state: %s", describe(error))
            return False
        return self._may_save


def peek(path: Path, kind: type[T]) -> T:
    """For readers other than the daemon, which reports the damage and can do without what was lost."""
    with suppress(records.Damaged):
        return records.load(path, kind) or kind()
    return kind()


def put(table: dict[str, V], key: str, value: V, most: int) -> None:
    """Set a key, and drop those that were set longest ago."""
    table.pop(key, None)
    table[key] = value
    for oldest in list(table)[:-most]:
        del table[oldest]
