"""Accepting the inbox's lines: repeats are dropped, what cannot run is refused, and the rest is queued."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from heartbeatd.config.agent import Settings
from heartbeatd.mail import outbox
from heartbeatd.mail.inbox import Batch, Inbox
from heartbeatd.mail.ledger import Entry, Ledger
from heartbeatd.mail.message import TOO_LARGE, Message, objection, parse, parse_remains
from heartbeatd.mail.queue import Queue
from heartbeatd.mail.unusable import using

log = logging.getLogger(__name__)


class Arrival(NamedTuple):
    """A batch of inbox lines, and the message in each."""

    batch: Batch
    messages: list[Message]


class Intake:
    """Moves lines from the inbox to the queue."""

    def __init__(
        self, queue: Queue, inbox: Inbox, answer_at_once: Callable[[Message], str | None] = lambda _: None
    ) -> None:
        self._queue = queue
        self._inbox = inbox
        self._answer_at_once = answer_at_once

    def read(self) -> Arrival | None:
        """The slow half, which changes nothing in the queue. None if there is nothing to commit."""
        with self._uncommitted_on_error(), using("inbox"):
            batch = self._inbox.read(self._queue.ledger.inbox)
        if not batch:
            return None
        now = time.time()
        messages = [parse_remains(each.text, now) if each.oversized else parse(each.text, now) for each in batch.frames]
        return Arrival(batch, messages)

    def accept(self, arrival: Arrival, settings: Settings, knows_models: bool = True) -> list[Message]:
        """Commit what was read, and return the messages that were no repeats."""
        accepted: dict[str, Message] = {}
        waiting = []
        with self._uncommitted_on_error(), self._queue.change() as ledger:
            for frame, message in zip(arrival.batch.frames, arrival.messages, strict=True):
                if message.id in accepted or self._queue.has_seen(message.id, message.received):
                    log.info("Dropped a repeat of message %s", message.id, extra={"message_id": message.id})
                    continue
                accepted[message.id] = message
                why_not = TOO_LARGE if frame.oversized else _objection(message, settings, knows_models)
                if not self._close_at_once(ledger, message, why_not):
                    waiting.append(message)
            self._queue.accept(ledger, waiting, arrival.batch)
        self._queue.remember(list(accepted.values()))
        return list(accepted.values())

    @contextmanager
    def _uncommitted_on_error(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            self._inbox.forget_batch()
            raise

    def _close_at_once(self, ledger: Ledger, message: Message, why_not: str) -> bool:
        if why_not:
            self._queue.fail(ledger, Entry(message.summary()), "refused", f"Refused: {why_not}.", keep=False)
            return True
        if (reply := self._answer_at_once(message)) is not None:
            line = outbox.answer(message, "reply", reply)
            ledger.close(Entry(message.summary()), time.time(), "reply", reply, [line])
        return reply is not None


def _objection(message: Message, settings: Settings, knows_models: bool) -> str:
    if message.hops > settings.limits.hops:
        return f"it was handed from agent to agent more than {settings.limits.hops} times ([limits] hops)"
    return objection(message) or (settings.claude.objection_to(message.model) if knows_models else "")
