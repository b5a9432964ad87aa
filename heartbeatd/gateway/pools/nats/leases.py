"""Which hosts are alive. There is no I/O here.

Leases run on a clock that advances only when this host's own beat comes back from NATS. So nobody loses work because
NATS was away, or because it was this host that was frozen or cut off. No two hosts' clocks are compared for that.
"""

import msgspec

from heartbeatd.gateway.pools.talk import Standing
from heartbeatd.mail.pool_book import Name
from heartbeatd.mail.status import Status

_SLOWEST_BEAT = 5


class Beat(msgspec.Struct):
    """What a host keeps under its name in the bucket."""

    machine: str  # Tells two gateways with one name apart.
    session: str
    started: float
    at: float
    lease: float
    version: str
    pools: dict[Name, list[Standing]] = {}
    owns: dict[Name, list[str]] = {}  # In each pool, the messages that its members have, as `ORIGIN TICKET`.
    agents: list[Status] = []


class Leases:
    """Holds a lease for each host in each pool."""

    def __init__(self, lease: float) -> None:
        self.lease = lease
        self.period = min(lease / 4, _SLOWEST_BEAT)
        self._clock = 0.0
        self._last_echo: float | None = None
        self._until: dict[tuple[str, str], float] = {}

    @property
    def all_have_spoken(self) -> bool:
        return self._clock > self.lease

    def renew(self, host: str, pool: str, theirs: float = 0) -> None:
        until = self._clock + max(self.lease, theirs)
        self._until[host, pool] = max(until, self._until.get((host, pool), 0))

    def begin_again(self) -> None:
        """After an outage the others need time to connect too."""
        self._last_echo = None
        for host, pool in self._until:
            self.renew(host, pool)

    def on_echo(self, now: float) -> list[tuple[str, str]]:
        """Returns the leases that have run out."""
        self._clock += min(now - (now if self._last_echo is None else self._last_echo), 1.5 * self.period)
        self._last_echo = now
        ended = [key for key, until in self._until.items() if until < self._clock]
        for key in ended:
            del self._until[key]
        return ended
