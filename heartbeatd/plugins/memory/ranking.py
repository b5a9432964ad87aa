"""How well an entry answers a query, and how its rank fades. No I/O.

Entries are known by their numbers in the index. Those that follow each other under one heading have adjacent numbers.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from datetime import date
from itertools import chain
from typing import NamedTuple

HALF_LIFE = 30
PINNED_HALF_LIFE = 180
CLOSE = 2 / 3  # A message gets only entries that match this much of what the best one does.
REACH = 2  # Entries on each side that count as neighbours.

Holders = Mapping[str, Mapping[int, int]]  # For each term, the entries that hold it and how often.

_K1, _B = 1.2, 0.75  # BM25's usual constants.
_LONG = 250  # Characters. Length counts against an entry from here: a very short one is no better for being short.
_SHORT = 40
_NEIGHBOURS = ((-1, 0.6), (1, 0.45), (-2, 0.4), (2, 0.4))  # An entry more often goes on from the one before it.
_FROM_NEIGHBOURS = 0.5
_FROM_SECTION = 0.3
_DEVIATIONS = 5  # A likeness so far above the mean is worth as much as the best match in words.
_FRESH = 0.3
_BY_STEPS = (0.25, 0.1)
_EQUAL = 0.9

# Shares of a message's words.
_MOSTLY = 0.5
_PARTLY = 0.15
_SEVERAL = 3
# Degrees of closeness.
_SAME_MEANING = 0.4
_SAME_SUBJECT = 0.2
_AKIN = 0.15
_ALIEN = 0.05
_STANDS_OUT = 3.0  # Standard deviations.


class Likeness(NamedTuple):
    """How near an entry's meaning is to a query's."""

    closeness: float  # 0 is usual for unrelated texts, and 1 is the same text.
    standing: float  # Standard deviations above the mean of all entries.


def rough(holders: Holders, total: int) -> dict[int, float]:
    """The weight of the terms that each entry holds. It picks those that are worth a closer look."""
    return _summed((held, _rarity(len(held), total)) for held in holders.values())


def with_neighbours(numbers: Iterable[int]) -> set[int]:
    return {number + step for number in numbers for step in range(-REACH, REACH + 1)}


def by_words(holders: Holders, total: int, lengths: Mapping[int, int]) -> dict[int, float]:
    """BM25 for the entries in `lengths`, as a share of the best. A term counts in part if only a neighbour has it."""
    scores = dict.fromkeys(lengths, 0.0)
    for held in holders.values():
        weight, credits = _rarity(len(held), total), dict[int, float]()
        for number in lengths.keys() & held.keys():
            damping = _K1 * (1 - _B + _B * max(lengths[number] / _LONG, 1))
            score = weight * held[number] * (_K1 + 1) / (held[number] + damping)
            for step, share in ((0, 1), *_NEIGHBOURS):
                credits[number - step] = max(credits.get(number - step, 0), share * score)
        for number in credits.keys() & scores.keys():
            scores[number] += credits[number]
    best = max(scores.values(), default=0) or 1
    return {number: score / best for number, score in scores.items()}


def joined(words: Mapping[int, float], likeness: Mapping[int, Likeness]) -> dict[int, float]:
    """Words and meaning, summed. For an entry that has no vector yet, its words stand in."""
    return {
        number: score + (max(likeness[number].standing, 0) / _DEVIATIONS if number in likeness else score)
        for number, score in words.items()
    }


def in_context(scores: Mapping[int, float], sections: Mapping[int, object]) -> dict[int, float]:
    """With credit from its best neighbour and from the best entry of its section."""
    best: dict[object, float] = {}
    for number, score in scores.items():
        best[sections[number]] = max(best.get(sections[number], 0), score)

    def beside(number: int) -> float:
        return max(share * scores.get(number + step, 0) for step, share in _NEIGHBOURS)

    return {
        number: score + _FROM_NEIGHBOURS * beside(number) + _FROM_SECTION * best[sections[number]]
        for number, score in scores.items()
    }


def substance(length: int) -> float:
    """A few words seldom hold an answer, though they easily resemble a question."""
    return float((min(max(length, _SHORT), _LONG) / _LONG) ** 0.25)


def in_period(score: float, best: float) -> float:
    """For an entry of the days that the query asks about."""
    return 2 * score + best / 10


def by_fact(score: float, best: float, steps: int) -> float:
    """An entry that a fact leads to is always close enough. Its own score orders it among the others."""
    return max(score, CLOSE * best) + _BY_STEPS[steps] * (score + best / 4)


def fitting(holders: Holders, total: int, likeness: Mapping[int, Likeness], dated: Collection[int]) -> set[int]:
    """Those that are worth showing unasked.

    They have most of a message's words, or its meaning; or one of its rare terms and some more of it, in words or in
    meaning; or they have some of it and are of the days that it asks about.
    """
    most = max(_SEVERAL, total // 50)
    rare = {number for held in holders.values() if len(held) <= most for number in held}
    counts = Counter(chain.from_iterable(holders.values()))

    def is_chance(number: int, below: float) -> bool:
        """It shares one word, and nothing of the meaning."""
        return counts[number] == 1 and number in likeness and likeness[number].closeness < below

    fit = {
        number
        for number, share in _shares(holders, total).items()
        if (share >= _MOSTLY and not is_chance(number, _ALIEN))
        or (number in rare and counts[number] >= _SEVERAL)
        or (share >= _PARTLY and (number in rare or number in dated) and not is_chance(number, _AKIN))
    }
    return fit | {
        number
        for number, (closeness, standing) in likeness.items()
        if (closeness >= _SAME_MEANING and (standing >= _STANDS_OUT or number in counts))
        or (closeness >= _SAME_SUBJECT and (number in rare or number in dated))
    }


def is_akin(likeness: Likeness) -> bool:
    """Whether a search lists an entry for its meaning alone."""
    return likeness.closeness >= _AKIN


def half_lives(day: date | None, today: date, pinned: bool, uses: int) -> float:
    """Its age, by the measure that it fades by. An entry with no date counts as 30 days old."""
    age = max((today - day).days, 0) if day else HALF_LIFE
    return age / ((PINNED_HALF_LIFE if pinned else HALF_LIFE) * (1 + math.log2(1 + uses)))


def holding_it_all(rough: Mapping[int, float], holders: Holders, total: int) -> list[int]:
    """The entries that have just about all of those of a query's terms that any entry has."""
    enough = _EQUAL * sum(_rarity(len(held), total) for held in holders.values() if held)
    return [number for number, weight in rough.items() if weight >= enough]


def equals(scores: Mapping[int, float], whole: Collection[int], likeness: Mapping[int, Likeness]) -> list[int]:
    """Those that match about as well as the best one, whatever their length and their neighbours.

    They all hold the `whole` query and are not far apart in meaning, or else they are very near in meaning.
    """
    best = max(scores, key=scores.__getitem__)
    closeness = likeness[best].closeness if best in likeness else 0
    if best in whole:
        return [n for n in scores if n in whole and (n not in likeness or likeness[n].closeness >= closeness / 2)]
    if closeness < _AKIN:
        return []
    return [
        n
        for n in scores
        if n in likeness
        and scores[n] >= CLOSE * scores[best]
        and _EQUAL * closeness <= likeness[n].closeness <= closeness / _EQUAL
    ]


def youngest_first(scores: Mapping[int, float], ages: Mapping[int, float]) -> dict[int, float]:
    """The entries in `ages` trade their scores, so the others keep their places."""
    by_age = sorted(ages, key=lambda number: (ages[number], -scores[number]))
    return {**scores, **dict(zip(by_age, sorted((scores[number] for number in ages), reverse=True), strict=True))}


def freshened(score: float, half_lives: float) -> float:
    """Only a little, so an old answer still beats a fresh near miss."""
    return score * (1 + _FRESH / (1 + half_lives))


def _rarity(holding: int, total: int) -> float:
    return math.log(1 + (total - holding + 0.5) / (holding + 0.5))


def _shares(holders: Holders, total: int) -> dict[int, float]:
    """For each entry that holds a term, its share of the query. Rarer terms weigh more, and unknown ones most."""
    weights = {term: math.log(1 + total / max(len(held), 1)) for term, held in holders.items()}
    whole = sum(weights.values())
    return _summed((held, weights[term] / whole) for term, held in holders.items() if held)


def _summed(weighted: Iterable[tuple[Mapping[int, int], float]]) -> dict[int, float]:
    """Few entries hold two of the terms, so only those are added up one by one."""
    sums: dict[int, float] = {}
    for held, weight in weighted:
        both = {number: sums[number] + weight for number in sums.keys() & held.keys()}
        sums |= dict.fromkeys(held, weight)
        sums |= both
    return sums
