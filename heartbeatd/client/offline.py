"""Applying commands while the daemon is down."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import Settings
from heartbeatd.mail import control
from heartbeatd.mail.commands import queue_commands
from heartbeatd.mail.inbox import Inbox
from heartbeatd.mail.intake import Intake
from heartbeatd.mail.queue import Queue
from heartbeatd.mail.unusable import Unusable
from heartbeatd.plugins.schedule.commands import schedule_commands
from heartbeatd.plugins.schedule.state import ScheduleState
from heartbeatd.store.locks import locked

log = logging.getLogger(__name__)


def apply_commands(paths: AgentPaths, read_settings: Callable[[], Settings], ours: Path) -> None:
    """Apply all that wait, unless another process holds the agent's lock and so will."""
    with locked(paths.lock) as held:
        try:
            if held:
                _apply(paths, read_settings())
        except (HeartbeatError, OSError):
            ours.unlink(missing_ok=True)  # The user is told that it failed, so it must not take effect later.
            raise


def _apply(paths: AgentPaths, settings: Settings) -> None:
    queue = Queue(paths, settings.io_dir_of(paths), settings.notify)
    handlers = queue_commands(queue, daemon_runs=False) | schedule_commands(ScheduleState(queue), lambda: settings)
    cancel = handlers["cancel"]

    def queue_then_cancel(id: str) -> str:
        """The message may still be in the inbox."""
        inbox = Inbox(queue.inbox, paths.taken)
        intake = Intake(queue, inbox)
        with closing(inbox), _warning_if_unusable():
            while arrival := intake.read():
                intake.accept(arrival, settings)
        return cancel(id=id)

    def nothing_waits(id: str) -> str:
        raise HeartbeatError(f"cannot decide on {id}: {paths.name} is stopped, so no request is waiting")

    def nothing_listens(event: str, context: str) -> str:
        raise HeartbeatError(f"cannot trigger {event}: {paths.name} is stopped, and its daemon runs the hooks")

    handlers.update(cancel=queue_then_cancel, approve=nothing_waits, deny=nothing_waits, trigger=nothing_listens)
    with suppress(Unusable):
        queue.flush()
    control.apply_all(paths, control.waiting(paths), handlers)
    with _warning_if_unusable():
        queue.flush()


@contextmanager
def _warning_if_unusable() -> Iterator[None]:
    """A command takes effect without the inbox and the outbox. What it has to say waits in the ledger."""
    try:
        yield
    except Unusable as error:
        log.warning("The %s cannot be used: %s", error.mailbox, describe(error))
