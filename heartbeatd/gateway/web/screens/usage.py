"""Tokens, runs and cost by day and agent, against the daily budgets."""

from collections import defaultdict
from datetime import date, timedelta
from typing import NamedTuple

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.client.agent import Client
from heartbeatd.client.usage import Spent, spent_until, today_of
from heartbeatd.gateway.web import chart
from heartbeatd.gateway.web.bounds import number_in
from heartbeatd.gateway.web.screen import Page, Routes, Visit
from heartbeatd.mail.history import Usage

routes = Routes()

_MEASURES = {"tokens": "Tokens", "cost": "Cost", "runs": "Runs"}
_COLOURS = 6
_OTHERS = "other agents"  # No agent's name has a space.


class Account(NamedTuple):
    """What one agent has spent, and may spend in a day."""

    name: str
    day: date
    days: list[Spent]
    budgets: dict[str, int]  # By measure.

    @property
    def total(self) -> Usage:
        return sum((each.usage for each in self.days), Usage())

    @property
    def today(self) -> Usage:
        return next((each.usage for each in self.days if each.day == self.day.isoformat()), Usage())


@routes.page("/usage")
def usage(visit: Visit) -> Page:
    name, length = visit.query.get("agent", ""), min(number_in(visit, "days") or 14, 92)
    measure = given if (given := visit.query.get("show", "")) in _MEASURES else "tokens"
    accounts, problems = [], []
    for client in visit.client_of(name).workers() if name else visit.clients:
        try:
            accounts += [] if client.is_pool else [_account(client, length)]
        except (HeartbeatError, OSError) as error:
            problems.append(f"{client.name} is left out: {describe(error)}")
    totals = {each.name: each.total for each in accounts}
    accounts.sort(key=lambda each: -getattr(totals[each.name], measure))
    series = [each.name for each in accounts if each.days]
    if len(series) > _COLOURS:
        series[_COLOURS - 1 :] = [_OTHERS]
    by_day = _by_day(accounts, series, measure, length)
    budgets = [each.budgets.get(measure, 0) for each in accounts]
    budget = sum(budgets) if all(budgets) else 0
    return Page(
        "usage.html",
        name=name,
        length=length,
        measure=measure,
        measures=_MEASURES,
        accounts=accounts,
        totals=totals,
        total=sum(totals.values(), Usage()),
        series=series,
        by_day=by_day,
        budget=budget,
        chart=chart.stacked(list(by_day.values()), series, budget),
        problems=problems,
    )


def _account(client: Client, length: int) -> Account:
    limits, today = client.read_settings().limits, today_of(client)
    budgets = {"tokens": limits.tokens_per_day, "runs": limits.runs_per_day}
    return Account(client.name, today, spent_until(client, today, length), {k: v for k, v in budgets.items() if v})


def _by_day(accounts: list[Account], series: list[str], measure: str, length: int) -> dict[date, dict[str, float]]:
    """Oldest first. Each agent counts days in its own zone."""
    last = max((each.day for each in accounts), default=date.today())
    columns: dict[date, dict[str, float]] = {last - timedelta(n): defaultdict(int) for n in reversed(range(length))}
    for day, agent, usage in (each for account in accounts for each in account.days):
        if (column := columns.get(date.fromisoformat(day))) is not None:
            column[agent if agent in series else _OTHERS] += getattr(usage, measure)
    return columns
