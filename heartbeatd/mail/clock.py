"""The time that retention goes by. It distrusts a leap of the wall clock, since what is deleted stays deleted."""

import logging
import time
from contextlib import suppress
from pathlib import Path

from heartbeatd.base.text import DAY, span
from heartbeatd.store import records

log = logging.getLogger(__name__)

_LEAP = 2 * DAY
_BELIEVED_AFTER = 7 * DAY


class Reading(records.Versioned):
    """The last look at the wall clock."""

    seen: float
    doubt: float = 0  # How far ahead the clock may be.
    doubted_since: float = 0

    def followed_by(self, now: float, vouched: float) -> "Reading":
        """`vouched` is how many seconds are known to have passed, by a clock that cannot be set."""
        leap = now - self.seen - vouched
        if leap > _LEAP:
            return Reading(seen=now, doubt=self.doubt + leap, doubted_since=now)
        if now - self.doubted_since > _BELIEVED_AFTER:
            return Reading(seen=now)
        set_back = max(self.seen - now, 0)
        return Reading(seen=now, doubt=max(self.doubt - set_back, 0), doubted_since=min(self.doubted_since, now))


class CautiousClock:
    """After a leap forward, or a long stop, which looks the same, it runs on from the earlier time for a week."""

    def __init__(self, folder: Path, witness: Path) -> None:
        """Until there is a reading in `folder`, the last change of `witness` stands for one."""
        self._file = folder / "clock.json"
        self._uptime = _uptime()
        self._reading = Reading(seen=time.time())
        with suppress(OSError, records.Damaged):
            self._reading = records.load(self._file, Reading) or Reading(seen=witness.stat().st_mtime)

    def now(self) -> float:
        uptime = _uptime()
        reading = self._reading.followed_by(time.time(), uptime - self._uptime)
        if reading.doubt > self._reading.doubt:
            log.info("The clock is %s further on than when last read. Retention waits a week", span(reading.doubt))
        self._reading, self._uptime = reading, uptime
        with suppress(OSError):  # A full disk is when pruning matters most.
            records.save(self._file, reading)
        return reading.seen - reading.doubt


def _uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)
