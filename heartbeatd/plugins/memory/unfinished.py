"""Finding open work in daily logs. No I/O."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from itertools import groupby, takewhile
from typing import NamedTuple

from heartbeatd.base.text import one_line
from heartbeatd.plugins.memory import markdown
from heartbeatd.plugins.memory.markdown import Block

HEADING = "📋 Resuming from last session:"
DAYS_BACK = 8  # Yesterday, and the seven days before it.
_SHOWN = 15
_ROOM = 1500
_LONGEST = 500

_OPEN_WORDS = (
    r"next(?: steps?| actions?| up| time| session)?|up next|what s next|to ?dos?(?: list)?|action items?|follow ?ups?"
    r"|(?:open|pending|remaining|outstanding|unfinished|uncompleted|incomplete)"
    r"(?: (?:items?|tasks?|work|loops?|threads?|questions?|issues?|actions?|business))?"
    r"|(?:work )?in progress|wip|blocked|blockers?|waiting(?: on| for)?|tomorrow|carry ?over|not done|backlog"
)
_OPEN_HEADING = re.compile(
    rf"(?:(?:still|my|our|for|plans? for|left|things|today s|tomorrow s) )?(?:{_OPEN_WORDS})"
    rf"(?: (?:and )?(?:{_OPEN_WORDS})| (?:for|from|on|this) .*)*"
)
_DONE_HEADING = re.compile(r"(?:done|completed?|finished|resolved|closed)(?: (?:today|items?|tasks?|work))?")
_BOX = re.compile(r"\[([ xX✓✔/>-]?)\](?![(\[:])\s*|([☐⬜☑✅✔✓])\ufe0f?\s*")
_TO_DO = re.compile(r"[*_]*(?:todo|to[- ]do|next steps?|follow[- ]up)[*_]*:[*_]*\s*(?=\S)", re.IGNORECASE)
_DONE = re.compile(
    r"^[*_]*(?:done|completed|finished)[*_]*:[*_]*"
    r"|(?:[(\[]|[-–—:] )[*_]*(?:done|completed)[*_]*[)\]]?\.?$|[✅✔✓][\W\d]*$|^~~(?=.+~~)",
    re.IGNORECASE,
)
_DONE_DESPITE_BOX = re.compile(r"^~~.+~~|[(\[][*_]*(?:done|completed)[*_]*[)\]]\.?$", re.IGNORECASE)
_PLACEHOLDER = re.compile(
    r"[\W_]*(?:none|nothing|n/?a|tbd|todo|empty|no (?:open |pending )?(?:items|tasks|blockers))?"
    r"(?: (?:yet|today|so far|for now|pending|open|outstanding|left))?[\W_]*"
    r"|[*_]*(?:\[[^\]]*\]|<[^>:]*>|\{.*\}|\([^)]*\))[*_]*",
    re.IGNORECASE,
)
_REMARK = re.compile(r" [-–—→] | \(|: ")


class Mark(NamedTuple):
    """An item that a log opens or ticks."""

    text: str
    is_done: bool
    keys: tuple[str, ...]  # Its words; then the same without each remark, such as "(PR 12)", that a tick may add.


class Item(NamedTuple):
    """Work that is still open, and the day of its log."""

    text: str
    day: date


def marks(lines: Sequence[str]) -> Iterator[Mark]:
    label: bool | None = None  # Whether a line such as "Next steps:" made the bullets that follow done, or open.
    for block, above in markdown.with_headings(list(_blocks(lines))):
        if block.kind not in ("item", "text"):
            label = label if block.kind == "comment" else None
            continue
        by_heading = next((said for heading in reversed(above) if (said := _says_done(heading.text)) is not None), None)
        prose = list(markdown.prose_lines(block))
        if block.kind == "item" and prose:
            yield from _marks_in_item(prose, by_heading if label is None else label)
        else:
            yield from filter(None, (_mark(line.strip(), None) for line in prose))
            label = _says_done(prose[-1]) if prose else None


def still_open(logs: Iterable[tuple[date, Sequence[Mark]]], today: date) -> list[Item]:
    """Newest day first. The logs come oldest first, and today's only ticks."""
    items: dict[str, Item] = {}
    for day, same_day in groupby(logs, lambda log: log[0]):
        found = [mark for _, each in same_day for mark in _less_undone(each)]
        if day < today:
            items |= {mark.keys[0]: Item(mark.text, day) for mark in found if not mark.is_done}
        for mark in (mark for mark in found if mark.is_done):
            items.pop(next((key for key in mark.keys if key in items), ""), None)
    return sorted(items.values(), key=lambda item: item.day, reverse=True)


def as_list(items: Sequence[Item]) -> str:
    shown: list[str] = []
    room = _ROOM
    for item in items[:_SHOWN]:
        line = f"- {one_line(item.text, 160)}"
        room -= len(line.encode())
        if room < 0:
            break
        shown.append(line)
    if left_out := len(items) - len(shown):
        shown.append(f"- …and {left_out:,} more")
    return "\n".join((HEADING, *shown)) if items else ""


def _blocks(lines: Sequence[str]) -> Iterator[Block]:
    """Here, where no line is moved, three dashes are enough to underline a heading."""
    for block in markdown.blocks(lines):
        rest, _, last = block.text.rpartition("\n")
        is_underlined = block.kind == "text" and "".join(lines[block.end : block.end + 1]).startswith(("---", "==="))
        if is_underlined and not _mark(last.strip(), None):
            yield block._replace(end=block.end - 1, text=rest)
            yield Block("heading", block.end - 1, block.end, last, 2)
        else:
            yield block


def _less_undone(log: Sequence[Mark]) -> list[Mark]:
    """A tick does not count for an item that its log opens again further down."""
    reopened: set[str] = set()
    kept: list[Mark] = []
    for mark in reversed(log):
        if mark.is_done:
            mark = mark._replace(keys=tuple(takewhile(lambda key: key not in reopened, mark.keys)))
        else:
            reopened.add(mark.keys[0])
        kept.append(mark)
    return kept[::-1]


def _marks_in_item(prose: Sequence[str], is_done: bool | None) -> Iterator[Mark]:
    """A nested bullet is a detail of its parent, unless it has a box or its parent is only a label."""
    bullets: list[tuple[int, str]] = []
    for line in prose:
        if markdown.BULLET.match(line) or not bullets:
            bullets.append((markdown.indent(line), markdown.without_bullet(line).strip()))
        else:
            bullets[-1] = bullets[-1][0], f"{bullets[-1][1]} {line.strip()}"
    first = bullets[0][1]
    depth = bullets[0][0]
    if len(bullets) > 1 and (said := _says_done(first)) is not None:
        is_done, depth, bullets = said, bullets[1][0], bullets[1:]
    yield from filter(None, (_mark(text, is_done if at <= depth else None) for at, text in bullets))


def _mark(text: str, is_done: bool | None) -> Mark | None:
    """`is_done` is what its place says: None where a plain line is no work at all."""
    text = text[:_LONGEST]
    if box := _BOX.match(text):
        text, is_done = text[box.end() :], (box[1] or box[2] or " ") not in " />☐⬜"
    elif to_do := _TO_DO.match(text):
        text, is_done = text[to_do.end() :], False
    whole = text
    # After an empty box, a closing "✅" or "done" is more likely the goal than the state.
    if (_DONE_DESPITE_BOX if box and not is_done else _DONE).search(text):
        text, is_done = _DONE.sub("", text), True
    if is_done is None or _PLACEHOLDER.fullmatch(text := text.strip()):
        return None
    shorter = [text[: remark.start()] for remark in _REMARK.finditer(text)][:3]
    return Mark(text, is_done, tuple(map(_key, (whole, text, *reversed(shorter)))))


def _says_done(title: str) -> bool | None:
    if len(title) > 80:
        return None
    words = re.sub(r"^[\d ]+|[\d ]+$", "", _key(re.sub(r"\(.*\)|[+#]", " ", title)))
    if _OPEN_HEADING.fullmatch(words):
        return False
    return True if _DONE_HEADING.fullmatch(words) else None


def _key(text: str) -> str:
    """Its words, of which "C", "C++" and "C#" are three."""
    return " ".join(re.findall(r"[^\W_]+[+#]*", text.casefold()))
