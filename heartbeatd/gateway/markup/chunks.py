"""Writing styled text in a service's own markup, in chunks that fit its limit and are each valid alone."""

import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple


class Mark(NamedTuple):
    """What a service writes around text to style it."""

    opening: str
    closing: str
    is_block: bool = False  # A block of code, which is kept in one chunk if it fits in one.


class Span(NamedTuple):
    """A run of text in one style."""

    text: str
    marks: tuple[Mark, ...] = ()  # Outermost first.


Escape = Callable[[Span], str]
_MOST_MARKS = 100  # Telegram drops the formatting after that many, links included.


def units(text: str) -> int:
    """UTF-16 units: how Telegram counts, and never fewer than the others do."""
    return len(text.encode("utf-16-le", "replace")) // 2


def split(spans: Sequence[Span], escape: Escape, limit: int, measure: Callable[[str], int] = units) -> list[str]:
    """`measure` gives at least one for each character."""
    return [chunk for chunk in _Splitter(spans, escape, limit, measure).chunks() if chunk.strip()]


class _Splitter:
    """Positions are in the text without its markup, so no cut falls inside a tag or an escape."""

    def __init__(self, spans: Sequence[Span], escape: Escape, limit: int, measure: Callable[[str], int]) -> None:
        self._spans = [span for span in spans if span.text]
        self._escape = escape
        self._limit = limit
        self._measure = measure
        self._text = "".join(span.text for span in self._spans)
        self._starts = [0, *accumulate(len(span.text) for span in self._spans)]

    def chunks(self) -> Iterator[str]:
        start, total = 0, len(self._text)
        while start < total:
            end = min(total, start + self._limit)
            if not self._fits(start, end):
                ends = range(start + 1, end)
                end = start + max(1, bisect_right(ends, False, key=lambda at: not self._fits(start, at)))
            end, resume = self._cut(start, end) if end < total else (end, end)
            if self._text[start:end].strip():
                yield self._write(start, end)[0]
            start = resume

    def _cut(self, start: int, end: int) -> tuple[int, int]:
        """The best place at or before `end` to stop, and where to go on."""
        index = self._index(end)
        block_start, block_end = self._starts[index : index + 2]
        is_code = any(mark.is_block for mark in self._spans[index].marks)
        if is_code and block_start > start and self._fits(block_start, block_end):
            return start + len(self._text[start:block_start].rstrip()), block_start
        for gap, share in (("\n\n", 2), ("\n", 4), (" ", 2)):
            at = self._text.rfind(gap, start + 1 + (end - start) // share, end + len(gap))
            if at > 0:
                # Spaces in code may matter, so there the gap is kept.
                return at, at if gap == " " and is_code else at + len(gap)
        at = next((at for at in range(end, max(start, end - 32), -1) if not self._is_joined(at)), end)
        return at, at

    def _is_joined(self, at: int) -> bool:
        """Whether a cut here would take an accent from its letter, or an emoji apart."""
        after = self._text[at]
        is_modifier = unicodedata.category(after)[0] == "M" or "\U0001f3fb" <= after <= "\U0001f3ff"
        return is_modifier or "\u200d" in self._text[at - 1 : at + 1]

    def _fits(self, start: int, end: int) -> bool:
        if end - start > self._limit:
            return False
        written, marks = self._write(start, end)
        return self._measure(written) <= self._limit and marks <= _MOST_MARKS

    def _write(self, start: int, end: int) -> tuple[str, int]:
        """The markup, and how many marks it opens. It stops at one too many."""
        parts: list[str] = []
        current: tuple[Mark, ...] = ()
        opened = 0
        for index in range(self._index(start), self._index(end - 1) + 1):
            span, offset = self._spans[index], self._starts[index]
            shared = max(count for count in range(len(current) + 1) if current[:count] == span.marks[:count])
            parts += [mark.closing for mark in reversed(current[shared:])]
            parts += [mark.opening for mark in span.marks[shared:]]
            parts.append(self._escape(Span(span.text[max(0, start - offset) : end - offset], span.marks)))
            current, opened = span.marks, opened + len(span.marks) - shared
            if opened > _MOST_MARKS:
                break
        return "".join([*parts, *(mark.closing for mark in reversed(current))]), opened

    def _index(self, position: int) -> int:
        return bisect_right(self._starts, position) - 1
