"""One cycle: memory, report, dispatch, ping and notification. A phase that fails is recorded, and the rest go on."""

import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import one_line
from heartbeatd.plugins.schedule import daily_report
from heartbeatd.plugins.schedule.check_result import ALERT, COULD_NOT_CHECK, OK
from heartbeatd.plugins.schedule.checklist import add_checklist
from heartbeatd.plugins.schedule.dispatch import Dispatcher, entry_for
from heartbeatd.plugins.schedule.ping import Pinger
from heartbeatd.plugins.schedule.schedule import BEAT
from heartbeatd.plugins.schedule.scheduler import Occasion, OccasionResult
from heartbeatd.plugins.schedule.sources import SUPPRESSED
from heartbeatd.plugins.schedule.state import ScheduleState
from heartbeatd.store import durable
from heartbeatd.supervisor.services import Services

log = logging.getLogger(__name__)
_CHECKED = (OK, ALERT, SUPPRESSED, "skipped")


class Cycle:
    """One occasion of the beat, gone with it."""

    def __init__(self, services: Services, state: ScheduleState, dispatcher: Dispatcher, pinger: Pinger) -> None:
        self._services = services
        self._state = state
        self._dispatcher = dispatcher
        self._pinger = pinger
        self._phases: dict[str, str] = {}
        self._checked: OccasionResult | None = None
        self._last_ping = time.time()
        self._last_seen = False, self._asked  # Whether the agent was blocked, and the last request for a beat.

    async def run(self, occasion: Occasion, maintain_memory: Callable[[], Awaitable[None]]) -> OccasionResult:
        began = time.time()
        with self._phase("memory"):
            await maintain_memory()
        with self._phase("report"):
            self._write_report()
        with self._phase("dispatch"):
            await self._dispatch(occasion)
        result = self._checked or OccasionResult(COULD_NOT_CHECK, self._phases["dispatch"], began, time.time())
        with self._phase("ping"):
            self._phases["ping"] = self._ping(result)
        with self._phase("notification"):
            self._services.queue.flush()  # An alert is committed together with its run, so that no crash loses it.
        with suppress(OSError), self._state.timetable.change() as timetable:
            timetable.phases = dict(self._phases)
        log.log(logging.DEBUG if result.outcome == "skipped" else logging.INFO, "The cycle ended: %s", result.outcome)
        return result

    @contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        self._phases[name] = "ok"
        try:
            yield
        except Exception as error:
            self._phases[name] = f"failed: {one_line(str(error) or repr(error))}"
            is_ordinary = isinstance(error, OSError | HeartbeatError)
            log.error("The cycle's %s phase failed: %s", name, error, exc_info=not is_ordinary)

    def _write_report(self) -> None:
        services, state = self._services, self._state
        known = daily_report.Facts(services.queue.ledger, state.timetable.value, state.tasks.value)
        durable.replace(services.paths.report, daily_report.render(services.paths, services.settings, known).encode())

    async def _dispatch(self, occasion: Occasion) -> None:
        settings = self._services.settings
        with suppress(OSError):
            add_checklist(self._services.paths, settings)
        entry = entry_for(occasion, BEAT, "the checklist", model=settings.heartbeat.model)
        self._checked = await self._dispatcher.run(entry, settings.heartbeat.gate, self._ping_meanwhile)
        if task := self._state.tasks.value.next():
            entry = entry_for(occasion, "task", task.title, task.id)
            entry.chat, entry.is_second_hand = task.route, task.is_second_hand
            ran = await self._dispatcher.run(entry, meanwhile=self._ping_meanwhile)
            self._checked = self._checked._replace(text=f"{self._checked.text}\nTask {task.id}: {ran.outcome}")

    @property
    def _asked(self) -> float:
        return self._state.timetable.value.progress[BEAT].asked

    def _ping_meanwhile(self) -> float:
        """A block is reported at once and on every beat. A long task does not make the agent look dead."""
        now, period = time.time(), self._services.settings.heartbeat.every or float("inf")
        seen = bool(self._services.blocked), self._asked
        is_news = self._services.blocked and seen != self._last_seen
        if is_news or not self._last_ping <= now < self._last_ping + period:
            self._ping(self._checked)
            self._last_ping = now
        self._last_seen = seen
        return self._last_ping + period

    def _ping(self, checked: OccasionResult | None) -> str:
        """The service learns a cause at most, never what was said."""
        if not self._services.settings.heartbeat.ping_url:
            return "off"
        if block := self._services.blocked:
            trouble = f"blocked: {block.cause}"
        elif not checked or self._services.queue.ledger.paused:
            return "withheld"
        else:
            trouble = "" if checked.outcome in _CHECKED else "could not check"
        self._pinger.send(trouble)
        return f"failure ({trouble})" if trouble else "success"
