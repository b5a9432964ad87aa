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
from functools import lru_cache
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
_COMPARED = 4000
_SAMPLE = 1000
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
        self._signs = self._signs_of(np.empty((0, self._model.width), np.float32))
        self._scanned = lru_cache(maxsize=1)(self._scan)
        self._read_to = 0
        self._index_stamp: tuple[int, ...] = ()
        if file.exists():
            vector_file.keep_only(file, self._key)
            self._read_file()

    def compare(self, query: str, ids: Sequence[str]) -> dict[str, Likeness]:
        """The entries that are nearest to it, and those of `ids` that have a vector."""
        if not (count := len(self._ids)):
            return {}
        vector, nearest, mean, spread = self._scanned(query, count)
        places = [*nearest, *(place for id in ids if (place := self._places.get(id, count)) < count)]
        return {
            self._ids[place]: Likeness(round(closeness, 4), round((closeness - mean) / spread, 3))
            for place, closeness in zip(places, self._closeness(vector, places).tolist(), strict=True)
        }

    def _scan(self, query: str, count: int) -> tuple[Vectors, list[int], float, float]:
        """Its vector, the places of the nearest entries, and the mean and spread of closeness over all."""
        vector, places = self._model.of_query(query), np.arange(count)
        sample = self._closeness(vector, places[:: 1 + count // _SAMPLE])
        if count > _COMPARED:  # Comparing signs is twenty times quicker, and good enough to choose whom to look at.
            signs = zip(self._signs[:, :count], self._signs_of(vector[None])[:, 0], strict=True)
            unlike = sum((np.bitwise_count(row ^ own) for row, own in signs), np.zeros(count, np.int32))
            places = np.argpartition(unlike, _COMPARED)[:_COMPARED]
        nearest = places[np.argsort(self._closeness(vector, places))[-_NEAREST:]].tolist()
        trust = count / (count + _FEW)
        return vector, nearest, trust * float(sample.mean()), trust * float(sample.std()) + (1 - trust) * _USUAL_SPREAD

    def _closeness(self, vector: Vectors, places: Any) -> Vectors:
        cosines = self._rows[places].astype(np.float32) @ vector / self._lengths[places]
        return np.asarray((cosines - self._model.baseline) / max(1 - self._model.baseline, 1e-6), np.float32)

    def _signs_of(self, vectors: Vectors) -> NDArray[np.uint64]:
        """A bit for each dimension, and a column for each vector."""
        bits = np.pad(vectors > self._model.centre, ((0, 0), (0, -self._model.width % 64)))
        return np.packbits(bits, axis=1).view(np.uint64).T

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
            more = end + end // 4 - len(self._rows)
            self._rows = np.pad(self._rows, ((0, more), (0, 0)))
            self._lengths = np.pad(self._lengths, (0, more))
            self._signs = np.pad(self._signs, ((0, 0), (0, more)))
        self._rows[start:end] = rows
        self._lengths[start:end] = np.linalg.norm(rows.astype(np.float32), axis=1).clip(1)
        self._signs[:, start:end] = self._signs_of(rows.astype(np.float32) / self._lengths[start:end, None])
        self._ids += ids
        self._places.update(zip(ids, range(start, end), strict=True))


def key_of(folder: Path) -> int:
    """Another model, or another version of it, has another key."""
    status = (folder / WEIGHTS).stat()
    described = b"".join(path.read_bytes() for path in sorted(folder.glob("**/*config*.json")))
    return zlib.crc32(ascii((status.st_size, status.st_mtime_ns)).encode() + described)


def as_bytes(vectors: Vectors) -> NDArray[np.int8]:
    return np.asarray(np.rint(127 * vectors / np.abs(vectors).max(axis=1, keepdims=True).clip(1e-9)), np.int8)
