"""Finding the entries that answer a query, best first."""

import math
from collections.abc import Mapping
from datetime import date
from itertools import accumulate

import msgspec

from heartbeatd.plugins.memory import ranking, terms
from heartbeatd.plugins.memory.index import Index, IndexedEntry

_MOST_TERMS = 64
_MOST_UNASKED = 2500  # Matches that are looked at for a message, rarest terms first. This bounds its delay.
_SHARE_BY_STEPS = (0.9, 0.7)  # Of the best match, for an entry that a fact leads to.


class Hit(msgspec.Struct, frozen=True):
    """An entry that a search found."""

    id: str
    text: str
    file: str
    line: int
    date: str | None
    heading: str
    pinned: bool
    score: float


def rank(
    found: Index, query: str, today: date, uses: Mapping[str, int], limit: int, unasked: bool = False, shown: str = ""
) -> list[Hit]:
    """Age decides among entries that match about equally well, so an old answer still beats a fresh near miss.

    An entry that is in the `shown` text takes no place, and sets no standard for the others.
    """
    # A long message usually has its point at one end.
    query = query if len(query) <= 4000 else f"{query[:2000]} {query[-2000:]}"
    relevance = _relevance(found, query, unasked)
    best = max(relevance.values(), default=1)
    for number, steps in found.related(query).items():
        relevance[number] = max(relevance.get(number, 0), best * _SHARE_BY_STEPS[steps])
    hidden = found.corrections()
    candidates = {
        number: entry
        for number, entry in found.fetch(relevance).items()
        if entry.id not in hidden and not (unasked and _quotes_a_message(entry))
    }
    best_first = sorted(candidates, key=relevance.__getitem__, reverse=True)
    close = ranking.CLOSE * next((relevance[each] for each in best_first if candidates[each].text not in shown), 0)
    competing = [number for number in candidates if not unasked or relevance[number] >= close]

    def score(number: int) -> float:
        entry = candidates[number]
        faded = ranking.half_lives(entry.day, today, entry.pinned, uses.get(entry.id, 0))
        return math.log2(relevance[number]) - faded

    def order(number: int) -> tuple[bool, float, str, int, int]:
        return relevance[number] >= close, score(number), candidates[number].file, candidates[number].line, number

    hits: dict[str, Hit] = {}
    for number in sorted(competing, key=order, reverse=True):
        if len(hits) >= limit:
            break
        id, file, line, day, pinned, heading, text = candidates[number]
        if text not in shown and id not in hits:
            rounded = float(f"{2 ** score(number):.4g}")
            hits[id] = Hit(id, text, file, line, day.isoformat() if day else None, heading, pinned, rounded)
    return list(hits.values())


def _quotes_a_message(entry: IndexedEntry) -> bool:
    """A checkpoint's copy of an earlier request would match a similar one better than any fact does."""
    return entry.heading.startswith("Checkpoint [") and entry.text.startswith(">")


def _relevance(found: Index, query: str, unasked: bool) -> dict[int, float]:
    sought = terms.sought(query, telling_only=unasked)
    if len(sought) > _MOST_TERMS:
        sought = sought[: _MOST_TERMS // 2] + sought[-_MOST_TERMS // 2 :]
    if not unasked:
        return ranking.relevance({term: found.holding(term) for term in sought}, found.size())
    rarest_first = sorted((found.count(term, _MOST_UNASKED + 1), term) for term in sought)
    so_far = accumulate(count for count, _ in rarest_first)
    affordable = (term for (_, term), count in zip(rarest_first, so_far, strict=True) if count <= _MOST_UNASKED)
    return ranking.fitting({term: found.holding(term) for term in affordable}, found.size())
