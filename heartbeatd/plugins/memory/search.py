"""Finding the entries that answer a query, best first: by words, meaning, facts and dates, in one ranking."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from itertools import accumulate

import msgspec

from heartbeatd.plugins.memory import periods, ranking, terms
from heartbeatd.plugins.memory.index import Index, IndexedEntry
from heartbeatd.plugins.memory.ranking import Holders, Likeness

# Given a query and some ids, the likeness of those entries and of the nearest ones, by id.
Compare = Callable[[str, Sequence[str]], Mapping[str, Likeness]]

_MOST_TERMS = 64
_MOST_UNASKED = 2500  # Matches that are looked at for a message, rarest terms first. This bounds its delay.
_SHORTLIST = 30  # From words, and again from meaning, beyond the number that is wanted.
_MOST_PASSED_OVER = 300
_MOST_DATED = 2000
_YEARS_BACK = 10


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

    @classmethod
    def of(cls, entry: IndexedEntry, score: float = 0) -> "Hit":
        return cls(entry.id, entry.text, entry.file, entry.line, entry.iso_day, entry.heading, entry.pinned, score)


def rank(
    found: Index,
    query: str,
    today: date,
    uses: Mapping[str, int],
    limit: int,
    unasked: bool = False,
    shown: str = "",
    compare: Compare | None = None,
) -> list[Hit]:
    """`unasked` is for a message, which gets only what fits it well.

    An entry that is in the `shown` text takes no place, and sets no standard for the others.
    """
    # A long message usually has its point at one end.
    query = query if len(query) <= 4000 else f"{query[:2000]} {query[-2000:]}"
    hidden = found.corrections()

    def may_show(entry: IndexedEntry) -> bool:
        return entry.id not in hidden and entry.text not in shown and not (unasked and _quotes_a_message(entry))

    with found.held():  # But not while the embedder is waited for.
        search = _Search(found, query, today, uses, unasked, may_show)
    scores, entries = search.run(limit, compare)
    hits: dict[str, Hit] = {}
    for number in sorted(scores, key=lambda at: (scores[at], entries[at].file, entries[at].line, at), reverse=True):
        if len(hits) >= limit:
            break
        hits.setdefault(entries[number].id, Hit.of(entries[number], float(f"{scores[number]:.4g}")))
    return list(hits.values())


class _Search:
    """Each channel names its best entries. Those and their neighbours are then scored by all channels."""

    def __init__(
        self,
        found: Index,
        query: str,
        today: date,
        uses: Mapping[str, int],
        unasked: bool,
        may_show: Callable[[IndexedEntry], bool],
    ) -> None:
        self._today = today
        self._uses = uses
        self._found = found
        self._query = query
        self._unasked = unasked
        self._may_show = may_show
        self._total = found.size()
        self._holders = _holders(found, query, unasked)
        self._related = found.related(query)
        asked, rest = periods.asked_about(query, today)
        self._dated = dict.fromkeys(number for period in asked for number in _of_period(found, period))
        self._wants_the_days = bool(asked) and (not unasked or periods.asks_what_happened(rest))
        self._entries: dict[int, IndexedEntry] = {}
        self._seen: set[int] = set()
        self._likeness: dict[int, Likeness] = {}

    def run(self, limit: int, compare: Compare | None) -> tuple[dict[int, float], dict[int, IndexedEntry]]:
        """The scores of the entries that may be shown, and the entries."""
        most = limit + (_SHORTLIST // 2 if self._unasked else _SHORTLIST)
        rough = ranking.rough(self._holders, self._total)
        whole = set(ranking.holding_it_all(rough, self._holders, self._total))
        if len(whole) > most:
            rows = self._found.ages_of(whole)
            self._shortlist(sorted(rows, key=lambda number: self._age(*rows[number])), most)
        for number in rough.keys() & self._dated.keys():
            rough[number] *= 2
        self._shortlist(sorted(sorted(rough, reverse=True), key=rough.__getitem__, reverse=True), most)
        self._look_at(set(self._related))
        if self._wants_the_days:
            self._shortlist(list(self._dated), most)
        # A message of common words alone, such as a greeting, is about nothing.
        if compare and (not self._unasked or terms.sought(self._query, telling_only=True)):
            self._compare(compare, most)
        if self._unasked:
            fit = ranking.fitting(self._holders, self._total, self._likeness, self._dated)
            if not self._likeness:  # Else an entry would get in that was never compared.
                self._shortlist(heapq.nlargest(most, fit, key=lambda number: rough.get(number, 0)), most)
        else:
            fit = rough.keys() | {number for number, each in self._likeness.items() if ranking.is_akin(each)}
        fit |= {*self._related, *(self._dated if self._wants_the_days else ())}
        wanted = [number for number in fit & self._entries.keys() if self._may_show(self._entries[number])]
        return self._scores(wanted, whole) if wanted else {}, self._entries

    def _shortlist(self, best_first: Sequence[int], most: int) -> None:
        """Goes further down the list in place of those that may not be shown."""
        kept: set[str] = set()
        for at in range(0, len(best_first), most):
            self._look_at(ranking.with_neighbours(part := best_first[at : at + most]))
            kept |= {entry.id for number in part if (entry := self._entries.get(number)) and self._may_show(entry)}
            if len(kept) >= most - _SHORTLIST // 3 or (self._unasked and at >= _MOST_PASSED_OVER):
                return

    def _look_at(self, numbers: set[int]) -> None:
        self._entries |= self._found.fetch(numbers - self._seen)
        self._seen |= numbers

    def _compare(self, compare: Compare, most: int) -> None:
        by_id = compare(self._query, [entry.id for entry in self._entries.values()])
        known = {number: entry.id for number, entry in self._entries.items()}
        ids = known | self._found.numbers_of(by_id.keys() - known.values())
        self._likeness = {number: by_id[id] for number, id in ids.items() if id in by_id}
        akin = (number for number, each in self._likeness.items() if ranking.is_akin(each))
        self._shortlist(sorted(akin, key=self._likeness.__getitem__, reverse=True), most)
        if by_id:  # The neighbours that this brought in are not among the nearest.
            self._likeness |= dict.fromkeys(self._entries.keys() - known.keys() - self._likeness.keys(), Likeness(0, 1))

    def _scores(self, wanted: list[int], whole: set[int]) -> dict[int, float]:
        scores, least = self._relevance(wanted)
        ages = {n: self._age(each.id, each.day, each.pinned) for n in scores if (each := self._entries[n])}
        equals = ranking.equals(scores, whole, self._likeness)
        # The days that a query names outrank the newest.
        equals = [number for number in equals if number in self._dated] or equals
        scores = ranking.youngest_first(scores, {number: ages[number] for number in equals})
        return {n: ranking.freshened(score, ages[n]) for n, score in scores.items() if score >= least}

    def _age(self, id: str, day: date | None, pinned: bool) -> float:
        return ranking.half_lives(day, self._today, pinned, self._uses.get(id, 0))

    def _relevance(self, wanted: list[int]) -> tuple[dict[int, float], float]:
        """Also the least that is worth showing."""
        lengths = {number: len(entry.text) for number, entry in self._entries.items()}
        scores = ranking.joined(ranking.by_words(self._holders, self._total, lengths), self._likeness)
        scores = ranking.in_context(
            scores, {n: (each.file, each.heading, each.day) for n, each in self._entries.items()}
        )
        scores = {number: scores[number] * ranking.substance(lengths[number]) for number in wanted}
        best = max(scores.values()) or 1
        for number in scores.keys() & self._dated.keys():
            scores[number] = ranking.in_period(scores[number], best)
        best = max(scores.values()) or 1
        for number in scores.keys() & self._related.keys():
            scores[number] = ranking.by_fact(scores[number], best, self._related[number])
        return scores, ranking.CLOSE * best if self._unasked else 0


def _quotes_a_message(entry: IndexedEntry) -> bool:
    """A checkpoint's copy of an earlier request would match a similar one better than any fact does."""
    return entry.heading.startswith("Checkpoint [") and entry.text.startswith(">")


def _holders(found: Index, query: str, unasked: bool) -> Holders:
    sought = terms.sought(query, telling_only=unasked)
    if len(sought) > _MOST_TERMS:
        sought = sought[: _MOST_TERMS // 2] + sought[-_MOST_TERMS // 2 :]
    if unasked:
        rarest_first = sorted((found.count(term, _MOST_UNASKED + 1), term) for term in sought)
        so_far = accumulate(count for count, _ in rarest_first)
        sought = [term for (_, term), count in zip(rarest_first, so_far, strict=True) if count <= _MOST_UNASKED]
    return found.holders(sought)


def _of_period(found: Index, period: periods.Period) -> list[int]:
    """One without a year means the latest that has entries."""
    for back in range(_YEARS_BACK if period.is_yearly else 1):
        first, last, _ = period.years_back(back)
        if numbers := found.dated(first, last, _MOST_DATED):
            return numbers
    return []
