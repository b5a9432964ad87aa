"""Cutting the persona files down to their room in the brief, keeping the newest. No I/O."""

from collections.abc import Collection, Sequence
from datetime import date
from typing import NamedTuple

from heartbeatd.base.text import head, tail
from heartbeatd.plugins.memory import entries
from heartbeatd.plugins.memory.entries import Note
from heartbeatd.plugins.memory.markdown import Block

# The brief has a limit on lines too. Charging this much for the shortest line holds both with one budget.
_LEAST_PER_LINE = 10
_WORTH_A_PART = 200


class Excerpt(NamedTuple):
    """As much of a file as fits."""

    text: str
    is_cut: bool


def cost(text: str) -> int:
    return max(len(text.encode()) + 1, _LEAST_PER_LINE * (text.count("\n") + 1))


def shares(wanted: Sequence[int], room: int) -> list[int]:
    """Equal shares, with what the modest ones leave going to the others."""
    given = [0] * len(wanted)
    for served, index in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        given[index] = min(wanted[index], room // (len(wanted) - served))
        room -= given[index]
    return given


def without(lines: Sequence[str], hidden: Collection[str]) -> list[str]:
    """The lines, less the entries that have these ids."""
    kept = list(lines)
    for note in reversed(entries.notes(lines) if hidden else []):
        if (pieces := list(entries.pieces(note))) and all(entries.id_of(piece) in hidden for piece in pieces):
            del kept[note.block.start : note.block.end]
    return kept


def excerpt(lines: Sequence[str], room: int) -> Excerpt:
    """Pinned, dated and undated entries each get a share, and fill it newest first. Without a date, lower is newer."""
    if cost(whole := "\n".join(lines).strip("\n")) <= room:
        return Excerpt(whole, False)
    groups: dict[str, list[Note]] = {"pinned": [], "dated": [], "undated": []}
    for note in reversed(entries.leaves(entries.notes(lines))):
        if note.block.kind != "rule":
            groups[_group_of(note)].append(note)
    kept: dict[Block, str] = {}
    wanted = [_cost_of(lines, group) for group in groups.values()]
    for group, share in zip(groups.values(), shares(wanted, room), strict=True):
        _fill(kept, lines, sorted(group, key=lambda note: note.day or date.min, reverse=True), share)
    text = "\n".join(kept[block] for block in sorted(kept, key=lambda block: block.start))
    return Excerpt(text.strip("\n") or _end_of(whole, room), True)


def _fill(kept: dict[Block, str], lines: Sequence[str], newest_first: Sequence[Note], room: int) -> None:
    for note in newest_first:
        headings = {block: _source(lines, block) for block in note.above if block not in kept}
        room -= sum(map(cost, headings.values()))
        if cost(text := _source(lines, note.block)) > room:
            if room >= _WORTH_A_PART:
                kept |= headings | {note.block: _part_of(note, text, room)}
            return
        kept |= headings | {note.block: text}
        room -= cost(text)


def _part_of(note: Note, text: str, room: int) -> str:
    """A dated entry opens with its date and its point. Undated text grows at its end."""
    if note.own_day:
        return "\n".join(head(text, room - 4).split("\n")[: room // _LEAST_PER_LINE]) + "…"
    return "…" + _end_of(text, room - 3)


def _end_of(text: str, room: int) -> str:
    return "\n".join(tail(text, room - 1).split("\n")[-(room // _LEAST_PER_LINE) :])


def _group_of(note: Note) -> str:
    if note.pinned:
        return "pinned"
    return "dated" if note.day else "undated"


def _cost_of(lines: Sequence[str], group: Sequence[Note]) -> int:
    with_headings = {block for note in group for block in (*note.above, note.block)}
    return sum(cost(_source(lines, block)) for block in with_headings)


def _source(lines: Sequence[str], block: Block) -> str:
    """With the blank line before it, if it had one."""
    gap = "\n" if block.start and not lines[block.start - 1].strip() else ""
    return gap + "\n".join(lines[block.start : block.end])
