"""The status of an agent or pool that has no daemon to give it, pieced together from its files."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.client.backlog import count_unread
from heartbeatd.client.pool import add_members
from heartbeatd.config.values import day_in
from heartbeatd.mail import failed
from heartbeatd.mail.history import Usage
from heartbeatd.mail.status import Status
from heartbeatd.plugins.schedule.state import load_tasks, load_timetable

if TYPE_CHECKING:
    from heartbeatd.client.agent import Client


def status_of(client: "Client") -> Status:
    status = Status(agent=client.name, state="stopped", failed=failed.count(client.paths.failed))
    if client.is_pool:
        add_members(status, client.members)
    try:
        ledger = client.ledger()
        load_timetable(client.paths).describe(status)
        status.queued, status.paused = ledger.backlog + len(ledger.entries), ledger.paused
        status.reason = "paused by the operator" if ledger.paused else None
        status.today = ledger.usage.get(day_in("", time.time()), Usage())  # In case the settings cannot be read.
        status.model, status.day = client.settings.claude.model, client.settings.day(time.time())
        status.timezone = str(client.settings.timezone or "")
        status.today = ledger.usage.get(status.day, Usage())
        status.io_dir = str(client.settings.io_dir_of(client.paths))
        status.queued += count_unread(Path(status.io_dir, "inbox.jsonl"), ledger.inbox)
        status.questions = load_tasks(client.paths).questions()
    except HeartbeatError as error:
        status.reason = str(error)
    except OSError as error:
        status.reason = describe(error)
    return status
