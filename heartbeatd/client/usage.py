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
    rows = (row for each in clients if not each.is_pool for row in spent_until(each, today_of(each), days))
    return sorted(rows, key=lambda row: row[:2])


def spent_until(client: Client, today: date, days: int) -> list[Spent]:
    first = (today - timedelta(min(max(days, 0), 10_000) - 1)).isoformat()
    return [Spent(day, client.name, usage) for day, usage in client.ledger().usage.items() if day >= first]
