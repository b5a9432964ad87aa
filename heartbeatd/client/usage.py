"""What agents have spent, by day."""

import time
from collections.abc import Iterable
from datetime import date, timedelta
from typing import NamedTuple

from heartbeatd.client.agent import Client
from heartbeatd.mail.history import Usage


class Spent(NamedTuple):
    """By one agent on one of its own days."""

    day: str
    agent: str
    usage: Usage


def today_of(client: Client) -> date:
    return date.fromisoformat(client.status().day or time.strftime("%Y-%m-%d"))


def spent(clients: Iterable[Client], days: int) -> list[Spent]:
    """Oldest first. Pools are left out, since their runs are their members'."""
    rows = []
    for client in (each for each in clients if not each.is_pool):
        first = (today_of(client) - timedelta(min(max(days, 0), 10_000) - 1)).isoformat()
        rows += [Spent(day, client.name, usage) for day, usage in client.ledger().usage.items() if day >= first]
    return sorted(rows, key=lambda row: row[:2])
