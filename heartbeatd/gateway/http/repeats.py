"""The events that a hook has taken, known by what their signature covers, so that none can be played again.

Invariant: an event's message id is on disk before its message. After a crash in between, a repeat gets the same id.
"""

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
        self._loaded: dict[str, Event] | None = None

    def find(self, digest: str) -> Event | None:
        return self._events().get(digest)

    def note(self, event: Event) -> None:
        events = self._events()
        if events.get(event.digest) == event:
            return
        durable.append(self._path, records.encode_lines([event]))
        events[event.digest] = event
        if len(events) > _KEPT + _KEPT // 10:
            self._loaded = dict(list(events.items())[-_KEPT:])
            durable.replace(self._path, records.encode_lines(self._loaded.values()))

    def _events(self) -> dict[str, Event]:
        if self._loaded is None:
            self._loaded = {each.digest: each for each in records.read_lines(self._path, Event)}
        return self._loaded
