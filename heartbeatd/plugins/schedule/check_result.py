"""What the reply of a beat or a job means. No I/O."""

import re
from collections.abc import Sequence
from typing import NamedTuple

OK, ALERT, COULD_NOT_CHECK = "ok", "alert", "could_not_check"
_TOKEN = re.compile(r"HEARTBEAT\\?_OK|NO\\?_REPLY", re.IGNORECASE)
_MARKUP = re.compile(r"\A\s*(?:```|~~~)\w+\r?\n|</?(?:b|i|p|em|strong|code)>")
# Signs that Python takes for letters or words.
_HARMLESS_SIGNS = re.compile(r"ℹ|:(?:\+1|thumbsup|white_check_mark|heavy_check_mark|ok_hand|green_circle):")
_SIGNS_OF_TROUBLE = (
    "❌❎✖✕✗✘×☒🚫⛔🛑🚷📛👎🙅≠¬"  # No.
    "⚠🚨🆘❗❕‼🚩🚧☢☣⚡🔔🚑🚒🧯"  # Look out.
    "?¿？؟❓❔⁉🤔🤷🤨🧐"  # Doubt.
    "🔴🟠🟡🟥🟧🟨🔶🔸🔺🔻⭕📉⬇🪫"  # A status that is not green.
    "🔥💥💣💀☠💔🐛🐞💩"  # Damage.
    "☹🙁😕😟😞😔😢😭😥😓😰😨😱😧😦😖😣😩😫😬😡😠🤬😵🤯🤒🤕🤢🤮🥵"  # Dismay.
)
_TROUBLE = re.compile(rf"[{_SIGNS_OF_TROUBLE}]|:'?-?\(|!=")


class CheckResult(NamedTuple):
    """Whether a check found all well, found something wrong, or could not be made."""

    outcome: str
    said: str = ""  # What the model has to say.
    why: str = ""  # Why it could not check.

    @property
    def text(self) -> str:
        return "\n\n".join(filter(None, (self.why and f"Could not check: {self.why.rstrip('.')}.", self.said)))


def judge(reply: str, denied: Sequence[str] = ()) -> CheckResult:
    lines = [] if _is_all_clear(reply) else reply.split("\n")
    said = "\n".join(line for line in lines if not _is_all_clear(line)).strip()
    if denied:
        calls = "; ".join(denied)
        return CheckResult(COULD_NOT_CHECK, said, f"permission was denied for {calls}. Add a rule to [claude] allow")
    if not reply.strip():
        return CheckResult(COULD_NOT_CHECK, why="the reply was empty")
    return CheckResult(ALERT, said) if said else CheckResult(OK)


def judge_report(outcome: str, text: str, reply: str, denied: Sequence[str] = ()) -> CheckResult:
    """For a run that used the tool `report`. A denied tool is a fact and no wording, so it still counts."""
    said = "" if outcome == OK else text or judge(reply).said or "(It gave no details.)"
    if denied:
        return judge("", denied)._replace(said=said)
    if outcome == COULD_NOT_CHECK:
        return CheckResult(outcome, why=f"the agent reports: {said}")
    return CheckResult(outcome, said)


def _is_all_clear(text: str) -> bool:
    """The token, with no other word and no sign of trouble. Any allowance for words would swallow short alerts."""
    rest, tokens = _TOKEN.subn("", _MARKUP.sub("", text))
    has_words = any(character.isalnum() for character in _HARMLESS_SIGNS.sub("", rest))
    return tokens > 0 and not has_words and not _TROUBLE.search(rest)
