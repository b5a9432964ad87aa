"""The ways in which a service fails. The kind decides whether the gateway tries again."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from email.utils import parsedate_to_datetime

from msgspec.structs import replace

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import DAY
from heartbeatd.gateway.outbound.deliveries import Delivery
from heartbeatd.gateway.secrets import explain
from heartbeatd.mail.message import new_id

_LONGEST_WAIT = DAY
_UNBELIEVABLE_WAIT = 30 * DAY


class Refused(HeartbeatError):
    """Trying again cannot help until a person has changed something."""

    def __init__(self, text: str, status: int = 0) -> None:
        super().__init__(text)
        self.status = status


class TryAgain(HeartbeatError):
    """The failure may pass by itself."""

    def __init__(self, text: str, after: object = 0) -> None:
        super().__init__(text)
        self.after = seconds_in(after)  # What the service asked for.


class PartRefused(Refused):
    """The rest of the delivery can go on. `part` is a delivery of what was refused, to be set aside."""

    rest_arrived = False  # Whether the same chunk carried more, which was taken.

    def __init__(self, cause: HeartbeatError, whole: Delivery, content: str = "", files: tuple[str, ...] = ()) -> None:
        super().__init__(explain(cause))
        self.part = replace(whole, id=new_id(), content=content, files=files, sent=0, error=explain(cause))


class DeadAddress(Refused):
    """A mail address gets nothing, and its owner cannot be told so."""


class Limited(HeartbeatError):
    """For `doctor`: the service works, but not in full."""


class Halted(Refused):
    """Connecting again would do harm."""


def seconds_in(given: object) -> float:
    """A wait that a service asks for, as a number or a date. Nonsense is 0, which leaves it to our own back-off."""
    try:
        seconds = float(str(given))
    except ValueError:
        try:
            seconds = parsedate_to_datetime(str(given)).timestamp() - time.time()
        except (ValueError, OverflowError):
            return 0
    return min(seconds, _LONGEST_WAIT) if 0 < seconds < _UNBELIEVABLE_WAIT else 0


@contextmanager
def as_failures() -> Iterator[None]:
    """Whatever goes wrong on the network is worth another try."""
    try:
        yield
    except TimeoutError:
        raise TryAgain("no answer came in time") from None
    except Exception as error:
        aiohttp = sys.modules.get("aiohttp")  # A gateway that has only pools runs without it.
        if isinstance(error, OSError) or (aiohttp and isinstance(error, aiohttp.ClientError)):
            raise TryAgain(explain(error)) from None
        raise
