"""What `in`, `at`, `every` and `cron` mean in the agent's zone, and how a time is said in words. No I/O."""

import math
import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import islice, pairwise, takewhile

import msgspec

from heartbeatd.base.errors import UsageError
from heartbeatd.base.text import DAY, span
from heartbeatd.config.agent import Settings
from heartbeatd.config.cron import Cron
from heartbeatd.config.values import Period
from heartbeatd.plugins.schedule.schedule import ByCron, Every, Once, Schedule

_TIME_OF_DAY = re.compile(r"(\d{1,2})(?::(\d\d)(?::(\d\d))?)?\s*(am|pm)?\s*(z|[+-]\d\d:\d\d)?", re.IGNORECASE)
_SLOTS_COMPARED = 600


class When(msgspec.Struct, frozen=True, omit_defaults=True):
    """One of `at`, `every` and `cron` is set."""

    asked: str  # As it was given, such as "in 20m".
    at: float = 0
    every: float = 0
    cron: str = ""
    remark: str = ""  # What a change of the clocks does to the time that was asked for.

    def schedule(self, zone: tzinfo) -> Schedule:
        if self.cron:
            return ByCron(Cron(self.cron).for_cronsim, zone)
        return Every(self.every, zone) if self.every else Once(self.at)

    def shortest_gap(self, now: float) -> float:
        """Between two runs. A cron schedule is judged without the changes of the clocks, which come twice a year."""
        slots = takewhile(lambda slot: slot < now + 800 * DAY, self.schedule(UTC).slots(now))
        gaps = (later - earlier for earlier, later in pairwise(islice(slots, _SLOTS_COMPARED)))
        return self.every or min(gaps, default=math.inf)


def parse(given: dict[str, str], settings: Settings, now: float) -> When:
    """`given` has the texts of `in`, `at`, `every` and `cron`, all but one of them empty."""
    chosen = [(kind, text.strip()) for kind, text in given.items() if text.strip()]
    if len(chosen) != 1:
        raise UsageError("cannot add the job: give exactly one of in, at, every and cron")
    [(kind, text)] = chosen
    try:
        if kind == "in":
            return When(f"in {span(delay := Period.parse(text))}", at=now + delay)
        if kind == "every":
            return When(f"every {span(period := Period.parse(text))}", every=float(period))
        if kind == "cron":
            return When(f"cron {(cron := Cron.parse(text))}", cron=str(cron), remark=cron.reading or "")
        moment, remark = _moment(text, settings.zone, now)
        settings.local(moment)  # It may be beyond the calendar's end.
        return When(f"at {text}", at=moment, remark=remark)
    except (ValueError, OverflowError) as error:
        raise UsageError(f"cannot add the job: {kind}: {error}") from None


def in_words(moment: float, settings: Settings) -> str:
    """Such as "Monday 2027-01-04 at 09:00 CET (Europe/Berlin)"."""
    local, name = settings.local(moment), settings.zone_name
    clock = f"{local:%H:%M:%S}" if local.second else f"{local:%H:%M}"
    words = f"{local:%A %Y-%m-%d} at {clock} {local:%Z}"
    return words if name in ("", local.tzname()) else f"{words} ({name})"


def _moment(text: str, zone: tzinfo, now: float) -> tuple[float, str]:
    """The first moment to come that the text can mean; or, if all have passed, the last."""
    meanings = [each for local in _readings(text, zone, now) for each in _moments_of(local)]
    return next((each for each in meanings if each[0] > now), meanings[-1])


def _readings(text: str, zone: tzinfo, now: float) -> list[datetime]:
    """A bare time of day is today's or tomorrow's."""
    try:
        if clock := _time_of_day(text):
            zone = clock.tzinfo or zone
            today = datetime.fromtimestamp(now, zone).date()
            return [datetime.combine(day, clock, zone) for day in (today, today + timedelta(days=1))]
        local = datetime.fromisoformat(text.upper())
    except ValueError:
        raise ValueError(f"{text!r} is not a time. Write it like 17:30 or 2027-01-04T09:00") from None
    if _is_a_date(text):
        raise ValueError(f"{text!r} has no time of day. Write it like {local:%Y-%m-%d}T09:00")
    return [local.replace(tzinfo=local.tzinfo or zone)]


def _time_of_day(text: str) -> time | None:
    if not (found := _TIME_OF_DAY.fullmatch(text)):
        return None
    hour, (minute, second, half, offset) = int(found[1]), found.groups("")[1:]
    if not (minute or half) or (half and not 1 <= hour <= 12):
        return None
    if half:
        hour = hour % 12 + (12 if half.lower() == "pm" else 0)
    return time.fromisoformat(f"{hour:02}:{minute or '00'}:{second or '00'}{offset.upper()}")


def _is_a_date(text: str) -> bool:
    try:
        return bool(date.fromisoformat(text))
    except ValueError:
        return False


def _moments_of(local: datetime) -> list[tuple[float, str]]:
    first, second = local.timestamp(), local.replace(fold=1).timestamp()
    if first == second:
        return [(first, "")]
    if first > second:
        return [(first, f"The clocks skip {local:%H:%M} that day, so it is {span(first - second)} later by the clock")]
    twice = f"{local:%H:%M} comes twice that day, as the clocks go back"
    return [(first, f"{twice}; this is the first"), (second, f"{twice}; this is the second")]
