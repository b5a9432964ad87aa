"""Talking to the embedder: the process that holds the model and the vectors, so that no other has to."""

import os
import select
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec

from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import Settings
from heartbeatd.plugins.memory import model_files, state
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.memory.ranking import Likeness

LARGEST_PACKET = 1 << 17
IDLE = 600.0  # Seconds without a request or work, after which it ends.
_MOST_IDS = 2000
_END = 200  # Characters from each end of a long query. A long message usually has its point at one of them.
_POLL = 0.05
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


class Request(msgspec.Struct):
    """One packet to the embedder."""

    number: int
    catch_up: bool = False
    query: str = ""
    ids: Sequence[str] = ()


class Reply(msgspec.Struct):
    """One packet from it. The first comes unasked, when the model is loaded or cannot be."""

    number: int = 0
    trouble: str = ""  # Why it gives up.
    is_busy: bool = False
    left: int = 0  # Entries that it has yet to embed.
    likeness: dict[str, Likeness] = {}


class Embedder:
    """Our end of its socket, for one thread at a time. The process ends when that is closed."""

    def __init__(self, paths: AgentPaths, settings: Settings, in_background: bool) -> None:
        self.model = settings.persona.embedding
        self.trouble = ""
        self.is_ready = False
        self.environment = os.environ | _ENVIRONMENT
        files = state.cache_file(paths), state.vector_file(paths), state.trouble_file(paths)
        arguments = self.model, *map(str, files), str(IDLE), str(10 * in_background)
        self.command = (sys.executable, "-P", "-m", f"{__name__}_main", *arguments)
        self._socket, self.stdin = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.setblocking(False)
        self._number = 0
        folder, fence = model_files.find(self.model), Folder.of(paths, settings).fence
        if folder and fence and fence.is_on_the_way_to(folder / model_files.WEIGHTS):
            self.trouble = "the agent can write to it from its sandbox; move it elsewhere"

    @property
    def complaint(self) -> str:
        return self.trouble and f"recall goes by words alone, without the model {self.model}: {self.trouble}"

    def compare(self, query: str, ids: Sequence[str], patience: float) -> dict[str, Likeness]:
        """By entry id. Empty at once while it is not ready, and after `patience` seconds if it is slow."""
        if len(query) > 2 * _END:
            query = f"{query[:_END]} {query[-_END:]}"
        query = query.encode(errors="replace").decode()
        reply = self._ask(Request(0, query=query, ids=ids[:_MOST_IDS]), patience) if self.wait_until_ready(0) else None
        return reply.likeness if reply else {}

    def expect(self, query: str) -> None:
        """Let it work on a query meanwhile. It keeps the result for `compare`."""
        self.compare(query, (), 0)

    def wait_until_ready(self, patience: float) -> bool:
        if not self.is_ready:
            self._receive(0, patience)
        return self.is_ready

    def nudge(self) -> None:
        """Tell it that the index may have changed."""
        self._ask(Request(0, catch_up=True), 0)

    def catch_up(self, patience: float, show: Callable[[int | None], None] = lambda left: None) -> bool:
        """Says whether all entries have their vectors. `show` gets how many are left, or None while the model loads."""
        give_up = time.monotonic() + patience
        self.nudge()
        while not self.trouble and time.monotonic() < give_up:
            if not self.wait_until_ready(_POLL):
                show(None)
            elif reply := self._ask(Request(0), 1):
                if not reply.is_busy:
                    return not self.trouble
                show(reply.left)
                time.sleep(_POLL if reply.left else _POLL / 10)
        return False

    def close(self) -> None:
        self._socket.close()
        self.stdin.close()

    def _ask(self, request: Request, patience: float) -> Reply | None:
        request.number = self._number = self._number + 1
        with suppress(OSError):  # It is stuck or gone, and no reply comes.
            self._socket.send(msgspec.json.encode(request), socket.MSG_NOSIGNAL)
        return self._receive(request.number, patience)

    def _receive(self, number: int, patience: float) -> Reply | None:
        """Replies that came too late for their requests are passed over."""
        give_up = time.monotonic() + patience
        while not self.trouble:
            try:
                if not select.select([self._socket], [], [], max(give_up - time.monotonic(), 0))[0]:
                    break
                packet = self._socket.recv(LARGEST_PACKET)
            except ConnectionResetError:  # It left requests unread. Its last words may follow.
                continue
            except (OSError, ValueError):
                packet = b""
            if not packet:
                self.is_ready, self.trouble = False, "its process ended"
                break
            reply = msgspec.json.decode(packet, type=Reply)
            self.trouble = reply.trouble
            self.is_ready = not reply.trouble and (self.is_ready or reply.number == 0)
            if reply.number == number:
                return reply
        return None


@contextmanager
def started(paths: AgentPaths, settings: Settings) -> Iterator[Embedder]:
    """One for a command. A daemon starts its own as one of its children."""
    embedder = Embedder(paths, settings, in_background=False)
    try:
        if embedder.trouble:
            yield embedder
            return
        quiet = subprocess.DEVNULL
        with subprocess.Popen(
            embedder.command, env=embedder.environment, stdin=embedder.stdin.fileno(), stdout=quiet, stderr=quiet
        ) as process:
            embedder.stdin.close()
            try:
                yield embedder
            finally:
                process.kill()
    finally:
        embedder.close()
