"""A patch as files and numbered lines, a page at a time. No I/O."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from heartbeatd.base.text import clip
from heartbeatd.gateway.web.bounds import weight

_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_KINDS = {"+": "added", "-": "removed", " ": "same"}
_SAYS_NOTHING = ("index ", "--- ", "+++ ")
_LONGEST_LINE = 2000
_WEIGHS = 90_000
_MARKUP_OF_A_LINE, _MARKUP_OF_A_FILE = 70, 200


class Line(NamedTuple):
    """`kind` is added, removed, same or aside. A removed line has its old number."""

    file: str
    kind: str
    number: int | None
    text: str


def page(patch: str, first: int) -> tuple[dict[str, list[Line]], int | None]:
    """The lines by file, and the number of the line at which the next page starts."""
    files: dict[str, list[Line]] = {}
    left = _WEIGHS
    for number, line in enumerate(islice(_lines(patch), first, None), first):
        if left <= 0:
            return files, number
        if line.file not in files:
            left -= _MARKUP_OF_A_FILE + weight(line.file)
        files.setdefault(line.file, []).append(line)
        left -= _MARKUP_OF_A_LINE + weight(line.text)
    return files, None


def _lines(patch: str) -> Iterator[Line]:
    file, in_header, old, new = "", False, 0, 0
    for text in patch.removesuffix("\n").split("\n") if patch else ():
        if text.startswith("diff --git "):
            both = text.removeprefix("diff --git ")  # Renames are not sought, so it has the same name twice.
            file, in_header = both[: len(both) // 2].strip('"').removeprefix("a/"), True
        elif hunk := _HUNK.match(text):
            in_header, old, new = False, int(hunk[1]), int(hunk[2])
            yield Line(file, "aside", None, clip(text, _LONGEST_LINE))
        elif in_header or text[:1] not in _KINDS:
            if not text.startswith(_SAYS_NOTHING):
                yield Line(file, "aside", None, text)
        else:
            kind = _KINDS[text[0]]
            # A long line goes on in further rows, since nothing that is to be merged may be hidden.
            for at in range(0, len(text), _LONGEST_LINE):
                number = None if at else old if kind == "removed" else new
                yield Line(file, kind, number, text[at : at + _LONGEST_LINE])
            old, new = old + (kind != "added"), new + (kind != "removed")
