"""The days that a question asks about, such as "last Tuesday" or "in March". No I/O."""

import calendar
import re
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from typing import NamedTuple

from heartbeatd.plugins.memory import terms
from heartbeatd.plugins.memory.dates import MONTH, MONTHS

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_COUNTS = ("a", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_SEASONS = {"spring": 3, "summer": 6, "autumn": 9, "fall": 9, "winter": 12}  # As in the north.
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_MONTH = rf"(?P<month>{MONTH})(?![a-z])"
_IN = r"(?:in|during|last|this|of|early|late|mid)[ -]"
_UNIT = "(?P<unit>day|weekend|week|month|year)"
_ASKING = re.compile(r"\b(?:what|anything|summar|recap|remind me)")
_VAGUE = re.compile(r"(?:happen|work|talk|discuss|decid|learn|finish|chang|not|go|summar|recap)\w{0,3}|said|told|went")
_MOST = 4


class Period(NamedTuple):
    """From one day to another, with both."""

    first: date
    last: date
    is_yearly: bool = False  # It names no year.

    def years_back(self, years: int) -> "Period":
        def moved(day: date) -> date:
            return date(day.year - years, day.month, 1) + timedelta(day.day - 1)

        return Period(moved(self.first), moved(self.last))


def asked_about(text: str, today: date) -> tuple[list[Period], str]:
    """The periods, and the text without them. One that has no year is the latest that has begun."""
    found: list[Period] = []
    rest = text.lower()
    for pattern, read in _READERS:
        for match in list(re.finditer(rf"\b{pattern}(?!\w)", rest))[:_MOST]:
            try:
                found.append(read(match.groupdict(), today))
            except (ValueError, OverflowError):  # There is no such day.
                continue
            rest = f"{rest[: match.start()]}{' ' * len(match[0])}{rest[match.end() :]}"
    return found[:_MOST], rest


def asks_what_happened(rest: str) -> bool:
    """Whether a message, with its dates taken out, is about those days and nothing more."""
    telling = terms.sought(rest, telling_only=True)
    return bool(_ASKING.search(rest)) and all(_VAGUE.fullmatch(term) for term in telling)


def _month(year: int, month: int, months: int = 1) -> Period:
    """Month 0 is the December before."""
    first, last = divmod(12 * year + month - 1, 12), divmod(12 * year + month + months - 2, 12)
    end = calendar.monthrange(last[0], last[1] + 1)[1]
    return Period(date(first[0], first[1] + 1, 1), date(last[0], last[1] + 1, end))


def _on_the_calendar(parts: dict[str, str], today: date) -> Period:
    def in_year(year: int) -> Period:
        if season := parts.get("season"):
            return _month(year, _SEASONS[season], 3)
        if not (name := parts.get("month")):
            return _month(year, 1, 12)
        month = int(name) if name.isdigit() else MONTHS.index(name[:3]) + 1
        if not parts.get("day"):
            return _month(year, month)
        return Period(day := date(year, month, int(parts["day"])), day)

    def latest_first() -> Iterator[Period]:
        return (in_year(today.year - back) for back in range(3))

    if parts.get("year"):
        return in_year(int(parts["year"]))
    is_over = parts.get("which") == "last "
    latest = next(each for each in latest_first() if (each.last < today if is_over else each.first <= today))
    return latest._replace(is_yearly=not is_over and parts.get("which") != "this ")


def _weekday(parts: dict[str, str], today: date) -> Period:
    day = today - timedelta((today.weekday() - _WEEKDAYS.index(parts["weekday"])) % 7 or 7)
    return Period(day, day)


def _back(unit: str, count: int, today: date) -> Period:
    if unit == "year":
        return _month(today.year - count, 1, 12)
    if unit == "month":
        return _month(today.year, today.month - count)
    if unit == "day":
        return Period(day := today - timedelta(count), day)
    monday = today - timedelta(today.weekday() + 7 * count)
    return Period(monday + timedelta(5 if unit == "weekend" else 0), monday + timedelta(6))


def _ago(parts: dict[str, str], today: date) -> Period:
    count = parts["count"]
    return _back(parts["unit"], int(count) if count.isdigit() else _COUNTS.index(count.replace("one", "a")) + 1, today)


# The longer spellings come first, since each takes its words out of the text.
_READERS: tuple[tuple[str, Callable[[dict[str, str], date], Period]], ...] = (
    (rf"{_YEAR}-(?P<month>\d\d)-(?P<day>\d\d)", _on_the_calendar),
    (rf"{_DAY} ?(?:of )?{_MONTH},? ?{_YEAR}", _on_the_calendar),
    (rf"{_MONTH} {_DAY}(?:, ?| ){_YEAR}", _on_the_calendar),
    (rf"{_MONTH},? (?:of )?{_YEAR}", _on_the_calendar),
    (rf"(?:on|the) {_DAY} (?:of )?{_MONTH}", _on_the_calendar),
    (rf"on {_MONTH} (?:the )?{_DAY}", _on_the_calendar),
    (rf"(?P<season>{'|'.join(_SEASONS)}),? (?:of )?{_YEAR}", _on_the_calendar),
    (rf"(?P<which>last |this |in the )(?P<season>{'|'.join(_SEASONS)})", _on_the_calendar),
    (rf"(?!this may)(?P<which>{_IN}){_MONTH}", _on_the_calendar),
    (rf"(?:in|during) {_YEAR}", _on_the_calendar),
    (rf"(?:last|on|this past) (?P<weekday>{'|'.join(_WEEKDAYS)})", _weekday),
    (rf"(?P<count>\d{{1,3}}|one|{'|'.join(_COUNTS)}) {_UNIT}s? ago", _ago),
    ("day before yesterday", lambda _, today: _back("day", 2, today)),
    ("(?:yesterday|last night)", lambda _, today: _back("day", 1, today)),
    ("(?:earlier today|this morning)", lambda _, today: _back("day", 0, today)),
    (rf"(?<!the )last {_UNIT}", lambda parts, today: _back(parts["unit"], 1, today)),
    (rf"this {_UNIT}", lambda parts, today: _back(parts["unit"], 0, today)),
)
