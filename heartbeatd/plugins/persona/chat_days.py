"""A chat day is one chat's messages on one local day. These are its transitions. No I/O."""

import msgspec
from msgspec.structs import replace

from heartbeatd.plugins.persona.advisor import Reaction, reaction_to


class ChatDay(msgspec.Struct, frozen=True, omit_defaults=True):
    """What has been shown and suggested in one chat on one day."""

    day: str
    resumed: bool = False  # The unfinished items have been shown.
    quiet: bool = False  # The chat day before it declined or ignored a suggestion.
    suggested: bool = False
    open: str = ""  # The suggestion, while it has no answer.
    declined: bool = False  # Or overtaken by a newer question.

    @property
    def may_suggest(self) -> bool:
        return not (self.quiet or self.suggested)


class Step(msgspec.Struct, frozen=True):
    """What one message means for its chat day."""

    chat_day: ChatDay
    suggestion: str = ""  # The open one that it may be answering.
    reaction: Reaction | None = None  # Given once that is settled.


def step(last: ChatDay | None, day: str, content: str) -> Step:
    """A suggestion stays open for its whole chat day, and the first message of the next can still answer it."""
    if last is None:
        return Step(ChatDay(day))
    reaction = reaction_to(content) if last.open else None
    if last.day != day:
        return Step(ChatDay(day, quiet=last.declined or reaction in ("declined", "ignored")), last.open, reaction)
    if reaction in (None, "ignored"):
        return Step(last, last.open)
    return Step(replace(last, open="", declined=reaction == "declined"), last.open, reaction)


def overtaken(step: Step) -> Step:
    """The reply asks something newer, so the next "yes" is no answer to a suggestion that is still open."""
    if not step.chat_day.open:
        return step
    return Step(replace(step.chat_day, open="", declined=True), step.suggestion, "ignored")


def after_reply(chat_day: ChatDay, resumed: bool, suggestion: str) -> ChatDay:
    chat_day = replace(chat_day, resumed=chat_day.resumed or resumed)
    return replace(chat_day, suggested=True, open=suggestion) if suggestion else chat_day
