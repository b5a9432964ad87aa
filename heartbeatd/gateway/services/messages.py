"""A message from a chat, in the same form whichever service it came from."""

from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple

from heartbeatd.base.routes import Route
from heartbeatd.gateway.services import shapes


class Attachment(NamedTuple):
    """A file that came with a message, and is not fetched yet."""

    name: str
    size: int  # As the service claims it.
    source: str
    speaker: Literal["", "sender", "other"] = ""  # Of a voice note. Only the sender's words are a request.

    @classmethod
    def of(cls, name: object, size: object, source: object, is_voice: bool = False) -> "Attachment":
        """From whatever a service's JSON holds."""
        return cls(shapes.text(name) or "file", shapes.number(size), shapes.text(source), "sender" if is_voice else "")

    def passed_on(self) -> "Attachment":
        """As part of a message that is forwarded or quoted."""
        return self._replace(speaker="other") if self.speaker else self

    @property
    def label(self) -> str:
        return f"[File: {self.name}]"


class ChatMessage(NamedTuple):
    """Who wrote what, where, and whether it was to us."""

    id: str  # The same each time that the service repeats the message.
    channel: str
    address: str
    user: str
    author: str
    text: str
    is_from_bot: bool
    is_addressed: bool  # A direct message, a mention, or a reply to us.
    parent: str = ""  # The chat that its thread or topic is in.
    in_thread: bool = False  # One in which we go on listening once we have been addressed.
    opens_thread: bool = False  # It was written in the parent, and is answered in a new thread.
    is_reached_by_user: bool = False  # What is sent to the user's id arrives in this chat, which has another.
    outside: str = ""  # What it quotes or forwards.
    attachments: tuple[Attachment, ...] = ()
    quoted_attachments: tuple[Attachment, ...] = ()  # Those of the message that it replies to.
    our_words: str = ""  # The text that it replies to, if we wrote that.
    tell_presser: Callable[[str], Awaitable[None]] | None = None  # If it is the press of a button. Call it once.

    @property
    def route(self) -> Route:
        return Route.of(self.channel, self.address)

    @property
    def written_in(self) -> Route:
        return Route.of(self.channel, self.parent) if self.opens_thread else self.route

    @property
    def files(self) -> tuple[Attachment, ...]:
        return self.attachments + tuple(each.passed_on() for each in self.quoted_attachments)


Receiver = Callable[[ChatMessage], Awaitable[bool]]
