"""Keeps the work on a workspace's files, which can be of any size and number, off the daemon's loop."""

import asyncio
import errno
import os
import pickle
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, TypeVar

from heartbeatd.plugins.memory import apart
from heartbeatd.system.processes import Children, memory_file

T = TypeVar("T")

_PROGRAM = (sys.executable, "-P", "-m", apart.__name__)
_PATIENCE = 120
# After each system call the loop waits this long for a busy thread, and ending a session takes hundreds of them.
_SWITCH_INTERVAL = 0.0005


class Worker:
    """One thread, which does its jobs in order. Unlike an executor's, it cannot keep the daemon from exiting."""

    def __init__(self, children: Children) -> None:
        self._children = children
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._thread: threading.Thread | None = None

    async def do(self, job: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self.start(job))

    def start(self, job: Callable[[], T]) -> Future[T]:
        if not self._thread:
            sys.setswitchinterval(_SWITCH_INTERVAL)
            self._thread = threading.Thread(target=self._serve, args=[asyncio.get_running_loop()], daemon=True)
            self._thread.start()
        future: Future[T] = Future()
        self._jobs.put((job, future))
        return future

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        apart.runner.set(partial(self._call_apart, loop))
        while True:
            _fulfil(*self._jobs.get())

    def _call_apart(self, loop: asyncio.AbstractEventLoop, path: Path, call: Callable[[], Any]) -> Any:
        with memory_file("call") as given, memory_file("answer") as answered:
            pickle.dump(call, given)
            given.seek(0)
            status = asyncio.run_coroutine_threadsafe(self._run_program(given, answered), loop).result()
            if status is None:
                raise OSError(errno.ETIMEDOUT, f"it takes over {_PATIENCE} s to parse; shorten it", str(path))
            if status:
                raise OSError(errno.EIO, f"the process that parses it ended with status {status}", str(path))
            answered.seek(0)
            answer = pickle.load(answered)
        if isinstance(answer, OSError):
            raise answer
        return answer

    async def _run_program(self, given: IO[bytes], answered: IO[bytes]) -> int | None:
        """Its exit status, or None if it ran out of time."""
        child = self._children.start(_PROGRAM, os.environ, Path("/"), stdin=given, stdout=answered)
        try:
            await asyncio.wait([child.exited], timeout=_PATIENCE)
            return child.exited.result() if child.exited.done() else None
        finally:
            await self._children.end(child)


def _fulfil(job: Callable[[], T], future: Future[T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(job())
        except Exception as error:
            future.set_exception(error)
