"""What is failing at the moment, for `status`, `/healthz` and systemd.

Invariant: `health.json` is a hint, not state. It is believed only while the gateway holds its lock.
"""

import fcntl
import logging
import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import msgspec

from heartbeatd import __version__
from heartbeatd.gateway.paths import GatewayPaths
from heartbeatd.store import records
from heartbeatd.store.files import try_lock

log = logging.getLogger(__name__)


class Trouble(msgspec.Struct, frozen=True):
    """One thing that keeps failing."""

    error: str
    failures: int
    since: float


class Published(records.Versioned):
    """What `health.json` holds."""

    pid: int
    version: str
    troubles: dict[str, Trouble] = {}
    page: str = ""  # The web page's address on this host, while it is served.


class Health:
    """Counts what happens, and publishes what is failing."""

    def __init__(self, paths: GatewayPaths, show: Callable[[str], None]) -> None:
        self._paths = paths
        self._show = show
        self.troubles: dict[str, Trouble] = {}
        self.page = ""
        self.counts: Counter[tuple[str, str]] = Counter()  # By what happened and the channel, for the metrics.

    def failing(self, what: str, error: str) -> int:
        """Returns the number of failures in a row. The log gets each new cause, and then ever fewer of them."""
        before = self.troubles.get(what, Trouble("", 0, time.time()))
        now = self.troubles[what] = Trouble(error, before.failures + 1, before.since)
        if error != before.error or now.failures.bit_count() == 1:
            log.warning("%s is failing (%d in a row): %s", what, now.failures, error)
        self.publish()
        return now.failures

    def working(self, what: str) -> None:
        if self.troubles.pop(what, None):
            log.info("%s is no longer failing", what)
            self.publish()

    def publish(self) -> None:
        self._show(f"failing: {', '.join(list(self.troubles)[:5])}" if self.troubles else "serving")
        with suppress(OSError):
            now = Published(pid=os.getpid(), version=__version__, troubles=self.troubles, page=self.page)
            records.save(self._paths.health, now)


def is_running(paths: GatewayPaths) -> bool:
    try:
        with paths.lock.open("rb") as file:
            return not try_lock(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False
