"""The other hosts, as this host's gateway last heard of them through NATS.

Invariant: `fleet.json` is a hint, not state. Its text comes from other hosts, so show it as text.
"""

import time
from contextlib import suppress
from pathlib import Path

import msgspec

from heartbeatd.base import xdg
from heartbeatd.mail.status import Status
from heartbeatd.store import records

_STALE_AFTER = 30  # The gateway writes it every few seconds.


class Host(msgspec.Struct):
    """One gateway. Its agents' statuses hold no message text."""

    name: str
    seen: float
    is_silent: bool  # For longer than its lease. Its agents are then as they last were.
    version: str
    pools: dict[str, list[str]]  # With its members in each.
    agents: list[Status]


class Fleet(records.Versioned):
    """What `fleet.json` holds."""

    host: str  # This one.
    written: float
    trouble: str = ""  # Why the rest may be out of date.
    others: list[Host] = []


def fleet_file() -> Path:
    return xdg.user_folder("state", "heartbeat-gateway") / "fleet.json"


def read_fleet() -> Fleet | None:
    """None if no gateway with `[nats]` has run here."""
    with suppress(OSError, records.Damaged):
        if (fleet := records.load(fleet_file(), Fleet)) and time.time() - fleet.written > _STALE_AFTER:
            fleet.trouble = "the gateway has stopped"
        return fleet
    return None
