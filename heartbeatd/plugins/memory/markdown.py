"""Splits Markdown into blocks, by line number, so that a caller can move one and leave every other byte alone. No I/O.

It is not a CommonMark parser. Where people's notes and the standard disagree, it takes the reading that keeps a line
out of the entry above it, and an unclosed fence or comment does not swallow the rest of the file.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

Kind = Literal["heading", "item", "text", "quote", "fence", "comment", "rule", "front"]

BULLET = re.compile(r"[ \t]*(?:[-*+•–]|\d{1,3}[.)])(?:\s+|$|(?=\[[ xX]?\]))")
_HEADING = re.compile(r" {0,3}(#{1,6})(?:\s|$)| {0,3}(#{2,6})[^#]")
_RULE = re.compile(r" {0,3}([-*_])[ \t]*(?:\1[ \t]*){2,}$")
_UNDERLINE = re.compile(r"(?:={3,}|-{4,})\s*$")
_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})")
_STANDS_ALONE = re.compile(r"\s*(?:[|\[\d]|\*\*)")
_COMMENT = re.compile(r"<!--.{0,4000}?-->", re.DOTALL)
_CODE = re.compile(r"^[ \t]*(`{3,}(?=[^`\n]*$)|~{3,})(?s:.*?)(?:^[ \t]*\1|\Z)|(?<!`)(`+)[^`\n].*?\2", re.MULTILINE)


class Block(NamedTuple):
    """The lines from `start` up to `end`, which belong together."""

    kind: Kind
    start: int
    end: int
    text: str  # Of a heading, just its title.
    level: int = 0


def split_lines(text: str) -> list[str]:
    """Unlike `splitlines`, it agrees with the same split of the file's bytes."""
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def blocks(lines: Sequence[str]) -> Iterator[Block]:
    """Blank lines between blocks belong to none."""
    at = 0
    unclosed: set[str] = set()  # Seeking the same end again for each opening would take quadratic time.
    while at < len(lines):
        if lines[at].strip():
            block = _block_at(lines, at, unclosed)
            yield block
            at = block.end
        else:
            at += 1


def with_headings(found: Sequence[Block]) -> Iterator[tuple[Block, tuple[Block, ...]]]:
    """Each block with the headings that it stands under, outermost first."""
    above: tuple[Block, ...] = ()
    for block in found:
        if block.level:
            above = tuple(heading for heading in above if heading.level < block.level)
        yield block, above
        if block.level:
            above += (block,)


def without_bullet(line: str) -> str:
    return line[found.end() :] if (found := BULLET.match(line)) else line


def without_comments(text: str) -> str:
    return _COMMENT.sub("", text) if "-->" in text else text


def outside_code(pattern: re.Pattern[str], text: str) -> list[slice]:
    """Where it matches, with inline and fenced code taken for filler."""
    masked = _CODE.sub(lambda code: re.sub(r"\S", "x", code[0]), text)
    return [slice(*found.span()) for found in pattern.finditer(masked)]


def prose_lines(block: Block) -> Iterator[str]:
    """Its lines, but for comments and fenced code."""
    fenced = False
    for line in without_comments(block.text).split("\n"):
        if _FENCE.match(line):
            fenced = not fenced
        elif not fenced and line.strip():
            yield line


def words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def indent(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip())].expandtabs(4))


def as_quote(text: str) -> str:
    """Text that stays text in a log: its headings and boxes are not the log's own."""
    return "\n".join(f"> {line}".rstrip() for line in split_lines(text.strip()))


def _block_at(lines: Sequence[str], at: int, unclosed: set[str]) -> Block:
    line = lines[at]
    kind, end = _kind_of(line), at + 1
    if kind == "heading":
        marks, title = len(line.lstrip()) - len(line.lstrip().lstrip("#")), line.strip().lstrip("#").strip()
        return Block(kind, at, end, re.sub(r" #+$", "", title), marks)
    if kind == "item":
        end = _end_of_item(lines, at)
    elif kind == "fence":
        end = _end_of_fence(lines, at, unclosed)
    elif kind == "comment":
        end = _end_of_comment(lines, at, unclosed)
    elif kind == "rule" and at == 0 and len(lines) > 1 and re.match(r"[\w -]+:", lines[1]) and lines[1][0].isalpha():
        kind, end = "front", next((last + 1 for last in range(1, len(lines)) if _RULE.match(lines[last])), end)
    elif kind == "text" and end < len(lines) and _UNDERLINE.match(lines[end]):
        return Block("heading", at, end + 1, line.strip(), 1 if lines[end][0] == "=" else 2)
    elif kind != "rule":
        while end < len(lines) and _kind_of(lines[end]) == kind and not _STANDS_ALONE.match(lines[end]):
            end += 1
    return Block(kind or "text", at, end, "\n".join(lines[at:end]))


def _kind_of(line: str) -> Kind | None:
    start = line.lstrip()[:4]
    if not start:
        return None
    if start[0].isalpha():
        return "text"
    if _RULE.match(line):
        return "rule"
    if BULLET.match(line):
        return "item"
    if _HEADING.match(line):
        return "heading"
    if _FENCE.match(line):
        return "fence"
    if start == "<!--":
        return "comment"
    return "quote" if start[0] == ">" else "text"


def _end_of_item(lines: Sequence[str], at: int) -> int:
    inside, end, fenced = indent(lines[at]) + 2, at + 1, False
    for number in range(at + 1, len(lines)):
        if (line := lines[number]).strip():
            if indent(line) < inside and not (fenced and _kind_of(line) not in ("item", "heading")):
                break
            end = number + 1
            if _FENCE.match(line):
                fenced = not fenced
    return end


def _end_of_fence(lines: Sequence[str], at: int, unclosed: set[str]) -> int:
    opening = _FENCE.match(lines[at])
    assert opening
    if opening[1] not in unclosed:
        for number in range(at + 1, len(lines)):
            if (line := lines[number].strip()).startswith(opening[1]) and not line.strip(opening[1][0]):
                return number + 1
    unclosed.add(opening[1])
    return at + 1


def _end_of_comment(lines: Sequence[str], at: int, unclosed: set[str]) -> int:
    if "<!--" not in unclosed:
        for number in range(at, len(lines)):
            if "-->" in lines[number]:
                return number + 1
    unclosed.add("<!--")
    return at + 1
