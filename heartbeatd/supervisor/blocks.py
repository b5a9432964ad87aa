"""Being blocked: the operator is told once, nothing is spent, and it ends by itself when the cause is gone."""

import logging
import time
from collections.abc import Callable

from heartbeatd.claude.ending import Cause
from heartbeatd.claude.errors import CannotLaunch
from heartbeatd.mail.ledger import Block, Entry, Ledger
from heartbeatd.store.files import stamp
from heartbeatd.store.watch import Bell
from heartbeatd.supervisor import policy
from heartbeatd.supervisor.events import Blocked
from heartbeatd.supervisor.remedies import block_notice, describe_block
from heartbeatd.supervisor.services import Services
from heartbeatd.supervisor.sessions import Sessions

log = logging.getLogger(__name__)


class Blocks:
    """Begins the blocks that are stored in the ledger, and tests each until it has ended."""

    def __init__(self, services: Services, sessions: Sessions, bell: Bell, is_attached: Callable[[], bool]) -> None:
        self._services = services
        self._sessions = sessions
        self._bell = bell
        self._check_at = 0.0  # So a block from before a restart is tested at once.
        self._surroundings: object = None
        self._is_attached = is_attached

    def describe(self, cause: str, detail: str, until: float = 0) -> Block:
        return describe_block(self._services.paths, cause, detail, until)

    def check_now(self) -> None:
        self._check_at = 0
        self._bell.ring()

    def record(self, ledger: Ledger, block: Block) -> bool:
        """Put a block in a ledger that is about to be committed. Pass the result on to `began`."""
        if is_news := ledger.block(block, time.time()):
            self._services.queue.notice(ledger, block_notice(self._services.paths.name, block))
        return is_news

    def defer(self, ledger: Ledger, entry: Entry, block: Block) -> None:
        """Have one entry wait for its own model, and say so once."""
        now = time.time()
        delay = policy.next_check(block, self._services.settings.limits, len(entry.runs), now)
        ledger.back_off(entry.id, now, delay, holds_place=False)
        if not entry.caused_block:
            entry.caused_block = True
            text = f"The {entry.source} {entry.id} waits for the model {entry.message.model}. {block.reason}."
            ledger.unsent += self._services.queue.notices_about(entry, text)

    def began(self, block: Block, is_news: bool) -> None:
        if is_news:
            self._services.events.publish(Blocked(block))
        times, now = (self._services.queue.ledger.blocked or block).times, time.time()
        self._check_at = now + policy.next_check(block, self._services.settings.limits, times, now)
        self._surroundings = self._look_around(block)
        if block.cause != "dialog":
            self._sessions.discard_spare()

    async def begin(self, block: Block) -> None:
        def commit() -> bool:
            with self._services.queue.change() as ledger:
                return self.record(ledger, block)

        self.began(block, await self._services.retry_until_written(commit))

    async def wait_out(self, block: Block) -> None:
        """One step of waiting. Raises CannotLaunch when a launch shows that the agent is still blocked."""
        limits, spare = self._services.settings.limits, self._sessions.spare
        left = self._check_at - time.time()
        if block.cause == "budget":
            if policy.over_budget(self._services.spent_today, limits):
                return await self._bell.wait(60)
        elif block.cause == "dialog" and spare and spare.is_parked:
            log.info("The dialog was answered")
        elif block.cause == "dialog" and spare and not spare.ended and self._is_attached():
            return await self._bell.wait(1)
        elif 0 < left <= policy.longest_wait(limits) and self._look_around(block) == self._surroundings:
            return await self._bell.wait(min(left, policy.pace(limits), 60))
        elif still := await self._test(block):
            return await self.begin(still)
        return await self._services.retry_until_written(self._clear)

    async def _test(self, block: Block) -> Block | None:
        self._sessions.discard_spare()
        if block.cause == "disk":
            self._sessions.check_room()
        if block.cause not in policy.PROBED:
            await self._sessions.parked(self._sessions.launch_for(None))
            return None
        probe = await self._sessions.probe()
        if outage := policy.outage_shown_by(probe):
            return self.describe(outage.cause, outage.text, outage.resets_at)
        return block if probe.cause in (Cause.INTERRUPTED, Cause.UNUSED, Cause.CRASH) else None

    def _clear(self) -> None:
        with self._services.queue.change() as ledger:
            ledger.unblock(time.time())
        log.info("No longer blocked")

    def _look_around(self, block: Block) -> object:
        """What an operator changes to mend a block. Looking costs no request, so a fix is noticed early."""
        try:
            launch = self._sessions.launch_for(None)
        except (CannotLaunch, OSError) as error:
            return str(error)
        login = stamp(launch.home.folder / ".credentials.json")
        return launch, login, stamp(launch.home.state_file) if block.cause == "dialog" else None
