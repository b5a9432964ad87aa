"""The settings of the heartbeat cycle and of jobs."""

import re
from datetime import datetime
from typing import Annotated, Self

from heartbeatd.base.routes import Route
from heartbeatd.base.text import DAY
from heartbeatd.config.cron import Cron
from heartbeatd.config.files import Section, about
from heartbeatd.config.values import DurationOrOff, Hours, Period, Secret

_GATE = "A shell command that is run first. Exit 0 runs the model with its output, 1 skips, any other is a failure."


class Moment(str):
    """A date and time. Without an offset it is in the agent's zone."""

    @classmethod
    def parse(cls, value: object) -> Self:
        try:
            return cls(datetime.fromisoformat(str(value).strip()).isoformat())
        except ValueError:
            raise ValueError(f"{str(value)!r} is not a date and time. Write it like 2027-01-04T09:00:00") from None


class PingUrl(Secret):
    """A URL to ping, or a secret that holds one."""

    @classmethod
    def parse(cls, value: object) -> Self:
        secret = super().parse(value.strip() if isinstance(value, str) else value)
        if not secret.source[1] and not re.fullmatch(r"https?://\S+", secret):
            raise ValueError("expected a URL that starts with https:// or http://, or a secret that holds one")
        return secret


class Cycle(Section, frozen=True):
    """The `[heartbeat]` settings."""

    every: Annotated[DurationOrOff, about("How often the cycle runs. `off` disables it.")] = DurationOrOff(1800)
    active_hours: Annotated[Hours, about("When the checklist and tasks may run, or `always`.")] = Hours.parse(
        "08:00-22:00"
    )
    ping_url: Annotated[PingUrl | None, about("A Healthchecks or Uptime Kuma URL to ping after each cycle.")] = None
    model: Annotated[str, about("The model for the checklist. Default: the agent's.")] = ""
    gate: Annotated[str, about(_GATE)] = ""
    repeat_after: Annotated[Period, about("The same alert is not repeated within this time, unless it had ended.")] = (
        Period(DAY)
    )


class Job(Section, frozen=True):
    """One of the `[[jobs]]`."""

    name: Annotated[str, about("What commands and alerts call it.", min_length=1, max_length=64)]
    prompt: Annotated[str, about("What the agent is to do.", min_length=1, max_length=16_000)]
    cron: Annotated[
        Cron | None,
        about("When to run, in the agent's zone: five cron fields, six with seconds first, or like `@daily`."),
    ] = None
    every: Annotated[Period | None, about("Or: how often, counted from when the job first appears.")] = None
    at: Annotated[Moment | None, about("Or: the one time to run.")] = None
    notify: Annotated[Route | None, about("Where its reply goes. Default: the agent's `notify`.")] = None
    model: Annotated[str, about("Its model. Default: the agent's.")] = ""
    gate: Annotated[str, about(_GATE)] = ""
    repeat_after: Annotated[
        Period | None,
        about("Treat its replies as the checklist's: no repeat within this time, and a notice when one is resolved."),
    ] = None

    def __post_init__(self) -> None:
        if [self.cron, self.every, self.at].count(None) != 2:
            raise ValueError("give exactly one of cron, every and at")

    @property
    def when(self) -> str:
        if self.cron:
            return f"cron {self.cron}"
        return f"every {self.every!s}" if self.every else f"at {self.at}"
