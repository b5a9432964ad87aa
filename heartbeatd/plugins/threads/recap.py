"""Fits a thread's last exchanges into the room that a brief has for them. No I/O."""

from collections.abc import Sequence

from heartbeatd.base.text import shortened
from heartbeatd.mail.threads import LEFT_OUT, RECAP_BYTES, Exchange

_LEAST_SHARE = 1400  # Of one message or reply. With less than this of each, older exchanges give way.
_BETWEEN = "\n\n"


def recap(exchanges: Sequence[Exchange], marks_a_cut: bool = False) -> str:
    """The newest that fit, oldest first. Room that is left goes to the newest texts that had to be cut."""
    kept: list[list[str]] = []
    room = RECAP_BYTES
    for exchange in reversed(exchanges):
        texts = [text for text in (exchange.text, exchange.reply) if text]
        needed = sum(min(_size(text), _LEAST_SHARE) + len(_BETWEEN) for text in texts)
        if needed > room:
            break
        kept.append(texts)
        room -= needed
    for texts in kept:
        for index in reversed(range(len(texts))):
            more = min(max(_size(texts[index]) - _LEAST_SHARE, 0), room)
            texts[index] = shortened(texts[index], _LEAST_SHARE + more)
            room -= more
    if marks_a_cut and len(kept) < len(exchanges):
        kept.append([LEFT_OUT])
    return _BETWEEN.join("\n".join(texts) for texts in reversed(kept))


def _size(text: str) -> int:
    return len(text.encode())
