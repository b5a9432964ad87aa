"""How well an entry answers a query, and how its rank fades. No I/O."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date
from itertools import chain

HALF_LIFE = 30
PINNED_HALF_LIFE = 180
CLOSE = 2 / 3  # Entries that match this much of what the best one does compete on their age.

_MOSTLY = 0.5
_PARTLY = 0.15
_SEVERAL = 3


def relevance(holders: Mapping[str, Sequence[int]], total: int) -> dict[int, float]:
    """For each entry that holds a term, its share of the query. Rarer terms weigh more, and unknown ones most."""
    weights = {term: math.log(1 + total / max(len(numbers), 1)) for term, numbers in holders.items()}
    whole = sum(weights.values())
    shares: dict[int, float] = {}
    for term, numbers in holders.items():
        for number in numbers:
            shares[number] = shares.get(number, 0) + weights[term] / whole
    return shares


def fitting(holders: Mapping[str, Sequence[int]], total: int) -> dict[int, float]:
    """Those that are worth showing unasked: they have most of a message, or some of it and one of its rare terms."""
    rare = {number for numbers in holders.values() if len(numbers) <= max(_SEVERAL, total // 50) for number in numbers}
    held = Counter(chain.from_iterable(holders.values()))
    return {
        number: share
        for number, share in relevance(holders, total).items()
        if share >= _MOSTLY or (number in rare and (share >= _PARTLY or held[number] >= _SEVERAL))
    }


def half_lives(day: date | None, today: date, pinned: bool, uses: int) -> float:
    """How many times its rank has halved. An entry with no date counts as 30 days old."""
    age = max((today - day).days, 0) if day else HALF_LIFE
    return age / ((PINNED_HALF_LIFE if pinned else HALF_LIFE) * (1 + math.log2(1 + uses)))
