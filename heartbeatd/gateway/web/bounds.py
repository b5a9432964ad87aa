"""Keeping a page light, however much an agent has written."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from markupsafe import escape

from heartbeatd.base.text import printable
from heartbeatd.gateway.web.screen import Visit

T = TypeVar("T")


class Excerpt(NamedTuple):
    """The printable start of a text."""

    text: str
    is_cut: bool


class Part(NamedTuple, Generic[T]):
    """Some of a list, and where the parts before and after it start."""

    items: Sequence[T]
    previous: int | None
    next: int | None


def weight(text: str) -> int:
    """Its bytes in a page."""
    return len(escape(text).encode())


def excerpt(text: str, size: int) -> Excerpt:
    kept = min(len(text), size)
    while (heavy := weight(shown := printable(text[:kept]))) > size:
        kept = kept * size // heavy
    return Excerpt(shown, kept < len(text))


def number_in(visit: Visit, name: str, default: int = 0) -> int:
    given = visit.query.get(name, "")
    return int(given) if given.isdecimal() and len(given) < 10 else default


def part_of(items: Sequence[T], start: int, size: int) -> Part[T]:
    start = start if start < len(items) else 0  # The list has shrunk since the link was made.
    end = start + size
    return Part(items[start:end], max(start - size, 0) if start else None, end if end < len(items) else None)
