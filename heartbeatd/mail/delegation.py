"""What travels with work that one agent hands to another, and with the answers that come back."""

from typing import Annotated

import msgspec

from heartbeatd.base.text import mend

_Label = Annotated[str, msgspec.Meta(min_length=1, max_length=1024)]


class Question(msgspec.Struct, frozen=True, omit_defaults=True):
    """What an answer is to. Its run may have no thread to remember that by."""

    agent: str
    text: str
    why: str  # The request for which it was asked.
    is_scheduled: bool = False  # That was a beat, job or task.
    failure: str = ""  # Why there is no answer.
    more: bool = False  # Another answer will follow.


class Delegation(msgspec.Struct, frozen=True, omit_defaults=True):
    """A message's place in a piece of work."""

    origin: str  # Names the piece of work: the agent and the entry at which it began.
    id: str = ""  # Of the delegation that the reply goes back to. There is none where the work began.
    chain: tuple[str, ...] = ()  # The agents that the work came through, before this one.
    limited: str = ""  # How a limit stopped part of the work, here or further on.
    question: Question | None = None  # Only an answer has one.


class _InInbox(msgspec.Struct, forbid_unknown_fields=True):
    """The part that a sender may write."""

    origin: _Label
    id: _Label
    chain: Annotated[list[_Label], msgspec.Meta(min_length=1, max_length=1000)]


def delegation_in(value: object) -> Delegation | None:
    """None if an inbox line's field of this name means something else."""
    try:
        given = msgspec.convert(value, _InInbox)
    except (msgspec.ValidationError, UnicodeError):
        return None
    return Delegation(mend(given.origin), mend(given.id), tuple(map(mend, given.chain)))
