"""Which alerts are open, and what a person has been told already. No I/O.

A `key` names the beat or one job. `by` is the id of a run, so that concluding it again after a crash says the same
again. A route of "" is the outbox alone.
"""

import msgspec

from heartbeatd.base.digests import blake2b
from heartbeatd.base.text import clip
from heartbeatd.plugins.schedule.check_result import CheckResult
from heartbeatd.plugins.schedule.schedule import BEAT
from heartbeatd.store.records import Versioned
from heartbeatd.supervisor.state_file import put

_REMEMBERED = 200
_LONGEST = 2000


class SentAlert(msgspec.Struct, frozen=True):
    """A text that went out. The defaults are for files that lack the field."""

    at: float
    by: str
    key: str = BEAT
    route: str | None = None
    is_failure: bool = False  # It only said that the check could not be made.


class Alert(msgspec.Struct):
    """The last thing that the beat or a job found wrong."""

    text: str
    routes: list[str]  # All that were told since the last all-clear.
    ended_by: str = ""


class Alerts(Versioned):
    """What holds back a repeat, and what an all-clear ends."""

    sent: dict[str, SentAlert] = {}
    alerts: dict[str, Alert] = {}

    def open_text(self, key: str) -> str:
        alert = self.alerts.get(key)
        return alert.text if alert and not alert.ended_by else ""

    def is_news(self, key: str, found: CheckResult, route: str, by: str, now: float, repeat_after: float) -> bool:
        """Says whether to send it, and notes that it was."""
        gist = f"{key} {found.why.partition(':')[0]} {found.said}"  # A cause's details vary.
        digest = blake2b(" ".join(gist.casefold().split()).rstrip(".!").encode(), digest_size=8).hexdigest()
        before = self.sent.get(digest)
        if before and abs(now - before.at) < repeat_after and before.route in (route, None):
            return before.by == by
        put(self.sent, digest, SentAlert(now, by, key, route, is_failure=not found.said), _REMEMBERED)
        return True

    def open(self, key: str, text: str, route: str) -> None:
        told = self.alerts[key].routes if self.open_text(key) else []
        self.alerts[key] = Alert(clip(text, _LONGEST), list(dict.fromkeys([*told, route])))

    def end(self, key: str, by: str) -> Alert | None:
        """An all-clear. Returns the alert that it ends, if one is open."""
        self.forget(key)
        alert = self.alerts.get(key)
        if not alert or alert.ended_by not in ("", by):
            return None
        alert.ended_by = by
        return alert

    def forget(self, key: str) -> None:
        """Whatever is found next is news."""
        self.sent = {digest: each for digest, each in self.sent.items() if each.key != key}

    def forget_failures(self, key: str) -> None:
        self.sent = {digest: each for digest, each in self.sent.items() if not (each.key == key and each.is_failure)}
