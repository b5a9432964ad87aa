"""Runs Claude Code agents unattended: a line in an inbox, a reply in an outbox."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from heartbeatd.api import Agent, MessageFailed
    from heartbeatd.errors import HeartbeatError
    from heartbeatd.events import HookEvent, HooksSystem
    from heartbeatd.heartbeat import Heartbeat

__version__ = "0.1.0"
__all__ = ["Agent", "Heartbeat", "HeartbeatError", "HookEvent", "HooksSystem", "MessageFailed"]

# Imported on first use, so that the programs do not pay for them.
_MODULES = dict(zip(__all__, ("api", "heartbeat", "errors", "events", "events", "api"), strict=True))


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
