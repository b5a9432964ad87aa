"""How features plug into the supervisor, which imports none of them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from heartbeatd.claude.ending import Ending
from heartbeatd.claude.session import Session
from heartbeatd.mail.control import Handler
from heartbeatd.mail.history import Run
from heartbeatd.mail.ledger import Entry
from heartbeatd.mail.message import Message
from heartbeatd.mail.outbox import Line
from heartbeatd.supervisor.brief import Section

# Announces an event, given as "type:action", with its context.
Emit = Callable[[str, dict[str, Any]], None]


class Conclusion(NamedTuple):
    outcome: str
    reply: str = ""
    lines: Sequence[Line] = ()


class Source(Protocol):
    """Gives meaning to the entries that it queues, such as beats. A crash can repeat any call."""

    def skip(self, entry: Entry) -> Conclusion | None:
        """Asked just before a run: how the entry ends, if it needs no run after all."""

    def request(self, entry: Entry) -> str: ...

    def conclude(self, entry: Entry, reply: str, run: Run) -> Conclusion: ...

    def give_up(self, entry: Entry, why: str) -> Conclusion: ...


class Companion:
    """Accompanies every run. Each method does nothing unless it is overridden."""

    def answer_at_once(self, message: Message) -> str | None:
        """A reply that needs no model."""
        return None

    def rules(self) -> list[str]:
        """Permission rules that every session gets."""
        return []

    async def sections(self, entry: Entry, message: Message) -> list[Section]:
        return []

    def gives_soul(self) -> bool:
        """Whether its sections hold SOUL.md, so that a beat need not add it."""
        return False

    def observe(self, entry: Entry, session: Session) -> bool:
        """Called whenever the session has moved on. True ends it, and runs the entry again in a fresh one."""
        return False

    def session_ended(self, entry: Entry, session: Session, ending: Ending) -> None:
        """The transcript is complete, and the outcome is not committed yet."""

    async def finish_writing(self) -> None:
        """Awaited after `session_ended`, so that what it has to say of a run comes before the reply."""

    def revise(self, entry: Entry, reply: str) -> str:
        """The reply to a person, as it is to be sent. A full disk or a crash can repeat the call."""
        return reply

    def commands(self) -> dict[str, Handler]:
        """Control commands, by verb."""
        return {}

    async def maintain(self) -> None:
        """The first phase of the heartbeat cycle. A run may be under way."""

    async def run(self) -> None:
        """A loop of its own, for as long as the daemon runs."""
