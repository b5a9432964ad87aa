"""The events that a hook has taken, known by what their signature covers, so that none can be played again.

Invariant: an event's message id is on disk before its message. After a crash in between, a repeat gets the same id.
"""

from functools import cached_property
from pathlib import Path

import msgspec

from heartbeatd.store import durable, records

_KEPT = 20_000


class Event(msgspec.Struct, frozen=True, gc=False):
    """One line of the file. A later line with the same digest replaces it."""

    digest: str
    id: str
    is_taken: bool = False


class Repeats:
    """One hook's events. The file is read at the first request, when no earlier gateway writes it any more."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def find(self, digest: str) -> Event | None:
        return self._events.get(digest)

    def note(self, event: Event) -> None:
        if self._events.get(event.digest) == event:
            return
        durable.append(self._path, records.encode_lines([event]))
        self._events[event.digest] = event
        if len(self._events) > _KEPT + _KEPT // 10:
            self._events = dict(list(self._events.items())[-_KEPT:])
            durable.replace(self._path, records.encode_lines(self._events.values()))

    @cached_property
    def _events(self) -> dict[str, Event]:
        return {each.digest: each for each in records.read_lines(self._path, Event)}
