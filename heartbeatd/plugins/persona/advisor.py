"""The advisor: what counts as a suggestion, and what the answer to one was. No I/O."""

import re
from typing import Literal

from heartbeatd.plugins.memory import markdown

Reaction = Literal["accepted", "declined", "ignored"]

OPENING = "💡 SUGGESTION"
QUESTION = "Want me to do this? (yes/no)"

_MARKER = r"(?:[#>*_][#>*_ \t]{0,8})?💡\ufe0f?[ \t*_]*SUGGESTION[*_]*(?::[*_]*|[ \t]*(?=\r?\n))"
_ASKING = r"[*_]{0,3}Want me to do (?:this|that|it)\?[ \t*_]*\(y(?:es)? ?/ ?no?\)[*_]*"
_SENTENCE = r"[^\s💡][^\n💡]{0,400}?"
# Only the form that the brief prescribes: whatever matches may be taken out of a reply.
_SUGGESTION = re.compile(
    rf"^{_MARKER}\s*{_SENTENCE}(?:\n\s*{_SENTENCE})?\s*{_ASKING}(?=[ \t\r]*$)", re.IGNORECASE | re.MULTILINE
)

# These match an answer's words, without its punctuation.
_AGREEING = (
    "yes|yeah|yep|yup|y|ok|okay|sure|sure thing|ja|oui|sí|please do|do it|do that|go ahead|go for it|sounds good"
)
_REFUSING = (
    "no|n|nein|non|(?:do not|don t|dont)(?: bother| do it| do that)?|skip|skip it|leave it"
    "|not (?:right )?now|not yet|not today|later|another time"
)
_POLITE = "please|thanks|thank you|thx"
_YES = re.compile(
    rf"(?:(?:{_POLITE}) )*(?:{_AGREEING})(?: (?:{_AGREEING}|{_POLITE}|now))*"
    r"|(?:yes|yeah|yep|yup) (?!.*\b(?:no|not|don t|dont|never|later|tomorrow|wait)\b).*"
)
_NO = re.compile(
    rf"(?:(?:{_AGREEING}|{_POLITE}|but|maybe) )*(?:{_REFUSING})(?: (?:{_REFUSING}|{_POLITE}))*"
    rf"|(?:nope|nah|not now|no (?:way|need|i|we|that s|it s|{_REFUSING}|{_POLITE}))\b.*"
)
_PLAIN_NO = re.compile(r"[\W_]*no[*_]*(?:[,.;:!\n]| ?[–—]| -)", re.IGNORECASE)
_QUESTION_MARK = re.compile(r"\?(?![\w=&])|？")


def limited(reply: str, may_suggest: bool) -> str:
    """The reply with at most one suggestion, or with none. One that has nothing else keeps its words."""
    allowed = 1 if may_suggest else 0
    for place in reversed(_suggestions(reply)[allowed:]):
        before = re.sub(r"(?m)^-{3,}\Z", "", reply[: place.start].rstrip()).rstrip()
        reply = "\n\n".join(filter(None, (before, reply[place.stop :].strip()))) or reply
    return reply


def suggestion_in(reply: str) -> str:
    return next((reply[place] for place in _suggestions(reply)), "")


def gist(suggestion: str) -> str:
    """Without its marker and its question."""
    return re.sub(f"{_MARKER}|{_ASKING}", "", suggestion, flags=re.IGNORECASE).strip()


def reaction_to(answer: str) -> Reaction:
    """What is not plainly a yes or a no is left for the model to read."""
    text = answer[:200].replace("👍", " yes ").replace("👎", " nope ")
    if _NO.fullmatch(words := markdown.words(text)) or _PLAIN_NO.match(text):
        return "declined"
    return "accepted" if _YES.fullmatch(words) and not re.match(r"\s*\w+\?", text) else "ignored"


def asks(reply: str) -> bool:
    return bool(markdown.outside_code(_QUESTION_MARK, reply))


def _suggestions(reply: str) -> list[slice]:
    return markdown.outside_code(_SUGGESTION, reply) if "💡" in reply else []
