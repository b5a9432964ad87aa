"""The history of all agents or of one, with search and filters."""

import math
import time

from heartbeatd.base.errors import UsageError
from heartbeatd.base.text import DAY, mend, one_line
from heartbeatd.client import history, history_search
from heartbeatd.gateway.web.bounds import number_in
from heartbeatd.gateway.web.screen import Page, Routes, Visit

routes = Routes()

_SIZE = 40
_ANY_TROUBLE = "trouble"
_SPANS = {"1h": 3600, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY}
_CHOICES = {
    "outcome": {_ANY_TROUBLE: "Any failure"} | {each: each.replace("_", " ") for each in history.OUTCOMES},
    "source": {each: each for each in history.SOURCES},
    "since": {"1h": "Last hour", "24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days"},
}


@routes.page("/history")
def listing(visit: Visit) -> Page:
    asked = {name: mend(visit.query.get(name, ""))[:1024] for name in ("q", "agent", "thread", "subject", *_CHOICES)}
    clients = [visit.client_of(asked["agent"])] if asked["agent"] else visit.clients
    found, older, problems = history_search.page(clients, _filter(asked), _place(visit), _SIZE)
    choices = {"agent": {name: name for name in sorted(visit.agents)}, **_CHOICES}
    return Page("history.html", found=found, older=older, problems=problems, asked=asked, choices=choices)


def _filter(asked: dict[str, str]) -> history.Filter:
    for name, known in _CHOICES.items():
        if asked[name] and asked[name] not in known:
            raise UsageError(f"cannot filter by {name} {one_line(asked[name], 40)}: give one of {', '.join(known)}")
    is_trouble = asked["outcome"] == _ANY_TROUBLE
    return history.Filter(
        since=time.time() - _SPANS[asked["since"]] if asked["since"] else 0,
        failed=is_trouble,
        outcome=None if is_trouble else asked["outcome"] or None,
        source=asked["source"] or None,
        subject=asked["subject"] or None,
        thread=asked["thread"] or None,
        text=asked["q"].strip() or None,
    )


def _place(visit: Visit) -> history_search.Place:
    try:
        before = float(visit.query.get("before", "inf"))
    except ValueError:
        before = math.nan
    if math.isnan(before):
        raise UsageError("cannot find that page of the history: its address is broken. Start from the newest")
    return history_search.Place(before, number_in(visit, "skip"))
