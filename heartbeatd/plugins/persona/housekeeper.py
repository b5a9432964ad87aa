"""When the daemon tidies the memory, and whom it tells. What tidying does is in `memory.housekeeping`."""

import logging
from datetime import date
from functools import partial

import msgspec

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.mail.control import Handler
from heartbeatd.mail.message import new_id
from heartbeatd.plugins.handover.cards import Cards
from heartbeatd.plugins.memory.faults import carrying_on_without
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.memory.housekeeping import Report, tidy
from heartbeatd.plugins.memory.worker import Worker
from heartbeatd.plugins.persona.state import PersonaState, tell_once_a_day
from heartbeatd.store.watch import Bell
from heartbeatd.supervisor.events import Announced
from heartbeatd.supervisor.services import Services
from heartbeatd.supervisor.state_file import BestEffortFile, put

log = logging.getLogger(__name__)

_TICKETS_KEPT = 20


class Housekeeper:
    """Tidies between runs: in each cycle, on request, and whenever `due` is rung."""

    def __init__(self, services: Services, file: BestEffortFile[PersonaState], worker: Worker, cards: Cards) -> None:
        self.due = Bell()
        self._services = services
        self._file = file
        self._worker = worker
        self._cards = cards
        self._is_tidying = False
        self._reports: dict[str, Report] = {}  # For those who asked, by ticket.

    def commands(self) -> dict[str, Handler]:
        return {"tidy": self._ask_to_tidy, "report on tidying": self._report_on_tidying}

    async def maintain(self) -> None:
        if not Folder(self._services.workspace).is_on(self._services.settings.persona):
            return
        if self._services.workspace_lock.locked():
            self.due.ring()
        else:
            await self._tidy()

    async def run(self) -> None:
        while True:
            await self.due.wait()
            await self._tidy()

    def _ask_to_tidy(self) -> str:
        self.due.ring()
        if self._services.workspace_lock.locked() and not self._is_tidying:
            return msgspec.json.encode(Report(deferred=True)).decode()
        ticket = new_id()
        put(self._reports, ticket, Report(deferred=True, ticket=ticket), _TICKETS_KEPT)
        return self._report_on_tidying(ticket)

    def _report_on_tidying(self, ticket: str) -> str:
        if ticket not in self._reports:
            raise HeartbeatError(f"cannot tidy {self._services.paths.name}: it was restarted meanwhile. Try again")
        report = self._reports[ticket]
        if not report.ticket:  # The real one, which is asked for only once.
            del self._reports[ticket]
        return msgspec.json.encode(report).decode()

    async def _tidy(self) -> None:
        async with self._services.workspace_lock:
            tickets = [ticket for ticket, report in self._reports.items() if report.ticket]
            self._is_tidying = True
            report = Report(problems=["cannot tidy: it failed unexpectedly. The agent's log says why"])
            with carrying_on_without("housekeeping"):
                report = await self._move_old_entries()
            self._is_tidying = False
            self._reports |= dict.fromkeys(tickets, report)

    async def _move_old_entries(self) -> Report:
        services = self._services
        folder, today = Folder.of(services.paths, services.settings), date.fromisoformat(services.today)
        report = await self._worker.do(partial(tidy, folder, services.settings.persona, today))
        if report.moved:
            log.info("%s", report.notice)
            services.notify(f"{report.notice}\n\n{await self._cards.complete()}")
        tell_once_a_day(services, self._file, {problem: f"Housekeeping {problem}." for problem in report.problems})
        counts = {"pruned": len(report.pruned), "archived": len(report.archived)}
        services.events.publish(Announced("memory:synced", counts))
        return report
