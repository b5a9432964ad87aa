"""What `delegations.json` holds."""

import json

import msgspec

from heartbeatd.base.digests import blake2b
from heartbeatd.mail.delegation import Delegation, Question
from heartbeatd.mail.message import Message
from heartbeatd.store.follow import Position
from heartbeatd.store.records import Versioned
from heartbeatd.supervisor.state_file import put

_WORKS_KEPT = 200


class Call(msgspec.Struct, frozen=True):
    """One delegation that was made. It outlasts the answer, which can come before a retry of the asking run."""

    id: str
    entry: str
    run: str
    agent: str
    summary: str


class Work(msgspec.Struct, omit_defaults=True):
    """This agent's part in one piece of work."""

    calls: list[Call] = []
    is_told: bool = False  # The operator knows that it met a limit.


class Awaited(msgspec.Struct, omit_defaults=True):
    """A delegation whose last answer has not come."""

    asker: Message  # The asking entry's id and route, and the hops of the delegation. It has no text.
    within: Delegation  # That entry's place in the piece of work.
    question: Question
    position: Position  # How far the other agent's outbox has been read.
    unsent: str = ""  # The line for its inbox, until that is known to be there.


class Delegations(Versioned):
    """The whole file."""

    awaited: dict[str, Awaited] = {}
    works: dict[str, Work] = {}  # By origin.

    def work(self, origin: str) -> Work:
        """For changing it."""
        work = self.works.get(origin, Work())
        put(self.works, origin, work, _WORKS_KEPT)
        return work

    def calls(self, origin: str) -> list[Call]:
        return self.works.get(origin, Work()).calls


def id_from(*parts: str) -> str:
    """The same after a crash, so that a queue knows a repeat."""
    return blake2b(json.dumps(parts).encode(), digest_size=6).hexdigest()
