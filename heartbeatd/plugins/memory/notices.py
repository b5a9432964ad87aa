"""How the two companions speak to people, and keep their own troubles from the daemon."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from heartbeatd.base.errors import describe
from heartbeatd.mail.ledger import Entry
from heartbeatd.supervisor.services import Context

log = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")


def tell(context: Context, text: str, about: Entry | None = None) -> None:
    """A notice for the operator, or for the chat whose run it is about."""
    try:
        with context.queue.change() as ledger:
            if about:
                ledger.unsent += context.queue.notices_about(about, text)
            else:
                context.queue.notice(ledger, text)
    except OSError as error:
        log.warning("Cannot store a notice: %s", describe(error))


def contained(method: Callable[P, T]) -> Callable[P, T | None]:
    """These methods read whatever people and models wrote. A fault in one must not cost a message its run."""

    @wraps(method)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T | None:
        try:
            return method(*arguments, **keywords)
        except Exception:
            log.exception("Carrying on without %s", method.__qualname__)
            return None

    return call
