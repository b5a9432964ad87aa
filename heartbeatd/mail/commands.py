"""What `pause`, `resume`, `cancel`, `retry` and `withdraw` do to the queue. Each is safe to repeat after a crash."""

import time
from functools import partial

from msgspec.structs import replace

from heartbeatd.base.errors import HeartbeatError, the_one
from heartbeatd.mail import failed
from heartbeatd.mail.control import Handler
from heartbeatd.mail.history import FAILURES, History, Record
from heartbeatd.mail.ledger import PEOPLE, Entry
from heartbeatd.mail.queue import Queue

WITHDRAWN = "Withdrawn."
_WITHDRAWN_KEPT = 300


def queue_commands(queue: Queue, daemon_runs: bool) -> dict[str, Handler]:
    return {
        "pause": partial(_set_paused, queue, True),
        "resume": partial(_set_paused, queue, False),
        "cancel": partial(_cancel, queue, daemon_runs),
        "retry": partial(_retry, queue),
        "withdraw": partial(_withdraw, queue, daemon_runs),
    }


def closed_records(history: History, prefix: str) -> dict[str, Record]:
    """The newest record of each id that starts so; only as many as it takes to choose."""
    if exact := next(history.find(prefix, whole=True), None):
        return {prefix: exact}
    found: dict[str, Record] = {}
    for record in history.find(prefix):
        found.setdefault(record.id, record)
        if len(found) == 5:
            break
    return found


def _closed(queue: Queue, prefix: str) -> dict[str, Record]:
    """While the outbox is broken, the newest records are still in the ledger."""
    newest = {record.id: record for record in queue.ledger.unrecorded if record.id.startswith(prefix)}
    return closed_records(queue.history, prefix) | newest


def _set_paused(queue: Queue, paused: bool) -> str:
    name, was = queue.paths.name, queue.ledger.paused
    with queue.change() as ledger:
        ledger.paused = paused
    if not paused:
        return f"Resumed {name}." if was else f"{name} was not paused."
    return f"Paused {name}. A run under way finishes; messages wait until `heartbeatctl resume {name}`."


def _cancel(queue: Queue, daemon_runs: bool, id: str) -> str:
    waiting = {entry.id: entry for entry in queue.ledger.entries}
    for each in () if id in waiting else queue.spool.waiting(queue.ledger):
        if each.id.startswith(id):
            waiting[each.id] = Entry(each.message.summary(), each.place)
    closed = {} if id in waiting else _closed(queue, id)
    if id in closed or not (found := the_one(id, waiting)):
        if failed.dismiss(queue.paths.failed, found := the_one(id, closed) or id):  # Its record may be gone.
            return f"Dismissed {found}, which had failed. It can still be retried."
        why = f"it has already ended ({next(iter(closed.values())).outcome})" if closed else "no message has that id"
        raise HeartbeatError(f"cannot cancel {id}: {why}. See `heartbeatctl history {queue.paths.name}`")
    with queue.change() as ledger:
        entry = ledger.find(found)
        if daemon_runs and (running := entry if entry and entry.posting else ledger.run_for(found)):
            running.cancelling = True
            return f"Cancelled {found}; its run is being ended."
        if not entry and (in_backlog := waiting[found].place):
            ledger.skip(in_backlog)
        queue.fail(ledger, entry or waiting[found], "cancelled", "Cancelled.")
    return f"Cancelled {found}."


def _withdraw(queue: Queue, daemon_runs: bool, id: str, or_cancel: str = "") -> str:
    """A pool takes back a message that has not been begun. It leaves no line, and cannot run if it arrives later."""
    if id in queue.ledger.withdrawn:
        return WITHDRAWN
    opened = queue.ledger.find(id)
    entry = opened or next((each for each in queue.spool.waiting(queue.ledger) if each.id == id), None)
    if not entry and queue.has_seen(id, time.time()):
        raise HeartbeatError(f"cannot withdraw {id}: it has already ended")
    if entry and _is_begun(queue, entry):
        if or_cancel:
            return _cancel(queue, daemon_runs, id)
        raise HeartbeatError(f"cannot withdraw {id}: it has been begun")
    with queue.change() as ledger:
        if entry and entry.place and not opened:
            ledger.skip(entry.place)
        ledger.entries = [each for each in ledger.entries if each.id != id]
        ledger.withdrawn = [*ledger.withdrawn, id][-_WITHDRAWN_KEPT:]
    queue.forget(id)
    return WITHDRAWN


def _is_begun(queue: Queue, entry: Entry) -> bool:
    """A run that an outage ended before the model had answered does not count."""
    has_worked = entry.attempts or entry.refunds or any(run.usage.tokens or run.tools for run in entry.runs)
    return bool(has_worked or queue.ledger.run_for(entry.id))


def _retry(queue: Queue, id: str, new_id: str) -> str:
    now = time.time()
    closed = _closed(queue, id)
    if not (found := the_one(id, closed)):
        why = "it has not ended yet" if queue.has_seen(id, now) else "no message in its history has that id"
        raise HeartbeatError(f"cannot retry {id}: {why}. See `heartbeatctl history {queue.paths.name}`")
    record = closed[found]
    new_id = record.message.id_with_same_trust(new_id)
    if not queue.has_seen(new_id, now):
        if record.source != PEOPLE or record.outcome not in FAILURES:
            ending = f"This {record.source} ended as {record.outcome}"
            raise HeartbeatError(f"cannot retry {found}: only a failed message can be. {ending}")
        if not (message := failed.load(queue.paths.failed, found)):
            raise HeartbeatError(f"cannot retry {found}: it was retried already, or refused on arrival. Send it again")
        again = replace(message, id=new_id, retry_of=found, received=now)
        with queue.change() as ledger:
            queue.accept(ledger, [again])
        queue.remember([again])
    failed.forget(queue.paths.failed, found)
    return new_id
