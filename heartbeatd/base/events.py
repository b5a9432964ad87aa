"""The one way to hear of a change inside a process."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import msgspec


class Event(msgspec.Struct, frozen=True):
    """Something that has happened. The kinds are in the `events.py` of `mail`, `claude` and `supervisor`."""


E = TypeVar("E", bound=Event)


class EventStream:
    """Hands each event at once to those who asked for its kind, in the order in which they asked."""

    def __init__(self) -> None:
        self._listeners: list[tuple[type[Event], Callable[[Any], object]]] = []

    def subscribe(self, kind: type[E], listener: Callable[[E], object]) -> Callable[[], None]:
        """Returns the function that ends the subscription."""
        self._listeners.append((kind, listener))
        return partial(self._listeners.remove, (kind, listener))

    def publish(self, event: Event) -> None:
        for kind, listener in list(self._listeners):
            if isinstance(event, kind):
                listener(event)
