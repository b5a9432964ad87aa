"""Keeps a fault in reading the workspace from the daemon."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

log = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")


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
