"""Reading a memory file into the parts that the search cache takes in."""

import json
import zlib
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from heartbeatd.plugins.memory import apart, entries, files
from heartbeatd.plugins.memory.facts import Fact
from heartbeatd.store.fence import Fence

_MOST_READ = 4 << 20  # A file is parsed in one go, so this bounds the longest step.
_PART = 200  # Entries that are written together, and only when one of them has changed.

_Row = tuple[int, int | None, bool, str, str, list[Fact]]  # Line, day, pinned, heading, text and facts.


class Parsed(NamedTuple):
    """One file's entries, in numbered parts."""

    parts: dict[int, list[_Row]]
    digests: dict[int, int]
    corrections: list[tuple[str, str]]


@lru_cache(maxsize=1)
def parse(path: Path, fence: Fence, stamp: int) -> Parsed:
    """Kept while a large file is taken in over several updates."""
    return apart.call([path], _read_parts, path, fence)


def _read_parts(path: Path, fence: Fence) -> Parsed:
    rows: list[_Row] = []
    corrections: list[tuple[str, str]] = []
    log = files.log_named(path.name)
    for note in entries.leaves(entries.notes(files.read_lines(path, fence, _MOST_READ))):
        day, replaced = log.day if log else note.day, entries.corrected_by(note)
        place = note.block.start + 1, day.toordinal() if day else None, note.pinned, note.heading[:200]
        pieces = list(entries.pieces(note))
        rows += ((*place, text, [] if at else entries.facts_of(note)) for at, text in enumerate(pieces))
        corrections += [(old, entries.id_of(pieces[-1]) if pieces else "") for old in replaced]
    parts = {at // _PART: rows[at : at + _PART] for at in range(0, len(rows), _PART)}
    return Parsed(parts, {part: zlib.crc32(json.dumps(each).encode()) for part, each in parts.items()}, corrections)
