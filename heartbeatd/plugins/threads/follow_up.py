"""Starts a thread from a message that had none, as `send --continue` asks by the thread's name."""

from msgspec.structs import replace

from heartbeatd.mail import threads
from heartbeatd.mail.history import Record
from heartbeatd.mail.ledger import PEOPLE
from heartbeatd.mail.message import THREAD_AFTER, Message
from heartbeatd.mail.pooled import original_id
from heartbeatd.supervisor.services import Services


def take_up(services: Services, message: Message) -> None:
    """Note the earlier message as the thread's first exchange, if it has none yet."""
    if not message.thread.startswith(THREAD_AFTER) or not message.is_the_owners:
        return
    if threads.load_thread(services.paths.threads, message.thread).exchanges:
        return
    earlier = _closed(services, message.thread.removeprefix(THREAD_AFTER))
    if not earlier or earlier.source != PEOPLE or earlier.message.thread or not earlier.message.is_the_owners:
        return
    runs = earlier.runs
    if services.settings.threads.context == "resume":
        runs = tuple(replace(run, knows={}) if run.usage.tokens else run for run in runs)
    first = replace(earlier, message=replace(earlier.message, thread=message.thread), runs=runs)
    threads.note_exchange(services.paths.threads, first)


def _closed(services: Services, id: str) -> Record | None:
    unrecorded = (record for record in services.queue.ledger.unrecorded if original_id(record.id) == id)
    recorded = (record for record in services.queue.history.find(id) if original_id(record.id) == id)
    return next(unrecorded, None) or next(recorded, None)
