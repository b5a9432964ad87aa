"""What is due. Pure functions of a schedule, the time up to which its slots are dealt with, and the clock."""

import math
from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo
from itertools import islice, takewhile

import msgspec

from heartbeatd.base.text import DAY
from heartbeatd.config.agent import Settings
from heartbeatd.config.values import Hours

BEAT = "beat"
MOST_COUNTED = 10_000


class Every(msgspec.Struct, frozen=True):
    """A slot after each period."""

    period: float
    zone: tzinfo
    hours: Hours | None = None

    def slots(self, after: float) -> Iterator[float]:
        while True:
            slot = after + self.period
            # A long period could step over the active hours day after day, so such a step is cut short.
            if self.hours and not self.hours.cover(local := datetime.fromtimestamp(slot, self.zone)):
                opening = _last_opening(self.hours, local)
                slot = opening if after < opening < slot else slot
            yield slot
            after = slot

    def resume(self, through: float | None, now: float) -> float:
        return now if through is None else min(through, now)


class ByCron(msgspec.Struct, frozen=True):
    """The slots of a cron expression."""

    fields: str
    zone: tzinfo

    def slots(self, after: float) -> Iterator[float]:
        from cronsim import CronSim

        moments = (each.timestamp() for each in CronSim(self.fields, datetime.fromtimestamp(after, self.zone)))
        return (moment for moment in moments if moment > after)  # In a repeated hour it can look back.

    def resume(self, through: float | None, now: float) -> float:
        """Slots are not repeated when the clock is set back, unless it had been days ahead."""
        return now if through is None or through > now + 2 * DAY else through


class Once(msgspec.Struct, frozen=True):
    """A single slot."""

    moment: float

    def slots(self, after: float) -> Iterator[float]:
        return iter([self.moment] if self.moment > after else [])

    def resume(self, through: float | None, now: float) -> float:
        """It may have been added while the daemon was down, so it is caught up on for a day."""
        return now - DAY if through is None else through


# `resume` says where each goes on from: when it is new (None), and after the clock was set back.
Schedule = Every | ByCron | Once


def _last_opening(hours: Hours, local: datetime) -> float:
    day = local.date() if local.time() >= hours.opening else local.date() - timedelta(days=1)
    return datetime.combine(day, hours.opening, local.tzinfo).timestamp()


def key_of(job_name: str) -> str:
    return f"job:{job_name}"


def schedules(settings: Settings) -> dict[str, tuple[str, Schedule]]:
    """By key: a text that changes when the schedule does, and the schedule."""
    zone, beat = settings.zone, settings.heartbeat
    found: dict[str, tuple[str, Schedule]] = {
        BEAT: (f"every {beat.every:f}", Every(beat.every, zone, beat.active_hours) if beat.every else Once(0))
    }
    for job in settings.jobs:
        if job.cron:
            schedule: Schedule = ByCron(job.cron.for_cronsim, zone)
        elif job.every:
            schedule = Every(job.every, zone)
        else:
            moment = datetime.fromisoformat(str(job.at))
            schedule = Once(moment.replace(tzinfo=moment.tzinfo or zone).timestamp())
        found[key_of(job.name)] = f"every {job.every:f}" if job.every else job.when, schedule
    return found


def next_slot(schedule: Schedule, through: float) -> float:
    return next(schedule.slots(through), math.inf)


def slots_until(schedule: Schedule, through: float, until: float) -> tuple[int, float]:
    """How many slots come up to `until`, and where to go on from after them."""
    slots = list(islice(takewhile(lambda slot: slot <= until, schedule.slots(through)), MOST_COUNTED))
    return len(slots), until if len(slots) == MOST_COUNTED else max(slots, default=through)
