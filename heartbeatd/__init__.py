"""Runs Claude Code agents unattended: a line in an inbox, a reply in an outbox."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from heartbeatd.base.errors import HeartbeatError
    from heartbeatd.client.api import Agent, MessageFailed
    from heartbeatd.client.heartbeat import Heartbeat
    from heartbeatd.plugins.hooks.handlers import HookEvent, HooksSystem

__version__ = "0.2.0"
__all__ = ["Agent", "Heartbeat", "HeartbeatError", "HookEvent", "HooksSystem", "MessageFailed"]

# Imported on first use, so that the programs do not pay for them.
_MODULES = {
    "Agent": "client.api",
    "Heartbeat": "client.heartbeat",
    "HeartbeatError": "base.errors",
    "HookEvent": "plugins.hooks.handlers",
    "HooksSystem": "plugins.hooks.handlers",
    "MessageFailed": "client.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
