"""Events, and handlers for them within one process."""

import logging
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import CoroutineType
from typing import Any

log = logging.getLogger(__name__)

# A part can be a folder's name, so it has no slash and does not start with a dot.
EVENT_NAME = re.compile(r"\w[\w.-]{0,63}:\w[\w.-]{0,63}")


@dataclass
class HookEvent:
    """What a handler gets. What it appends to `messages` is passed on."""

    type: str
    action: str
    context: dict[str, Any] = field(default_factory=dict)
    messages: list[str] = field(default_factory=list)
    timestamp: float = field(default_factory=time.time)


Handler = Callable[[HookEvent], object]


def listens(name: str, event: HookEvent) -> bool:
    """Whether a handler that was registered under this name gets the event."""
    return name in (event.type, f"{event.type}:{event.action}")


def call(handler: Handler, event: HookEvent) -> None:
    if isinstance(result := handler(event), CoroutineType):
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as thread:  # The caller's thread may have a running loop.
            thread.submit(asyncio.run, result).result()


class HooksSystem:
    """Handlers, by the events that they were registered for."""

    def __init__(self) -> None:
        self.handlers: list[tuple[str, Handler]] = []

    def register(self, name: str, handler: Handler) -> None:
        """`name` is "type:action", or a bare type for all of its actions."""
        if not callable(handler):
            raise TypeError(f"cannot register {handler!r} for {name}: it is not callable")
        self.handlers.append((name, handler))

    def unregister(self, name: str, handler: Handler) -> None:
        self.handlers = [each for each in self.handlers if each != (name, handler)]

    def trigger(self, type: str, action: str, context: Mapping[str, Any] | None = None) -> HookEvent:
        """Call the handlers in the order of their registration. One that raises is logged, and the rest still run."""
        event = HookEvent(type, action, dict(context or {}))
        for handler in [handler for name, handler in self.handlers if listens(name, event)]:
            try:
                call(handler, event)
            except (Exception, SystemExit):
                log.exception("A handler of %s:%s failed", type, action)
        return event
