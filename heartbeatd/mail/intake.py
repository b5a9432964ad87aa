"""Accepting the inbox's lines: repeats are dropped, what cannot run is refused, and the rest is queued."""

import logging
import time
from collections.abc import Callable

from heartbeatd.config.agent import Settings
from heartbeatd.mail import outbox
from heartbeatd.mail.inbox import Batch, Inbox
from heartbeatd.mail.ledger import Entry, Ledger
from heartbeatd.mail.message import TOO_LARGE, Message, objection, parse, parse_remains
from heartbeatd.mail.queue import Queue

log = logging.getLogger(__name__)


class Intake:
    def __init__(
        self, queue: Queue, inbox: Inbox, answer_at_once: Callable[[Message], str | None] = lambda message: None
    ) -> None:
        self._queue = queue
        self._inbox = inbox
        self._answer_at_once = answer_at_once

    def take(self, settings: Settings) -> list[Message] | None:
        """Commit one batch and return the messages that it accepted, or None if there was no batch."""
        try:
            batch = self._inbox.read(self._queue.ledger.inbox)
            return self._accept(batch, settings) if batch else None
        except OSError:
            self._inbox.forget_batch()
            raise

    def _accept(self, batch: Batch, settings: Settings) -> list[Message]:
        now = time.time()
        accepted: dict[str, Message] = {}
        waiting = []
        with self._queue.change() as ledger:
            for frame in batch.frames:
                message = (parse_remains if frame.oversized else parse)(frame.text, now)
                if message.id in accepted or self._queue.has_seen(message.id, now):
                    log.info("Dropped a repeat of message %s", message.id, extra={"message_id": message.id})
                    continue
                accepted[message.id] = message
                if not self._close_at_once(
                    ledger, message, TOO_LARGE if frame.oversized else _objection(message, settings)
                ):
                    waiting.append(message)
            self._queue.accept(ledger, waiting, batch)
        self._queue.remember(list(accepted.values()))
        return list(accepted.values())

    def _close_at_once(self, ledger: Ledger, message: Message, why_not: str) -> bool:
        if why_not:
            self._queue.fail(ledger, Entry(message.summary()), "refused", f"Refused: {why_not}.", keep=False)
        elif (reply := self._answer_at_once(message)) is not None:
            ledger.close(
                Entry(message.summary()), time.time(), "reply", reply, [outbox.answer(message, "reply", reply)]
            )
        else:
            return False
        return True


def _objection(message: Message, settings: Settings) -> str:
    if message.hops > settings.limits.hops:
        return f"it was handed from agent to agent more than {settings.limits.hops} times ([limits] hops)"
    return objection(message) or settings.claude.objection_to(message.model)
