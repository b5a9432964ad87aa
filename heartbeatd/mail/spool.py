"""The spool: accepted messages in order, whole, in numbered segments of JSON lines.

Invariant: only what lies before the ledger's `end` exists. A crash can leave more, which the next write overwrites.
"""

from collections.abc import Iterator
from pathlib import Path

from heartbeatd.mail.ledger import Entry, Ledger, Place
from heartbeatd.mail.message import Message
from heartbeatd.store import durable, records

_SEGMENT = 1 << 20


class Spool:
    """Writes and reads messages by their place."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def file(self, segment: int) -> Path:
        return self.folder / f"{segment:08}.jsonl"

    def segments(self) -> list[int]:
        return sorted(int(path.stem) for path in self.folder.glob("*.jsonl") if path.stem.isdecimal())

    def write(self, end: Place, messages: list[Message]) -> Place:
        segment, offset = end
        if offset >= _SEGMENT or records.size_of(self.file(segment)) < offset:
            segment, offset = segment + 1, 0
        data = records.encode_lines(messages)
        durable.write_at(self.file(segment), offset, data)
        return segment, offset + len(data)

    def between(self, start: Place, end: Place) -> Iterator[tuple[Message | None, Place, Place]]:
        """Each message with its place and the next. None stands for a damaged line or a missing stretch."""
        for segment in range(start[0], end[0] + 1):
            offset = start[1] if segment == start[0] else 0
            stop = end[1] if segment == end[0] else records.size_of(self.file(segment))
            if not self.file(segment).is_file():
                if segment < end[0] or offset < stop:
                    yield None, (segment, offset), min((segment + 1, 0), end)
                continue
            with self.file(segment).open("rb") as file:
                file.seek(offset)
                while offset < stop:
                    line = file.readline(stop - offset)
                    after = offset + len(line) if line else stop
                    yield records.decode_line(line, Message), (segment, offset), (segment, after)
                    offset = after

    def waiting(self, ledger: Ledger) -> Iterator[Entry]:
        """An entry for each message of the backlog that can be read and has not been closed."""
        for message, place, _ in self.between(ledger.head, ledger.end):
            if message and place not in ledger.skipped:
                yield Entry(message, place)

    def read(self, place: Place) -> Message | None:
        size = records.size_of(self.file(place[0]))
        return next((message for message, _, _ in self.between(place, (place[0], size))), None)

    def drop_before(self, segment: int) -> None:
        for old in self.segments():
            if old < segment:
                self.file(old).unlink()
