"""Parsing large files in a process of their own.

A thread is not enough for them: one regular expression on a long line, or one garbage collection among a million
entries, holds the interpreter's lock for seconds. Run as a program, this does the pickled call on its stdin.
"""

import os
import pickle
import signal
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

_LARGE = 64 * 1024

# Does a call about a file in another process. Only the daemon's workers have one: nothing else has a loop to spare.
runner: ContextVar[Callable[[Path, Callable[[], Any]], Any]] = ContextVar("runner")


def call(reading: Sequence[Path], function: Callable[..., T], *arguments: object, over: int = _LARGE) -> T:
    """Apart if the files have `over` so many bytes. The function, its arguments and its result go through pickle."""
    run = runner.get(None)
    if run is None or sum(map(_size, reading)) <= over:
        return function(*arguments)
    result: T = run(max(reading, key=_size), partial(function, *arguments))
    return result


def _size(path: Path) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return 0  # Reading it will say why.


def _main() -> None:
    from heartbeatd.system.parent import signal_at_parents_death

    # Housekeeping must not go on once the daemon, and with it the agent's lock, is gone.
    signal_at_parents_death(signal.SIGKILL)
    work = pickle.load(sys.stdin.buffer)
    try:
        answer = work()
    except OSError as error:
        answer = error
    pickle.dump(answer, sys.stdout.buffer)


if __name__ == "__main__":
    _main()
