"""Spelling options so that Claude Code takes them as they are meant. No I/O."""

import re
from collections.abc import Collection, Iterable

# In a list of rules, a comma or a space ends a rule wherever the last bracket before it is a closing one.
_AFTER_INNER_BRACKET = re.compile(r"\)[^(]*")
_RULE = re.compile(r"[\w*][^(), ]*(\(.*\))?", re.DOTALL)
_REFUSAL = re.compile(r"Not starting: (\S+) matches a name in this folder")


def option_like(names: Iterable[str]) -> frozenset[str]:
    """The words in these file names that Claude Code would match with an option."""
    return frozenset(word.lower() for name in names if "--" in name for word in name.split() if word.startswith("--"))


def spell(option: str, value: str, taken: Collection[str]) -> list[str]:
    """Claude Code does not start if a shell's `*` could have made an option out of a file's name in its folder.

    No shell is involved here, so an option is given in the spelling that no file has.
    """
    return [f"{option}={value}"] if option.lower() in taken else [option, value]


def refused_option(screen: str) -> str:
    """The option for which it still did not start, or ""."""
    found = _REFUSAL.search(" ".join(screen.split()))
    return found[1] if found else ""


def unsplittable(rule: str) -> str:
    """The rule with `*` wherever `--disallowedTools` would cut it, so it matches no less. "" if it is no rule."""
    if not _RULE.fullmatch(rule):
        return ""
    whole = _AFTER_INNER_BRACKET.sub(lambda found: re.sub("[, ]+", "*", found[0]), rule)
    # Before a final `:*`, a `*` would stand for itself.
    return rule if whole == rule else re.sub(r":\*\)\Z", "*)", whole)
