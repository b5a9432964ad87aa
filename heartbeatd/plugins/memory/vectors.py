"""The entries' vectors in memory, which follow the index. Only the embedder's process imports this.

It reads the index and never the workspace, so a sandbox's fence holds here too. One thread may catch up while another
compares: a row is complete before the count includes it.
"""

import json
import re
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heartbeatd.plugins.memory import vector_file
from heartbeatd.plugins.memory.model import Model, Vectors
from heartbeatd.plugins.memory.model_files import WEIGHTS
from heartbeatd.plugins.memory.ranking import Likeness

_NEAREST = 100
_EMBEDDED_AT_ONCE = 32
_READ_AT_ONCE = 2000
_COMPARED_AT_ONCE = 256  # As floats, so many stay in the processor's cache.
_FEW = 50  # Entries. Below that, their own mean and spread say little.
_USUAL_SPREAD = 0.1
_BOOKKEEPING = re.compile(r"^\d{4}-\d\d-\d\d:? |\(corrects [0-9a-f]{10}\)|📌")


class VectorTable:
    """A byte for each dimension, which loses nothing that a ranking would notice."""

    def __init__(self, folder: Path, index: Path, file: Path) -> None:
        self._model = Model(folder)
        self._index = index
        self._file = file
        self._key = key_of(folder)
        self._ids: list[str] = []
        self._places: dict[str, int] = {}
        self._rows = np.empty((0, self._model.width), np.int8)
        self._lengths = np.empty(0, np.float32)
        self._read_to = 0
        self._index_stamp: tuple[int, ...] = ()
        if file.exists():
            vector_file.keep_only(file, self._key)
            self._read_file()

    def compare(self, query: str, ids: Sequence[str]) -> dict[str, Likeness]:
        """The entries that are nearest to it, and those of `ids` that have a vector."""
        if not (count := len(self._ids)):
            return {}
        vector, rows = self._model.of_query(query), self._rows[:count]
        parts = (rows[at : at + _COMPARED_AT_ONCE] for at in range(0, count, _COMPARED_AT_ONCE))
        cosines = np.concatenate([part.astype(np.float32) @ vector for part in parts]) / self._lengths[:count]
        closeness = (cosines - self._model.baseline) / max(1 - self._model.baseline, 1e-6)
        trust = count / (count + _FEW)
        spread = trust * closeness.std() + (1 - trust) * _USUAL_SPREAD
        standing = (closeness - trust * closeness.mean()) / spread
        places = np.argpartition(closeness, -min(_NEAREST, count))[-_NEAREST:].tolist()
        places += (place for id in ids if (place := self._places.get(id, count)) < count)
        return {self._ids[at]: Likeness(round(float(closeness[at]), 4), round(float(standing[at]), 3)) for at in places}

    def catch_up(self) -> Iterator[int]:
        """Embed what is new, newest first. Before each step, it gives how many are left."""
        if (stamp := self._stamp()) == self._index_stamp:
            return
        listing = "SELECT id FROM entries ORDER BY day DESC"
        [(listed, is_behind)] = self._ask(f"SELECT group_concat(id), EXISTS (SELECT 1 FROM backlog) FROM ({listing})")
        wanted = dict.fromkeys(listed.split(",") if listed else ())
        if wanted and not is_behind:
            gone = self._places.keys() - wanted
            vector_file.drop(self._file, gone)
            for id in gone:
                del self._places[id]
        missing = [id for id in wanted if id not in self._places]
        for at in range(0, len(missing), _EMBEDDED_AT_ONCE):
            yield len(missing) - at
            self._read_file()  # A search may be at the same work.
            self._embed([id for id in missing[at : at + _EMBEDDED_AT_ONCE] if id not in self._places])
        self._index_stamp = stamp

    def _stamp(self) -> tuple[int, ...]:
        with self._index.open("rb") as file:
            return self._index.stat().st_mtime_ns, *file.read(28)[24:]  # SQLite counts its commits there.

    def _ask(self, query: str, *values: str) -> list[Any]:
        with closing(sqlite3.connect(f"{self._index.as_uri()}?mode=ro", uri=True, timeout=60)) as db:
            return db.execute(query, values).fetchall()

    def _embed(self, ids: list[str]) -> None:
        query = "SELECT id, text FROM entries WHERE id IN (SELECT value FROM json_each(?))"
        if texts := dict(self._ask(query, json.dumps(ids))):
            rows = as_bytes(self._model.of_entries([_BOOKKEEPING.sub("", text) for text in texts.values()]))
            vector_file.write(self._file, self._key, list(zip(texts, map(bytes, rows), strict=True)))
            self._add(list(texts), rows)

    def _read_file(self) -> None:
        width = self._model.width
        while rows := vector_file.read(self._file, self._key, self._read_to, _READ_AT_ONCE):
            self._read_to = rows[-1][0]
            new = {id: vector for _, id, vector in rows if id not in self._places and len(vector) == width}
            self._add(list(new), np.frombuffer(b"".join(new.values()), np.int8).reshape(-1, width))

    def _add(self, ids: list[str], rows: NDArray[np.int8]) -> None:
        start, end = len(self._ids), len(self._ids) + len(ids)
        if end > len(self._rows):
            self._rows = np.resize(self._rows, (end + end // 4, self._model.width))
            self._lengths = np.resize(self._lengths, len(self._rows))
        self._rows[start:end] = rows
        self._lengths[start:end] = np.linalg.norm(rows.astype(np.float32), axis=1).clip(1)
        self._ids += ids
        self._places.update(zip(ids, range(start, end), strict=True))


def key_of(folder: Path) -> int:
    """Another model, or another version of it, has another key."""
    status = (folder / WEIGHTS).stat()
    described = b"".join(path.read_bytes() for path in sorted(folder.glob("**/*config*.json")))
    return zlib.crc32(ascii((status.st_size, status.st_mtime_ns)).encode() + described)


def as_bytes(vectors: Vectors) -> NDArray[np.int8]:
    return np.asarray(np.rint(127 * vectors / np.abs(vectors).max(axis=1, keepdims=True).clip(1e-9)), np.int8)
