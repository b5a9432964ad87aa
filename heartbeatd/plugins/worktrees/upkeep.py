"""The work between messages: it keeps a spare worktree ready, and clears away those that are done with."""

import logging
from collections.abc import Callable
from functools import partial

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.mail.clock import CautiousClock
from heartbeatd.plugins.worktrees.threaded import ThreadedWorkshop, cause_of
from heartbeatd.store.watch import Bell
from heartbeatd.supervisor.events import PlanChanged
from heartbeatd.supervisor.services import Services

log = logging.getLogger(__name__)

_SWEEP_EVERY = 6 * 3600


class Upkeep:
    def __init__(self, services: Services, threaded: ThreadedWorkshop, tell: Callable[[str], None]) -> None:
        self.due = Bell()
        self.identity: dict[str, str] = {}  # For a run's own commits and merges, where the owner has none.
        self._services = services
        self._threaded = threaded
        self._tell = tell

    async def run(self, on_spare: Callable[[], None], on_failure: Callable[[Exception], None]) -> None:
        clock, paths = None, self._services.paths
        while True:
            pause = None
            if self._services.settings.worktree.enabled:
                clock = clock or CautiousClock(paths.state / "worktrees", paths.ledger)
                try:
                    self.identity = await self._threaded.do(lambda workshop: workshop.git.stand_in(paths.name))
                    await self._threaded.do(lambda workshop: workshop.make_spare())
                    on_spare()
                except (HeartbeatError, OSError) as error:
                    on_failure(error)
                pause = await self._sweep(clock.now())
            await self.due.wait(pause)

    async def _sweep(self, now: float) -> float:
        """Returns the seconds until the next."""
        from heartbeatd.plugins.worktrees.clean_up import sweep, until_next_due

        try:
            for problem in await self._threaded.do(lambda workshop: list(sweep(workshop, now))):
                self._tell(problem)
            self._services.events.publish(PlanChanged())  # The parked session's folder may have gone.
            return min(await self._threaded.do(partial(until_next_due, now=now)), _SWEEP_EVERY)
        except (HeartbeatError, OSError) as error:
            log.warning("Cannot clean up worktrees: %s", cause_of(error))
            return _SWEEP_EVERY
