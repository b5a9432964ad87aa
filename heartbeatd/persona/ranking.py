"""How well an entry answers a query, and how its rank fades. No I/O."""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import date

HALF_LIFE = 30
PINNED_HALF_LIFE = 180
CLOSE = 2 / 3  # Entries that match this much of what the best one does compete on their age.

_MOSTLY = 0.5
_PARTLY = 0.15
_SEVERAL = 3


def weight(holders: int, total: int) -> float:
    """Rarer terms say more. One that no entry holds counts as the rarest, against all of them."""
    return math.log(1 + total / max(holders, 1))


def matches(holders: Mapping[str, Iterable[int]]) -> dict[int, list[str]]:
    matched: dict[int, list[str]] = {}
    for term, numbers in holders.items():
        for number in numbers:
            matched.setdefault(number, []).append(term)
    return matched


def fits(matched: Sequence[str], relevance: float, counts: Mapping[str, int], total: int) -> bool:
    """Whether an entry is worth showing unasked: it has most of a message's terms, or some and a rare one."""
    if relevance >= _MOSTLY:
        return True
    has_rare = any(counts[term] <= max(_SEVERAL, total // 50) for term in matched)
    return has_rare and (relevance >= _PARTLY or len(matched) >= _SEVERAL)


def half_lives(day: date | None, today: date, pinned: bool, uses: int) -> float:
    """How many times its rank has halved. An entry with no date counts as 30 days old."""
    age = max((today - day).days, 0) if day else HALF_LIFE
    return age / ((PINNED_HALF_LIFE if pinned else HALF_LIFE) * (1 + math.log2(1 + uses)))
