"""The buttons under a permission request, in the same form whichever service shows them."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import msgspec

from heartbeatd.gateway.secrets import explain
from heartbeatd.gateway.services.errors import Refused, TryAgain, as_failures

log = logging.getLogger(__name__)

ROOM_FOR_THE_OUTCOME = 300


class Posted(msgspec.Struct, frozen=True):
    """A message that has buttons."""

    agent: str
    request: str
    route: str
    message: str  # The service's id for it.
    text: str  # As it was rendered.


class Buttons(ABC):
    """How one service shows and removes them. A press arrives as a `ChatMessage` with `tell_presser`."""

    longest_text: int  # Of a message with buttons.
    on_posted: Callable[[Posted], Awaitable[None]] | None = None

    @abstractmethod
    async def send(self, address: str, text: str, request: str, nonce: str) -> tuple[str, float]:
        """Returns the message's id, and how long its route should rest."""

    @abstractmethod
    async def remove(self, address: str, message: str, text: str) -> None:
        """Leaves the message with this text."""


def choices_for(request: str) -> dict[str, str]:
    """Each button's label, and the data that comes back when it is pressed."""
    return {"Approve": f"approve:{request}", "Deny": f"deny:{request}"}


def command_for(data: object) -> str:
    """What a press stands for, as it would be typed; "" if the button is none of ours."""
    found = re.fullmatch(r"(approve|deny):([\w-]+)", str(data))
    return f"/{found[1]} {found[2]}" if found else ""


@contextmanager
def answering_a_press() -> Iterator[None]:
    """A service takes the answer only for a moment, so it gets no second try."""
    try:
        with as_failures():
            yield
    except (Refused, TryAgain) as error:
        log.warning("Cannot answer the press of a button: %s", explain(error))
