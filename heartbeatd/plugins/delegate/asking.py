"""One run's calls of the tool."""

from msgspec.structs import replace

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.routes import Route
from heartbeatd.base.text import head, mend, one_line
from heartbeatd.mail.delegation import Delegation, Question
from heartbeatd.mail.ledger import PEOPLE, Entry
from heartbeatd.mail.message import Message, time_stamp
from heartbeatd.plugins.delegate.book import Book
from heartbeatd.plugins.delegate.limits import limit_met
from heartbeatd.plugins.delegate.peer import Peer
from heartbeatd.plugins.delegate.state import Awaited, Call, id_from
from heartbeatd.store import follow, records
from heartbeatd.supervisor.run import Run
from heartbeatd.supervisor.services import Services

_LONGEST_TEXT = 200_000
_WHY_KEPT, _TEXT_KEPT = 6000, 3000  # Bytes, for the brief of the answer's run.
_INSTEAD = "Do what you can yourself, and say in your reply what is left undone"
_CARRY_ON = "Its answer will come as a new message. Do not wait for it: finish your reply."


class Asking:
    """Checks a call, and hands its work over unless an earlier attempt has."""

    def __init__(self, services: Services, book: Book, run: Run) -> None:
        self._services = services
        self._book = book
        self._run = run
        self._name = services.paths.name
        first = run.entry.message
        self._within = first.delegation or Delegation(f"{self._name}:{first.id[:200]}@{first.received:.0f}")
        attempts = {each.id for each in run.entry.attempts_since_steering}
        # Those of earlier attempts that this one has not made again.
        self.earlier = [call for call in book.state.calls(self._within.origin) if call.run in attempts]

    def delegate(self, agent: str, text: str) -> str:
        peer = self._peer(agent)
        if not text.strip():
            raise HeartbeatError(f"text is empty. Say what {agent} is to do, with all that it needs to know")
        if len(text) > _LONGEST_TEXT:
            raise HeartbeatError(f"text is over {_LONGEST_TEXT:,} characters. Put it in a file, and give its path")
        id = id_from(self._within.origin, self._name, self._run.entry.id, agent, text)
        if not (said := self._as_repeat(id, agent)):
            self._check_limits(peer)
            self._hand_over(id, peer, mend(text))
            said = f"Sent to {agent}. {_CARRY_ON}"
        return f"{said} {agent} is {peer.delay}, so the work waits until it runs again. Say so." if peer.delay else said

    def _peer(self, agent: str) -> Peer:
        allowed = self._services.settings.tools.delegate
        if agent not in allowed:
            raise HeartbeatError(f"You may not delegate to {one_line(agent, 80)!r}. Use one of: {', '.join(allowed)}")
        if not (peer := Peer(agent)).exists:
            raise HeartbeatError(f"Not sent: the agent {agent} does not exist, or was removed. {_INSTEAD}")
        return peer

    def _as_repeat(self, id: str, agent: str) -> str:
        """What to say if this call was made before. A retry seldom finds the same words, so the agent is enough."""
        if any(call.id == id for call in self._book.state.calls(self._within.origin)):
            self.earlier = [call for call in self.earlier if call.id != id]
            return f"This was already sent to {agent}. {_CARRY_ON}"
        if not (call := next((call for call in self.earlier if call.agent == agent), None)):
            return ""
        self.earlier.remove(call)
        return (
            f"Not sent, since an earlier attempt already sent {agent} this: {call.summary!r}. {_CARRY_ON} "
            "Call again only if yours is different work."
        )

    def _check_limits(self, peer: Peer) -> None:
        settings, within = self._services.settings, self._within
        most_hops = min(limit for limit in (settings.limits.hops, peer.hops) if limit is not None)
        calls = len(self._book.state.calls(within.origin)) + 1
        chain, hops = (*within.chain, self._name), self._run.message.hops + 1
        why = limit_met(chain, peer.name, hops, most_hops, calls, settings.tools.max_delegations)
        if self._run.entry.is_second_hand:  # Or each such task would begin a new piece of work, for ever.
            why = "a task that was added during a webhook's or another agent's work may not be handed on"
        if why:
            self._book.note_limit(self._run.entry.id, within, why)
            raise HeartbeatError(f"Not sent: {why}. {_INSTEAD}")

    def _hand_over(self, id: str, peer: Peer, text: str) -> None:
        asker, within = self._asker(), replace(self._within, question=None, limited="")
        line = {
            "id": id,
            "ts": time_stamp(),
            "channel": "agent",
            "channelId": self._name,
            "author": f"agent:{self._name}",
            "hops": asker.hops,
            "delegation": {"id": id, "origin": within.origin, "chain": [*within.chain, self._name]},
            "content": text,
        }
        question = self._question(self._run.entry, peer.name, head(text, _TEXT_KEPT))
        awaited = Awaited(asker, within, question, follow.end_of(peer.outbox), records.encode_lines([line]).decode())
        self._book.open(Call(id, self._run.entry.id, self._run.id, peer.name, one_line(text, 120)), awaited)
        try:
            self._book.send(id, peer)
        except OSError as error:
            self._book.withdraw(id, peer)
            raise HeartbeatError(f"Not sent: {describe(error)}. {_INSTEAD}") from None

    def _asker(self) -> Message:
        message = self._run.message
        asker = replace(message, content="", outside="", extra="", new=False, delegation=None, hops=message.hops + 1)
        if self._run.entry.source == PEOPLE or not self._run.route:
            return asker
        route = Route(self._run.route)
        return replace(asker, channel=route.channel, channel_id=route.address)

    def _question(self, entry: Entry, agent: str, text: str) -> Question:
        if earlier := self._within.question:  # It asks again after an answer, for the same reason.
            return Question(agent, text, earlier.why, earlier.is_scheduled)
        return Question(agent, text, head(self._run.request, _WHY_KEPT), is_scheduled=entry.source != PEOPLE)
