"""The checklist in a program of your own: the daemon's rules, with any model and no daemon."""

import logging
import os
import threading
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from heartbeatd.base.text import DAY
from heartbeatd.client.api import Agent
from heartbeatd.config.agent import Settings
from heartbeatd.config.values import Hours
from heartbeatd.mail.message import new_id
from heartbeatd.plugins.schedule import check_result, checklist
from heartbeatd.plugins.schedule.alerts import Alerts
from heartbeatd.plugins.schedule.schedule import BEAT, Every, next_slot, slots_until

log = logging.getLogger(__name__)
_LOOK_AT_THE_CLOCK = 60  # A thread's wait notices neither a suspend nor a clock that is set.


class Heartbeat:
    """`on_alert` gets the text of each new alert. `outcome` is that of the last check."""

    def __init__(
        self,
        workspace: str | os.PathLike[str],
        llm: Agent | Callable[[str], str],
        interval_minutes: float = 30,
        active_hours: tuple[int, int] | None = (8, 22),
    ) -> None:
        if interval_minutes <= 0:
            raise ValueError(f"interval_minutes must be above zero, not {interval_minutes}")
        self.workspace = Path(workspace).expanduser()
        self.llm = llm
        self.interval_minutes = interval_minutes
        self.active_hours = active_hours
        self.on_alert: Callable[[str], object] | None = None
        self.outcome: str | None = None
        self._hours = Hours.parse("{}-{}".format(*active_hours) if active_hours else "always")
        self._alerts = Alerts()
        self._checking = threading.RLock()
        self._stopped: threading.Event | None = None

    def start(self) -> None:
        """Check in a background thread, first after one interval."""
        if not self._stopped:
            self._stopped = threading.Event()
            threading.Thread(target=self._run, args=(self._stopped,), name="heartbeat", daemon=True).start()

    def stop(self) -> None:
        """No further check begins. One that is under way is not waited for."""
        if self._stopped:
            self._stopped.set()
        self._stopped = None

    def check_now(self) -> str:
        """Check at any hour, and return the reply: "" if the checklist is empty, which costs no request."""
        with self._checking:
            self.outcome = check_result.COULD_NOT_CHECK
            if not (items := checklist.read(self.workspace)):
                self.outcome = "skipped"
                return ""
            reply, denied = self._ask(items)
            found = check_result.judge(reply, denied)
            self.outcome = found.outcome
            if found.outcome == check_result.OK:
                self._alerts.end(BEAT, new_id())
            elif found.said:
                self._alerts.open(BEAT, found.said, "")
                if self._alerts.is_news(BEAT, found, "", new_id(), time.time(), DAY) and self.on_alert:
                    self.on_alert(found.text)
            return reply

    def _ask(self, items: str) -> tuple[str, tuple[str, ...]]:
        tasks = self.llm.memory.tasks() if isinstance(self.llm, Agent) else []
        pending = [task.title for task in tasks if task.status == "pending"]
        now, soul = datetime.now().astimezone(), checklist.soul(self.workspace)
        request = checklist.request(items, now, pending, self._alerts.open_text(BEAT), soul=soul)
        if isinstance(self.llm, Agent):
            reply = self.llm.send(request).wait()
            return reply.content, reply.denied
        return self.llm(request) or "", ()

    def _run(self, stopped: threading.Event) -> None:
        schedule, through = Every(self.interval_minutes * 60, Settings().zone, self._hours), time.time()
        while not stopped.wait(min(next_slot(schedule, through) - time.time(), _LOOK_AT_THE_CLOCK)):
            through = schedule.resume(through, time.time())
            if next_slot(schedule, through) <= time.time():
                try:
                    if self._hours.cover(datetime.now()):
                        self.check_now()
                except Exception:
                    log.exception("Could not check")
                through = slots_until(schedule, through, time.time())[1]
