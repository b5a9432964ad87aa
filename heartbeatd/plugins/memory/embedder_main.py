"""The embedder's process. Its stdin is a socket, and it ends when that closes or has long been quiet.

One thread answers. The other loads the model and then embeds entries at a lower priority, so it holds up no answer.
"""

import os
import socket
import sqlite3
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import msgspec

from heartbeatd.base.text import one_line
from heartbeatd.plugins.memory import model_files
from heartbeatd.plugins.memory.embedder import LARGEST_PACKET, Reply, Request
from heartbeatd.store import durable

if TYPE_CHECKING:
    from heartbeatd.plugins.memory.vectors import VectorTable


class _Server:
    """What the two threads share."""

    def __init__(self, trouble_file: Path) -> None:
        self._socket = socket.socket(fileno=0)
        self._trouble_file = trouble_file
        self._table: VectorTable | None = None
        self._due = threading.Event()
        self._asked = self._done = self._left = 0  # Requests to catch up, those that are met, and entries to go.

    def answer(self, idle: float) -> None:
        self._socket.settimeout(idle)
        while True:
            try:
                packet = self._socket.recv(LARGEST_PACKET)
            except TimeoutError:
                if self._asked > self._done:
                    continue
                return
            if not packet:
                return
            request = msgspec.json.decode(packet, type=Request)
            if request.catch_up:
                self._asked += 1
                self._due.set()
                continue
            likeness = self._table.compare(request.query, request.ids) if self._table and request.query else {}
            self._send(Reply(request.number, "", self._asked > self._done, self._left, likeness))

    def embed(self, model: str, index: Path, vectors: Path, niceness: int) -> None:
        try:
            if not os.access(vectors.parent, os.W_OK) and vectors.parent.exists():
                raise OSError(f"{vectors.parent} cannot be written")
            durable.make_folder(vectors.parent)
            folder = model_files.fetch(model)
            from heartbeatd.plugins.memory.vectors import VectorTable

            self._table = VectorTable(folder, index, vectors)
            with suppress(OSError):
                self._trouble_file.unlink()
            self._send(Reply())
            os.nice(niceness)  # On Linux, for this thread alone.
            while self._due.wait():
                self._due.clear()
                self._catch_up(self._table)
        except Exception as error:
            self.give_up(error)

    def _catch_up(self, table: "VectorTable") -> None:
        asked = self._asked
        # An index that is being made again has nothing to read yet, and another request follows.
        with suppress(sqlite3.Error, FileNotFoundError):
            for self._left in table.catch_up():
                if self._due.is_set():
                    return  # Newer entries come first.
        self._left, self._done = 0, asked

    def give_up(self, error: Exception) -> NoReturn:
        """The file is for `doctor`."""
        trouble = one_line(str(error), 400).rstrip(".") or type(error).__name__
        with suppress(OSError):
            self._trouble_file.write_text(trouble)
        with suppress(OSError):
            self._send(Reply(trouble=trouble))
        os._exit(1)

    def _send(self, reply: Reply) -> None:
        self._socket.send(msgspec.json.encode(reply))


def _main(model: str, index: str, vectors: str, trouble: str, idle: str, niceness: str) -> None:
    sys.setswitchinterval(0.0005)
    server = _Server(Path(trouble))
    threading.Thread(target=server.embed, args=(model, Path(index), Path(vectors), int(niceness))).start()
    try:
        server.answer(float(idle))
    except (ConnectionError, KeyboardInterrupt):
        pass
    except Exception as error:
        server.give_up(error)
    os._exit(0)  # The other thread may be in the middle of a download.


if __name__ == "__main__":
    _main(*sys.argv[1:])
