"""A sitting is one route's messages on one local day. These are its transitions. No I/O."""

import msgspec
from msgspec.structs import replace

from heartbeatd.plugins.persona.advisor import Verdict, verdict_of


class Sitting(msgspec.Struct, frozen=True, omit_defaults=True):
    day: str
    resumed: bool = False  # The unfinished items have been shown.
    quiet: bool = False  # The sitting before it declined or ignored a suggestion.
    suggested: bool = False
    open: str = ""  # The suggestion, while it has no answer.
    declined: bool = False  # Or overtaken by a newer question.

    @property
    def may_suggest(self) -> bool:
        return not (self.quiet or self.suggested)


class Step(msgspec.Struct, frozen=True):
    """What one message means for its sitting."""

    sitting: Sitting
    suggestion: str = ""  # The open one that it may be answering.
    verdict: Verdict | None = None  # Given once that is settled.


def place_of(route: str) -> str:
    """Each message at the top of a Slack channel opens a thread, and so has a route of its own."""
    return route.partition("/")[0] if route.startswith("slack:") else route


def step(last: Sitting | None, day: str, content: str) -> Step:
    """A suggestion stays open for its whole sitting, and the first message of the next can still answer it."""
    if last is None:
        return Step(Sitting(day))
    verdict = verdict_of(content) if last.open else None
    if last.day != day:
        return Step(Sitting(day, quiet=last.declined or verdict in ("declined", "ignored")), last.open, verdict)
    if verdict in (None, "ignored"):
        return Step(last, last.open)
    return Step(replace(last, open="", declined=verdict == "declined"), last.open, verdict)


def overtaken(step: Step) -> Step:
    """The reply asks something newer, so the next "yes" is no answer to a suggestion that is still open."""
    if not step.sitting.open:
        return step
    return Step(replace(step.sitting, open="", declined=True), step.suggestion, "ignored")


def after_reply(sitting: Sitting, resumed: bool, suggestion: str) -> Sitting:
    sitting = replace(sitting, resumed=sitting.resumed or resumed)
    return replace(sitting, suggested=True, open=suggestion) if suggestion else sitting
