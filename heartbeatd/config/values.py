"""Kinds of value that settings files spell as text. Each says what it expected when it is misspelt."""

import os
import re
from datetime import datetime, time
from pathlib import Path
from typing import Self

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.paths import expand
from heartbeatd.base.text import DAY, decode, span
from heartbeatd.store.files import read_regular

_SECONDS = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), DAY),
    **dict.fromkeys(("w", "week", "weeks"), 604800),
}
_AMOUNT = r"(\d+(?:\.\d+)?)\s*([a-z]+)\s*"
_LONGEST = 100 * 365 * DAY


class Duration(float):
    """Seconds."""

    @classmethod
    def parse(cls, value: object) -> Self:
        text = str(value).strip().lower()
        amounts = re.findall(_AMOUNT, text) if re.fullmatch(f"(?:{_AMOUNT})+", text) else []
        if not amounts or any(unit not in _SECONDS for _, unit in amounts):
            raise ValueError(f'{value!r} is not a duration. Write it with a unit, like "90s", "30m", "1h30m" or "2d"')
        return cls(min(_LONGEST, sum(float(amount) * _SECONDS[unit] for amount, unit in amounts)))

    def __str__(self) -> str:
        return span(self)


class Period(Duration):
    """A duration above zero."""

    @classmethod
    def parse(cls, value: object) -> Self:
        if not (period := super().parse(value)):
            raise ValueError(f"{value!r} is no time at all. Give a duration above zero")
        return period


class DurationOrOff(Duration):
    """A duration, or zero for "off"."""

    @classmethod
    def parse(cls, value: object) -> Self:
        return cls(0) if value is False or str(value).lower() == "off" else super().parse(value)

    def __str__(self) -> str:
        return span(self) if self else "off"


class Size(int):
    """Bytes. KB and KiB both mean 1,024."""

    @classmethod
    def parse(cls, value: object) -> Self:
        found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmg])i?)?b?", str(value).strip().lower())
        if not found or not (size := cls(float(found[1]) * 1024 ** " kmg".index(found[2] or " "))):
            raise ValueError(f'{value!r} is not a size. Write it like "500KB", "8MB" or "1GB"')
        return size

    def __str__(self) -> str:
        power = min(3, max(0, (self.bit_length() - 1) // 10))
        return f"{self / 1024**power:.4g}{('B', 'KB', 'MB', 'GB')[power]}"


class Zone(str):
    """The IANA name of a time zone."""

    @classmethod
    def parse(cls, value: object) -> Self:
        from zoneinfo import ZoneInfo

        try:
            ZoneInfo(str(value))
        except (KeyError, ValueError, OSError):
            raise ValueError(f'{value!r} is not a time zone. Use an IANA name, like "Europe/Berlin"') from None
        return cls(value)


class Hours(str):
    """A daily window, which may cross midnight, or "always"."""

    start = end = 0

    @classmethod
    def parse(cls, value: object) -> Self:
        hours = cls(str(value).strip().lower())
        if hours == "always":
            return hours
        clock = r"([01]?\d|2[0-3]|24(?!:(?!00)))(?::([0-5]\d))?"
        if not (found := re.fullmatch(rf"{clock}\s*(?:-|–|—|to)\s*{clock}", hours)):
            raise ValueError(f'{value!r} is not a range of hours. Write it like "08:00-22:00", or "always"')
        start, end = (int(found[at]) * 60 + int(found[at + 1] or 0) for at in (1, 3))
        if start == end:
            raise ValueError(f'{value!r} starts when it ends. For the whole day write "always"')
        hours.start, hours.end = start % 1440, end % 1440
        return hours

    @property
    def opening(self) -> time:
        return time(*divmod(self.start, 60))

    def cover(self, local: datetime) -> bool:
        return (local.hour * 60 + local.minute - self.start) % 1440 < ((self.end - self.start) % 1440 or 1440)


class Secret(str):
    """A value as itself, or `env:NAME`, `file:PATH` or `credential:NAME`. `{ value = "…" }` is always itself."""

    _is_literal = False

    @classmethod
    def parse(cls, value: object) -> Self:
        is_literal = False
        if isinstance(value, dict) and value.keys() == {"value"}:
            value, is_literal = value["value"], True
        if not isinstance(value, str | int | float) or "\0" in str(value):
            raise ValueError('expected text, or { value = "text" }')
        secret = cls(str(value).lower() if isinstance(value, bool) else value)
        secret._is_literal = is_literal
        return secret

    @property
    def source(self) -> tuple[str, str]:
        """`env`, `file` or `credential`, and the name there. Both are "" for a value that is itself."""
        kind, colon, name = self.partition(":")
        is_reference = colon and kind in ("env", "file", "credential") and not self._is_literal
        return (kind, name) if is_reference else ("", "")

    def reveal(self, env_file: Path | None = None) -> str:
        """Read it afresh, so that a replaced file counts at once. `env_file` is where a variable should be set."""
        kind, name = self.source
        if kind == "env":
            if name not in os.environ:
                why = f", and {_why_unset(name, env_file)}" if env_file else ""
                raise HeartbeatError(f"cannot read the secret {self}: that variable is not set{why}")
            return os.environ[name]
        if kind == "credential":
            if not (folder := os.environ.get("CREDENTIALS_DIRECTORY")):
                raise HeartbeatError(f"cannot read the secret {self}: the unit has no LoadCredential={name}:PATH")
            return self._read(Path(folder, name))
        if kind == "file":
            return self._read(expand(name), f'. If you mean this text itself, write {{ value = "{self}" }}')
        return str(self)

    def files(self, settings: Path) -> list[Path]:
        """The file that holds the value, if one does."""
        kind, name = self.source
        return [] if kind in ("env", "credential") else [expand(name) if kind == "file" else settings]

    def _read(self, path: Path, hint: str = "") -> str:
        try:
            value = decode(read_regular(path)).strip()
        except OSError as error:
            raise HeartbeatError(f"cannot read the secret {self}: {describe(error)}{hint}") from None
        if not value or "\0" in value:
            raise HeartbeatError(f"cannot read the secret {self}: {path} holds no text{hint}")
        return value

    def __repr__(self) -> str:
        return "Secret(…)"


def _why_unset(name: str, env_file: Path) -> str:
    from heartbeatd.config.env_file import EnvFile  # Its patterns take time to compile, and few starts need them.

    return EnvFile.read(env_file).why_unset(name)


def day_in(zone: str, moment: float) -> str:
    """The date in that zone, or with none in the host's."""
    if not zone:
        return datetime.fromtimestamp(moment).date().isoformat()
    from zoneinfo import ZoneInfo

    return datetime.fromtimestamp(moment, ZoneInfo(zone)).date().isoformat()
