"""What the reply of a beat or a job means, and whether it has been said already. No I/O."""

import re
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

import msgspec

OK, ALERT, COULD_NOT_CHECK = "ok", "alert", "could_not_check"
_DRESSING = r"""[\s*_`~"'“”‘’>#.!\[\]✅\u200b\ufeff]*"""
_TOKEN = re.compile(rf"(?:```\w+\n)?{_DRESSING}(?:HEARTBEAT\\?_OK|NO\\?_REPLY){_DRESSING}", re.IGNORECASE)
_REMEMBERED = 200


class Verdict(NamedTuple):
    outcome: str
    said: str = ""  # What the model has to say.
    why: str = ""  # Why it could not check.

    @property
    def text(self) -> str:
        return "\n\n".join(filter(None, (self.why and f"Could not check: {self.why.rstrip('.')}.", self.said)))


def judge(reply: str, denied: Sequence[str] = ()) -> Verdict:
    """Only the token alone is silence. Any allowance for words beside it would swallow short alerts."""
    is_token = bool(_TOKEN.fullmatch(reply))
    said = "" if is_token else "\n".join(line for line in reply.split("\n") if not _TOKEN.fullmatch(line)).strip()
    if denied:
        calls = "; ".join(denied)
        return Verdict(COULD_NOT_CHECK, said, f"permission was denied for {calls}. Add a rule to [claude] allow")
    if not reply.strip():
        return Verdict(COULD_NOT_CHECK, why="the reply was empty")
    return Verdict(ALERT, said) if said else Verdict(OK)


class Sent(msgspec.Struct, frozen=True):
    at: float
    by: str  # The run, so that concluding it a second time after a crash does not count as a repeat.


def is_news(sent: dict[str, Sent], text: str, by: str, now: float, repeat_after: float) -> bool:
    """Says whether to send the text, and notes in `sent` that it was."""
    for old in [key for key, each in sent.items() if abs(now - each.at) >= repeat_after] + list(sent)[:-_REMEMBERED]:
        sent.pop(old, None)
    key = blake2b(" ".join(text.casefold().split()).rstrip(".!").encode(), digest_size=8).hexdigest()
    return sent.setdefault(key, Sent(now, by)).by == by
