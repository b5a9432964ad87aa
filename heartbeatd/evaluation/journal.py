"""The runs that an unfinished evaluation has paid for.

Invariant: a run is appended as soon as it has ended, under a key made of all that went into it. A crash can leave a
torn line, which is passed over. The file is removed once the report is written.
"""

import hashlib
import json
from pathlib import Path

import msgspec

from heartbeatd.mail.history import Usage
from heartbeatd.store import durable, records


class Result(msgspec.Struct, frozen=True):
    """What one run, of the agent or the judge, replied; or why it failed."""

    text: str = ""
    failure: str = ""
    usage: Usage = Usage()


class Journal:
    """Each run's own process adds to it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.results: dict[str, Result] = {}
        self.read()

    def read(self) -> None:
        self.results = dict(records.read_lines(self._path, tuple[str, Result]))

    def add(self, key: str, result: Result) -> None:
        durable.append(self._path, records.encode_lines([(key, result)]))

    def remove(self) -> None:
        durable.remove(self._path)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
