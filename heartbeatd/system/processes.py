"""Starting the daemon's children, and ending each with everything that it started.

A process group is not enough, because Claude Code gives every command a session of its own. So the daemon is a
subreaper, to which orphans fall, and each child's environment carries a mark that its descendants inherit. Processes
are known by pid and creation time, never by name.
"""

import asyncio
import ctypes
import logging
import math
import os
import signal
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import psutil

log = logging.getLogger(__name__)

MARK = "HEARTBEAT_PROCESS"
_SET_CHILD_SUBREAPER = 36
_GRACE = 2.0
_GRACE_FOR_DESCENDANTS = 0.5
_UNKILLABLE_AFTER = 5.0


class Child:
    """A process that we started, and the mark that its descendants carry."""

    def __init__(self, popen: subprocess.Popen[bytes], mark: str) -> None:
        self.popen = popen
        self.pid = popen.pid
        self.mark = mark
        self.kill_at = math.inf
        self.exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()


class Finished(NamedTuple):
    """How a command ended, and what it wrote."""

    status: int | None  # None if it ran out of time.
    output: bytes
    errors: bytes


class Children:
    """Starts, reaps and ends all the daemon's child processes."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._live: dict[str, Child] = {}
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)

    def start(self, argv: Sequence[str | Path], env: Mapping[str, str], cwd: Path, **options: Any) -> Child:
        mark = f"{self._key}-{os.urandom(6).hex()}"
        popen = subprocess.Popen(argv, env={**env, MARK: mark}, cwd=cwd, start_new_session=True, **options)
        child = self._live[mark] = Child(popen, mark)
        return child

    async def end(
        self, child: Child, with_unmarked: bool = False, grace: float = _GRACE, wait: float = math.inf
    ) -> None:
        """`with_unmarked` also takes the orphans that have cleared their environment.

        The processes in the child's own session get `grace` seconds to exit. If they outlast `wait`, only what they
        started in other sessions is ended here, and the caller must go on to `finish_ending`.
        """
        victims = self._family(child, with_unmarked)
        _signal(victims, signal.SIGTERM)
        child.kill_at = time.monotonic() + grace
        await _until_gone(child, _in_session(child, victims), min(grace, wait))
        lingers = wait < grace and any(map(_alive, _in_session(child, victims)))
        if not lingers and child.exited.done():
            await _until_gone(child, victims, _GRACE_FOR_DESCENDANTS)
        await self._kill(child, victims, with_unmarked, spares_its_session=lingers)

    async def finish_ending(self, child: Child) -> None:
        if child.mark in self._live:
            family = self._family(child, with_unmarked=False)
            await _until_gone(child, family, child.kill_at - time.monotonic())
            await self._kill(child, family, with_unmarked=False)

    async def _kill(
        self, child: Child, victims: set[psutil.Process], with_unmarked: bool, spares_its_session: bool = False
    ) -> None:
        give_up = time.monotonic() + _UNKILLABLE_AFTER
        while True:
            victims = {*filter(_alive, victims), *self._family(child, with_unmarked)}
            if spares_its_session:
                victims -= _in_session(child, victims)
            if not victims:
                break
            if time.monotonic() > give_up:
                log.warning("Cannot end the processes %s: they survive SIGKILL", [each.pid for each in victims])
                break
            _signal(victims, signal.SIGKILL)
            await asyncio.sleep(0.005)
        self._reap()
        if not spares_its_session:
            self._live.pop(child.mark, None)

    async def run(
        self,
        argv: Sequence[str | Path],
        env: Mapping[str, str],
        cwd: Path,
        timeout: float,
        stdin: bytes = b"",
        kept: int = 1 << 16,
    ) -> Finished:
        """Run a command to its end, keeping so many bytes from the start of each output."""
        with memory_file("stdin") as given:
            given.write(stdin)
            given.seek(0)
            child = self.start(argv, env, cwd, stdin=given, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        output, errors = _Collector(child.popen.stdout, kept), _Collector(child.popen.stderr, kept)
        try:
            await asyncio.wait([child.exited], timeout=timeout)
            status = child.exited.result() if child.exited.done() else None
        finally:
            try:
                await self.end(child)
            except asyncio.CancelledError:
                await self._kill(child, set(), with_unmarked=False)
                raise
            finally:
                collected = output.finish(), errors.finish()
        return Finished(status, *collected)

    async def end_leftovers(self) -> int:
        """End what an earlier daemon of this agent left running. Returns how many processes that was."""
        me = psutil.Process()
        spared = {me, *me.parents()}
        ended: set[psutil.Process] = set()
        give_up = time.monotonic() + _UNKILLABLE_AFTER
        while time.monotonic() < give_up:
            marked = {each for each in _own_processes() if _mark(each).startswith(f"{self._key}-")}
            if not (victims := _with_descendants(marked - spared, _process_tree())):
                break
            _signal(victims, signal.SIGKILL)
            ended |= victims
            await asyncio.sleep(0.01)
        return len(ended)

    def _family(self, child: Child, with_unmarked: bool) -> set[psutil.Process]:
        others = [other for other in self._live.values() if other is not child]

        def belongs(process: psutil.Process) -> bool:
            if process.pid == child.pid and not child.exited.done():
                return True
            if any(other.pid == process.pid and not other.exited.done() for other in others):
                return False
            mark = _mark(process)
            return mark == child.mark or (with_unmarked and all(other.mark != mark for other in others))

        tree = _process_tree()
        return _with_descendants(filter(belongs, _processes(tree[os.getpid()])), tree)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for child in self._live.values():
                    if child.pid == ended[0] and not child.exited.done():
                        child.popen.returncode = os.waitstatus_to_exitcode(ended[1])
                        child.exited.set_result(child.popen.returncode)


class _Collector:
    """Drains a pipe, so that its writer never blocks, and keeps the start."""

    def __init__(self, pipe: Any, most: int) -> None:
        self._most = most
        self._pipe = pipe
        self._kept = bytearray()
        os.set_blocking(pipe.fileno(), False)
        asyncio.get_running_loop().add_reader(pipe, self._read)

    def _read(self) -> None:
        with suppress(BlockingIOError):
            data = os.read(self._pipe.fileno(), 1 << 16)
            self._kept += data[: self._most - len(self._kept)]
            if not data:
                asyncio.get_running_loop().remove_reader(self._pipe)

    def finish(self) -> bytes:
        self._read()
        asyncio.get_running_loop().remove_reader(self._pipe)
        self._pipe.close()
        return bytes(self._kept)


async def _until_gone(child: Child, processes: set[psutil.Process], timeout: float) -> None:
    give_up = time.monotonic() + timeout
    if not child.exited.done():
        await asyncio.wait([child.exited], timeout=max(timeout, 0))
    while any(map(_alive, processes)) and time.monotonic() < give_up:
        await asyncio.sleep(0.01)


def _in_session(child: Child, processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    """The child itself, and whatever it may be only a wrapper for."""
    found = set()
    for process in processes:
        with suppress(ProcessLookupError):
            if os.getsid(process.pid) == child.pid:
                found.add(process)
    return found


def _own_processes() -> Iterable[psutil.Process]:
    for process in _processes(psutil.pids()):
        with suppress(psutil.Error):
            if process.uids().real == os.getuid():
                yield process


def _process_tree() -> defaultdict[int, list[int]]:
    """The children of every process. psutil reads this anew for each process that is asked, and takes longer."""
    tree = defaultdict(list)
    for pid in psutil.pids():
        with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:
            tree[int(stat.read(1024).rpartition(b")")[2].split(maxsplit=2)[1])].append(pid)
    return tree


def _processes(pids: Iterable[int]) -> Iterator[psutil.Process]:
    for pid in pids:
        with suppress(psutil.Error):
            yield psutil.Process(pid)


def _with_descendants(roots: Iterable[psutil.Process], tree: defaultdict[int, list[int]]) -> set[psutil.Process]:
    found, unvisited = set(), list(roots)
    while unvisited:
        if (process := unvisited.pop()) not in found:
            found.add(process)
            unvisited += _processes(tree[process.pid])
    return set(filter(_alive, found))


def _mark(process: psutil.Process) -> str:
    try:
        return process.environ().get(MARK, "")
    except (psutil.Error, OSError):
        return ""


def _alive(process: psutil.Process) -> bool:
    try:
        # A process shows as a zombie while its other threads still run, and only then hands over its children.
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.Error:
        return False


def _signal(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def memory_file(name: str) -> BinaryIO:
    """It works on a full disk. Through libc, since some builds of Python have no `os.memfd_create`."""
    close_on_exec = 1
    if (fd := ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), close_on_exec)) < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return open(fd, "w+b")
