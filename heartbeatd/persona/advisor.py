"""The advisor: whether it is on, what counts as a suggestion, and what the answer to one was. No I/O."""

import re
from collections.abc import Sequence
from typing import Literal

from heartbeatd.persona import markdown

Verdict = Literal["accepted", "declined", "ignored"]

OPENING = "💡 SUGGESTION"
QUESTION = "Want me to do this? (yes/no)"

_ON, _OFF = "on|yes|true|enabled?|active|1", "off|no|false|disabled?|inactive|0"
_SWITCH = re.compile(r"(?:proactive )?advis[oe]r( mode)?(?: is)?(?: (.*))?")
_VALUE = re.compile(
    rf"(?:(?:status|state|mode|enabled|active|currently) )?(?:({_ON})|{_OFF})(?! (?:or )?(?:{_ON}|{_OFF})\b)( .*)?"
)
_MARKER = r"(?:[#>*_][#>*_ \t]{0,8})?💡\ufe0f?[ \t*_]*SUGGESTION[*_]*(?::[*_]*|[ \t]*(?=\r?\n))"
_ASKING = r"[*_]{0,3}Want me to do (?:this|that|it)\?[ \t*_]*\(y(?:es)? ?/ ?no?\)[*_]*"
_SENTENCE = r"[^\s💡][^\n💡]{0,400}?"
# Only the form that the brief prescribes: whatever matches may be taken out of a reply.
_SUGGESTION = re.compile(
    rf"^{_MARKER}\s*{_SENTENCE}(?:\n\s*{_SENTENCE})?\s*{_ASKING}(?=[ \t\r]*$)", re.IGNORECASE | re.MULTILINE
)
_ALONE = r"(?=\s*(?:$|[^\w\s?'-]|-\s|please|thanks|thank you|thx|do it|go ahead|not now|don|leave))"
_YES = re.compile(
    rf"(?:yes|yeah|yep|yup|please do|do it|go ahead|go for it)\b|👍|(?:y|ok|okay|sure|ja|oui|sí){_ALONE}", re.IGNORECASE
)
_NO = re.compile(rf"(?:nope|nah|not now|no need)\b|👎|(?:no|n|don['’]t|skip(?: it)?|nein|non){_ALONE}", re.IGNORECASE)


def is_on(user_lines: Sequence[str]) -> bool:
    """The last "Advisor mode" with a value decides, as a line, bullet, box, table row, heading or front matter."""
    blocks = (block for block in markdown.blocks(user_lines) if block.kind not in ("fence", "comment"))
    lines = [line for block in blocks for line in markdown.prose_lines(block) if "~~" not in line]
    on = False
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        text = markdown.without_bullet(line)
        box = re.match(r"\[([ xX])\]", text)
        if not (switch := _SWITCH.fullmatch(_words(text[box.end() :] if box else text))):
            continue
        said = _VALUE.fullmatch(switch[2] or ("on" if box else _words(markdown.without_bullet(following))))
        # Only the full form may go on with a remark: "Advisor: on leave" is about a person.
        if said and (not said[2] or all(switch.groups())):
            on = bool(said[1]) and not (box and box[1] == " ")
    return on


def limited(reply: str, may_suggest: bool) -> str:
    """The reply with at most one suggestion, or with none. One that has nothing else keeps its words."""
    for place in reversed(_suggestions(reply)[may_suggest:]):
        before = re.sub(r"(?m)^-{3,}\Z", "", reply[: place.start].rstrip()).rstrip()
        reply = "\n\n".join(filter(None, (before, reply[place.stop :].strip()))) or reply
    return reply


def suggestion_in(reply: str) -> str:
    return next((reply[place] for place in _suggestions(reply)), "")


def gist(suggestion: str) -> str:
    """Without its marker and its question."""
    return re.sub(f"{_MARKER}|{_ASKING}", "", suggestion, flags=re.IGNORECASE).strip()


def verdict_of(answer: str) -> Verdict:
    text = answer[:200].strip().lstrip("*_\"'")
    return "accepted" if _YES.match(text) else "declined" if _NO.match(text) else "ignored"


def _suggestions(reply: str) -> list[slice]:
    return markdown.outside_code(_SUGGESTION, reply) if "💡" in reply else []


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))
