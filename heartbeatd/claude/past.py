"""What a forked session inherits. Its transcript repeats those lines, and its totals go on from the old ones."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from heartbeatd.store import records
from heartbeatd.store.fence import NO_FENCE, Fence

_LINE_ID = re.compile(rb'"uuid":"([\w-]+)"')
_TOKEN_KEYS = {  # In an answer, and in the totals.
    "input": ("input_tokens", "inputTokens"),
    "output": ("output_tokens", "outputTokens"),
    "cache_write": ("cache_creation_input_tokens", "cacheCreationInputTokens"),
    "cache_read": ("cache_read_input_tokens", "cacheReadInputTokens"),
}
TOKEN_KINDS = tuple(_TOKEN_KEYS)
# A confined agent can write its own transcript.
LARGEST_CONFINED = 256 * 1024 * 1024
LONGEST_LINE = 16 * 1024 * 1024
_MOST_LINES = 200_000


class Past(NamedTuple):
    """Empty for a session that is no fork."""

    line_ids: frozenset[str] = frozenset()
    tokens: Mapping[str, int] = {}
    cost: float = 0
    opening_tokens: int = 0  # The context's size at the first answer,
    context_tokens: int = 0  # and at the last.


def past_in(transcript: Path, fence: Fence = NO_FENCE) -> Past:
    """Only a few lines are decoded, since a long conversation has megabytes of them."""
    ids: list[bytes] = []
    first_answer = last_answer = totals = b"{}"
    with suppress(OSError), fence.open(transcript, LARGEST_CONFINED) as file:
        for raw in lines_of(file, fence):
            ids += _LINE_ID.findall(raw)
            if b'"type":"cost-state"' in raw:
                totals = raw
            elif b'"type":"assistant"' in raw:
                last_answer = raw
                if first_answer == b"{}":
                    first_answer = raw
    spent = _table(records.decode_line(totals, dict[str, Any]))
    cost = spent.get("totalCostUSD")
    return Past(
        line_ids=frozenset(id.decode() for id in ids),
        tokens=tokens_in_totals(_table(spent.get("modelUsage"))),
        cost=cost if isinstance(cost, int | float) else 0,
        opening_tokens=_context_at(first_answer),
        context_tokens=_context_at(last_answer),
    )


def lines_of(file: BinaryIO, fence: Fence) -> Iterator[bytes]:
    """Behind a fence, only so many at a time, and a longer one than LONGEST_LINE in parts."""
    if not fence:
        yield from file
        return
    for _ in range(_MOST_LINES):
        if file.tell() > LARGEST_CONFINED or not (line := file.readline(LONGEST_LINE)):
            return
        yield line


def tokens_in_answer(usage: Mapping[str, Any]) -> dict[str, int]:
    return {kind: number(usage, key) for kind, (key, _) in _TOKEN_KEYS.items()}


def tokens_in_totals(by_model: Mapping[str, Any]) -> dict[str, int]:
    models = [_table(each) for each in by_model.values()]
    return {kind: sum(number(each, key) for each in models) for kind, (_, key) in _TOKEN_KEYS.items()}


def context_size(tokens: Mapping[str, int]) -> int:
    return sum(tokens.values()) - tokens["output"]


def number(table: Mapping[str, Any], key: str) -> int:
    return int(value) if isinstance(value := table.get(key), int | float) else 0


def _context_at(answer: bytes) -> int:
    message = _table(_table(records.decode_line(answer, dict[str, Any])).get("message"))
    return context_size(tokens_in_answer(_table(message.get("usage"))))


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
