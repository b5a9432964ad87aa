"""The dates that people put on notes. No I/O.

Where a date can be read two ways, such as 03/04/2026, the later reading counts, so nothing is archived early.
"""

import re
from contextlib import suppress
from datetime import date, timedelta

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_YEAR = r"(?:19|20)\d\d"
_DASH = "[-‐‑–]"
_SPELLINGS = (
    rf"(?P<ymd>{_YEAR}(?:{_DASH}|[/.年])\d\d?(?:{_DASH}|[/.月])\d\d?日?)",
    rf"(?P<either>\d\d?(?:{_DASH}|[/.])\d\d?(?:{_DASH}|[/.]){_YEAR}|\d\d?/\d\d?/\d\d)",
    rf"(?P<named>{MONTH}\s+{_DAY},?\s+{_YEAR}|{_DAY}[\s-]+(?:of\s+)?{MONTH},?[\s-]+{_YEAR})",
)
_WHOLE_MONTH = rf"(?P<month>{MONTH},?\s+{_YEAR}|{_YEAR}-\d\d(?![-\d]))"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\.?,?\s+)?"
_DECORATION = r"(?:\[[xX]\]|[\W_]){0,12}?"
# "2026-03-04 is the launch" speaks about its date.
_NO_SENTENCE = r"(?!\d|[*_\])`]*\s+(?:is|was|will|marks)\b)"
_ANY = "|".join(_SPELLINGS)
_OPENING = re.compile(rf"{_DECORATION}{_WEEKDAY}(?:{_ANY}){_NO_SENTENCE}", re.IGNORECASE)
_IN_TITLE = re.compile(rf"(?<![\w/.-]){_WEEKDAY}(?:{_ANY}|{_WHOLE_MONTH}){_NO_SENTENCE}", re.IGNORECASE)
_ABOUT_A_DATE = re.compile(
    r"\b(?:by|for|on|in|of|to|from|since|until|till|before|after|is|due|deadline|updated?|expires?)\W*$", re.IGNORECASE
)
_NO_MORE_WORDS = re.compile(r"[\W\d_]*(?:[ap]m|utc)?\W*", re.IGNORECASE)


def opening_date(text: str) -> date | None:
    """The date that a bullet's text opens with. One inside a sentence is not its age."""
    return _read(found) if (found := _OPENING.match(text)) else None


def heading_date(title: str, may_trail: bool = True) -> date | None:
    """The date that a heading opens with, or is labelled with, as in "Release notes (2026-03-04)"."""
    if not (found := _IN_TITLE.search(title := title[:200].replace("_", " "))):
        return None
    before, after = title[: found.start()], title[found.end() :]
    opens = not any(character.isalnum() for character in before)
    trails = may_trail and _NO_MORE_WORDS.fullmatch(after) and not _ABOUT_A_DATE.search(before)
    return _read(found) if opens or trails else None


def _read(found: re.Match[str]) -> date | None:
    spelling = found.lastgroup or ""
    text = found[spelling].lower()
    numbers = [int(digits) for digits in re.findall(r"\d+", text)]
    month = next((number for number, name in enumerate(MONTHS, 1) if name in text), 0)
    if spelling == "ymd":
        return _date(*numbers)
    if spelling == "named":
        return _date(numbers[1], month, numbers[0])
    if spelling == "month":
        first = _date(numbers[0], month or numbers[1], 1)
        return first and (first + timedelta(31)).replace(day=1) - timedelta(1)
    one, other, year = numbers
    if year < 100:
        year += 2000
    readings = [_date(year, other, one), None if "." in text else _date(year, one, other)]
    return max(filter(None, readings), default=None)


def _date(year: int, month: int, day: int) -> date | None:
    with suppress(ValueError):
        return date(year, month, day)
    return None
