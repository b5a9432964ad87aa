"""How a pool's message looks to the member that runs it. There is no I/O here.

Its channel is wrapped as `pool/NAME/HOST/CHANNEL`, so whatever the member says to that route, now or weeks later, names
the pool and the host whose outbox it belongs in. Its id gets a suffix, so it repeats no id that the member has seen.
"""

import re
from typing import NamedTuple

_WRAPPED = re.compile(r"pool/([\w.-]+)/([\w.-]*)/(.*)", re.DOTALL | re.ASCII)
_SUFFIX = re.compile(r"~pool-([0-9a-f]{12})\Z")


class Via(NamedTuple):
    """The pool that a message came through, and the host that took it from its sender. Without NATS that is ""."""

    pool: str
    host: str = ""


def wrap(via: Via, channel: str) -> str:
    """This and the next two take a whole route as well, since that starts with its channel."""
    return f"pool/{via.pool}/{via.host}/{channel}"


def unwrap(channel: str) -> str:
    return found[3] if (found := _WRAPPED.fullmatch(channel)) else channel


def via_of(channel: str) -> Via | None:
    return Via(found[1], found[2]) if (found := _WRAPPED.fullmatch(channel)) else None


def member_id(id: str, ticket: str) -> str:
    """`ticket` is 12 hex digits that name one handing-over."""
    return f"{id}~pool-{ticket}"


def ticket_in(id: str) -> str | None:
    return found[1] if (found := _SUFFIX.search(id)) else None


def original_id(id: str) -> str:
    return _SUFFIX.sub("", id)
