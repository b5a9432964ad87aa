"""A cron schedule as people write it, and as cronsim needs it."""

import re
from datetime import datetime
from typing import NamedTuple, Self

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_ANY_TIME = datetime(2000, 1, 1)


class _CyclicField(NamedTuple):
    """A field whose values go round."""

    values: range
    names: tuple[str, ...] = ()

    def number(self, text: str) -> int | None:
        if text in self.names:
            return self.values[self.names.index(text)]
        return int(text) if text.isdecimal() and int(text) in self.values else None


_HOURS = _CyclicField(range(24))
_MONTHS = _CyclicField(
    range(1, 13), ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
)
_WEEKDAYS = _CyclicField(range(7), ("sun", "mon", "tue", "wed", "thu", "fri", "sat"))


class Cron(str):
    """Five fields, or six with the seconds first."""

    @classmethod
    def parse(cls, value: object) -> Self:
        from cronsim import CronSim, CronSimError

        text = " ".join(str(value).split())
        cron = cls(_ALIASES.get(text.lower(), text))
        try:
            next(CronSim(cron.for_cronsim, _ANY_TIME))
        except (CronSimError, StopIteration) as error:
            cause = str(error).lower() or "it never comes"
            raise ValueError(f'{value!r} is not a cron schedule ({cause}). Write it like "30 8 * * mon-fri"') from None
        return cron

    @property
    def for_cronsim(self) -> str:
        """It refuses a range that goes round, such as `fri-mon`, so those become lists."""
        fields = self.lower().split()
        if len(fields) in (5, 6):
            for at, dial in ((-4, _HOURS), (-2, _MONTHS), (-1, _WEEKDAYS)):
                fields[at] = ",".join(_unwound(term, dial) for term in fields[at].split(","))
        return " ".join(fields)

    @property
    def reading(self) -> str | None:
        """How six fields are read, since other programs take the sixth for a year or for the seconds."""
        from cronsim import CronSim

        if len(self.split()) != 6:
            return None
        return f'"{self}" has six fields, so the first is seconds. {CronSim(self.for_cronsim, _ANY_TIME).explain()}'


def _unwound(term: str, dial: _CyclicField) -> str:
    """Any other term stays as it is, for cronsim to judge."""
    if not (found := re.fullmatch(r"(\w+)-(\w+)(?:/(0*[1-9]\d*))?", term, re.ASCII)):
        return term
    start, end, step = found.groups(default="1")
    first, last = dial.number(start), dial.number(end)
    if dial is _WEEKDAYS and start == "7" and last is not None:  # Sunday has two numbers.
        return f"0-{last}/{step}"
    if first is None or last is None or first <= last:
        return term
    values = [*range(first, dial.values.stop), *range(dial.values.start, last + 1)]
    return ",".join(map(str, values[:: int(step)]))
