"""What the blocks of a memory file mean: how old each is, which are pinned, and which have had their time. No I/O."""

import re
import zlib
from collections.abc import Iterator, Sequence
from datetime import date
from typing import NamedTuple

from heartbeatd.plugins.memory import facts, markdown
from heartbeatd.plugins.memory.dates import heading_date, opening_date
from heartbeatd.plugins.memory.markdown import Block

FORGOTTEN = "<!-- A forgotten entry"  # Stands in for one that corrected others, which would else count again.
_PIN = re.compile(
    r"📌|#pin(?:ned)?\b|(?:[\[(*_@]|<!--)\s*(?:pin|pinned|permanent|keep)\s*(?:[\])*_]|-->)|\bpinned\W{0,2}:|(?-i:\bPINNED\b)",
    re.IGNORECASE,
)
# Only the date and its punctuation may come before the word.
_WORDED_AS_RULE = re.compile(
    r"(?:.{0,24}?\d[\W_]+|[\W_]*)(?:always|never|do not|don['’]t|rule[*_]*:)(?!\w)", re.IGNORECASE
)
_PINNED_HEADING = re.compile(
    r"📌|\b(?:pinned|permanent|evergreen|rules|never forget|do not (?:archive|prune|delete))\b", re.IGNORECASE
)
_OPEN_BOX = re.compile(r"(?m)^\s*[-*+]\s*\[ \]\s*\S")
_CORRECTS = re.compile(r"\(corrects ([0-9a-f]{10})\)")
_LABEL = re.compile(r"\*{0,2}[\w ]{1,24}\*{0,2}:[*_]{0,2}|[\W_]*")
_LONGEST_PIECE = 1500


class Note(NamedTuple):
    """A block, with what its headings say about it."""

    block: Block
    above: tuple[Block, ...]
    own_day: date | None
    day: date | None  # Its own, or else its section's.
    pinned: bool

    @property
    def heading(self) -> str:
        return self.above[-1].text if self.above else ""


class Stale(NamedTuple):
    """Lines that may move to the archive."""

    start: int
    end: int
    day: date
    heading: str


def notes(lines: Sequence[str]) -> list[Note]:
    found: list[Note] = []
    dated: dict[Block, date] = {}
    pinning: set[Block] = set()
    blocks = list(markdown.blocks(lines))
    title = _title(blocks)
    for block, above in markdown.with_headings(blocks):
        own = _own_day(block, is_title=block is title)
        if block.kind == "rule":
            dated.clear()  # What follows a line across the page, such as a footer, is not part of the section.
        elif block.level and own:
            dated[block] = own
        if block.level and block is not title and (_PINNED_HEADING.search(block.text) or _PIN.search(block.text)):
            pinning.add(block)
        inherited = next((dated[heading] for heading in reversed(above) if heading in dated), None)
        marked_above = bool(found) and found[-1].block.kind == "comment" and _is_marked(found[-1].block)
        pinned = _is_marked(block) or marked_above or not pinning.isdisjoint((block, *above))
        found.append(Note(block, above, own, own or inherited, pinned))
    return found


def leaves(found: Sequence[Note]) -> list[Note]:
    """All but the headings that have something under them."""
    parents = {heading for note in found for heading in note.above}
    return [note for note in found if note.block not in parents]


def stale(lines: Sequence[str], before: date) -> list[Stale]:
    """The dated bullets and sections from before a day. A section that holds anything lasting stays.

    So does a correction while what it replaces stays: that is hidden, so the brief would have neither.
    """
    found = notes(lines)
    while True:
        chosen = _stale(lines, found, before)
        leaving = {number for each in chosen for number in range(each.start, each.end)}
        corrections = [note for note in found if note.block.start in leaving and corrected_by(note)]
        if not corrections:
            return chosen
        staying = {id_of(text) for note in found if note.block.start not in leaving for text in pieces(note)}
        if not (needed := {note for note in corrections if staying.intersection(corrected_by(note))}):
            return chosen
        found = [note._replace(pinned=True) if note in needed else note for note in found]


def pieces(note: Note) -> Iterator[str]:
    """What recall can return of it: the text without its bullet and facts, in parts if it is long."""
    if note.block.kind in ("rule", "comment", "front"):
        return
    text = markdown.without_comments(markdown.without_bullet(note.block.text)).strip()
    if not _LABEL.fullmatch(bare := facts.without_facts(text)):
        text = bare
    elif bare == text:
        return
    at = 0
    while at < len(text):
        end = at + _LONGEST_PIECE
        if end < len(text):
            breaks = (text.rfind(space, at + _LONGEST_PIECE // 2, end) for space in "\n ")
            end = next((place for place in breaks if place > 0), end)
        yield text[at:end].strip()
        at = end


def id_of(text: str) -> str:
    """Made from the words alone, so it survives a move to the archive and the loss of the cache."""
    words = " ".join(text.split()).encode()
    return f"{zlib.crc32(words):08x}{zlib.crc32(words[::-1]) >> 24:02x}"


def corrected_by(note: Note) -> list[str]:
    """The ids that it replaces. A quotation, such as a checkpoint's copy of a message, replaces nothing."""
    can_correct = note.block.kind in ("item", "text") or note.block.text.startswith(FORGOTTEN)
    return _CORRECTS.findall(note.block.text) if can_correct else []


def facts_of(note: Note) -> list[facts.Fact]:
    return facts.stated_in(markdown.without_comments(note.block.text)) if note.block.kind == "item" else []


def _stale(lines: Sequence[str], found: Sequence[Note], before: date) -> list[Stale]:
    chosen: list[Stale] = []
    at = 0
    while at < len(found):
        note = found[at]
        whole = _section(found, at) if note.block.level and note.own_day else [note]
        if note.own_day and note.block.kind in ("item", "heading") and not any(_lasts(part, before) for part in whole):
            end = whole[-1].block.end
            while note.block.level and end < len(lines) and not lines[end].strip():
                end += 1
            chosen.append(Stale(note.block.start, end, note.own_day, note.heading))
            at += len(whole)
        else:
            at += 1
    return chosen


def _title(blocks: Sequence[Block]) -> Block | None:
    """The heading of the whole file. A word such as "rules" in it does not pin everything."""
    headings = [block for block in blocks if block.level]
    tops = [block for block in headings if block.level == 1]
    return tops[0] if len(tops) == 1 and tops[0] is headings[0] else None


def _own_day(block: Block, is_title: bool) -> date | None:
    if block.level:
        # A date after the file's title says when the file was last touched.
        return heading_date(block.text, may_trail=not is_title)
    if block.kind not in ("item", "text"):
        return None
    first, *more = block.text.split("\n")
    if not (day := opening_date(markdown.without_bullet(first))):
        return None
    return max([day, *filter(None, (opening_date(markdown.without_bullet(line)) for line in more))])


def _is_marked(block: Block) -> bool:
    if block.kind in ("fence", "quote", "front"):
        return False
    return bool(_PIN.search(block.text) or _WORDED_AS_RULE.match(markdown.without_bullet(block.text)))


def _section(found: Sequence[Note], at: int) -> Sequence[Note]:
    end = at + 1
    while end < len(found) and found[at].block in found[end].above and found[end].block.kind != "rule":
        end += 1
    while found[end - 1].block.kind == "comment" and end < len(found):  # It introduces what follows.
        end -= 1
    return found[at:end]


def _lasts(note: Note, before: date) -> bool:
    is_unfinished = note.block.kind == "item" and _OPEN_BOX.search(note.block.text)
    return note.pinned or bool(is_unfinished) or (note.own_day is not None and note.own_day >= before)
