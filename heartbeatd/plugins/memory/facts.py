"""Facts, which stand under their entry as `- fact: subject | relation | object`, and the names in them. No I/O."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from heartbeatd.base.errors import UsageError
from heartbeatd.base.text import mend, printable
from heartbeatd.plugins.memory import terms

MOST_OF_AN_ENTRY = 20
LONGEST_PART = 200
_LONGEST_NAME = 8  # In words. A longer one is still found by `memory about`, but not in a message.
_PART = r"((?:\\.|[^\\|\n])+)"
_LINE = re.compile(rf"\n[^\S\n]+[-*+][^\S\n]+fact:{_PART}\|{_PART}\|{_PART}(?=\n|\Z)", re.IGNORECASE)
_TO_ESCAPE = re.compile(r"[\\|]|(?<=<)!|(?<=--)>")
_ARTICLES = ("the", "a", "an", "my", "our")


class Fact(NamedTuple):
    """One statement, such as Mia | is allergic to | peanuts."""

    subject: str
    relation: str
    object: str


def checked(given: Sequence[Sequence[str]]) -> list[Fact]:
    """Each once, and each part on one line."""
    if len(given) > MOST_OF_AN_ENTRY:
        raise UsageError(f"cannot add to memory: an entry may have {MOST_OF_AN_ENTRY} facts, not {len(given)}")
    found: list[Fact] = []
    for each in given:
        parts = [] if isinstance(each, str) else [printable(" ".join(mend(part).split())) for part in each]
        if len(parts) != len(Fact._fields) or not all(parts):
            raise UsageError("cannot add to memory: a fact needs a subject, a relation and an object, none empty")
        if max(map(len, parts)) > LONGEST_PART:
            raise UsageError(f"cannot add to memory: each part of a fact may have {LONGEST_PART} characters")
        found.append(Fact(*parts))
    return list(dict.fromkeys(found))


def as_lines(facts: Sequence[Fact]) -> str:
    """What follows an entry's text."""
    return "".join("\n  - fact: " + " | ".join(_TO_ESCAPE.sub(r"\\\g<0>", part) for part in fact) for fact in facts)


def stated_in(text: str) -> list[Fact]:
    found = _LINE.findall(text) if "|" in text else []
    return [Fact(*(re.sub(r"\\([\\|!>])", r"\1", part.strip()) for part in parts)) for parts in found]


def without_facts(text: str) -> str:
    return _LINE.sub("", text) if "|" in text else text


def key_of(name: str) -> str:
    """The same for "The Peanuts" and "peanut"."""
    words = _words(name)
    return " ".join(words[1:] if len(words) > 1 and words[0] in _ARTICLES else words) or name


def keys_named_in(message: str) -> list[str]:
    """Every run of its words that could be a name."""
    words = _words(message)
    runs = (words[at : at + length] for at in range(len(words)) for length in range(1, _LONGEST_NAME + 1))
    return list(dict.fromkeys(" ".join(run) for run in runs if not terms.COMMON.issuperset(run)))


def _words(text: str) -> list[str]:
    return [
        word.removesuffix("s") if len(word) > 3 and word not in terms.COMMON else word for word in terms.plain(text)
    ]
