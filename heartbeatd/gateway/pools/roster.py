"""Who is in a pool on all hosts, as far as a desk knows. There is no I/O here."""

from collections.abc import Iterable, Iterator

from heartbeatd.gateway.pools.talk import Standing
from heartbeatd.mail.pool_book import HERE, Seat


class Roster:
    """A host that is not in it is gone, once every host has had the time to speak."""

    def __init__(self, is_complete: bool) -> None:
        self.is_complete = is_complete
        self.is_connected = False  # Without NATS nothing new goes to other hosts, and what they have stays theirs.
        self._hosts: dict[str, dict[str, Standing]] = {}
        self._silent: set[str] = set()

    def note(self, host: str, members: Iterable[Standing]) -> bool:
        """Says whether that is news."""
        before, self._hosts[host] = self._hosts.get(host), {each.agent: each for each in members}
        self._silent.discard(host)
        return self._hosts[host] != before

    def forget(self, host: str) -> None:
        self._hosts.pop(host, None)
        self._silent.add(host)

    def is_silent(self, host: str) -> bool:
        return host not in self._hosts and (self.is_complete or host in self._silent)

    def is_usable(self, seat: Seat) -> bool:
        standing = self._hosts.get(seat.host, {}).get(seat.agent)
        return bool(standing and standing.is_usable and (self.is_connected or seat.host == HERE))

    def is_gone(self, seat: Seat) -> bool:
        if seat.host not in self._hosts:
            return self.is_silent(seat.host)
        standing = self._hosts[seat.host].get(seat.agent)
        return not standing or standing.is_gone

    def __iter__(self) -> Iterator[tuple[Seat, Standing]]:
        for host, members in sorted(self._hosts.items()):
            yield from ((Seat(host, name), members[name]) for name in sorted(members))
