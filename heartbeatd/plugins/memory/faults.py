"""Keeps a fault in reading the workspace from the daemon."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)


@contextmanager
def carrying_on_without(what: str) -> Iterator[None]:
    """For code that reads whatever people and models wrote: a fault in it must not cost a message its run.

    As a decorator, it makes the function return None after a fault.
    """
    try:
        yield
    except Exception:
        log.exception("Carrying on without %s", what)
