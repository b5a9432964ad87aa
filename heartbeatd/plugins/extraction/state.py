"""The stretches of conversation that have yet to be read, and when each is due. No I/O.

A stretch names its messages, whose words are in history. A message is added before its reply is committed, and a
stretch is removed before its run's outcome is, so a crash neither loses one nor has it read twice.
"""

from pathlib import Path

import msgspec

from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import shortened
from heartbeatd.mail.message import SUMMARY, Message, new_id
from heartbeatd.store.records import Versioned

ROOM = 18_000  # In bytes: what a brief has for the conversation.
LEAST_OF_A_REPLY = 240
LABELS = 200  # The tags and the name around one message and its reply.
_LONGEST_MESSAGE = ROOM - LEAST_OF_A_REPLY - LABELS


class Turn(msgspec.Struct, frozen=True, omit_defaults=True):
    """A person's message."""

    id: str
    size: int  # The least room that it takes, with its reply.
    text: str = ""  # Only if history has too little of it.


class Stretch(msgspec.Struct, omit_defaults=True):
    """Turns of one conversation, as many as one brief holds."""

    id: str
    thread: str
    began: float
    last_at: float  # When its thread last spoke.
    turns: list[Turn] = []
    is_over: bool = False  # So it takes no more turns, and is due.
    summary: str = ""  # Claude Code's, if a compaction ended it.
    noted: list[str] = []  # A digest of each note that its runs have added.

    def due_at(self, quiet: float) -> float:
        return 0 if self.is_over else self.last_at + quiet


class Unread(Versioned):
    """The whole of extraction.json."""

    stretches: list[Stretch] = []
    has_told_of_failure: bool = False  # Since the last run that ended well.
    outages: int = 0  # Runs in a row that met one.
    outage_at: float = 0

    def find(self, id: str) -> Stretch | None:
        return next((each for each in self.stretches if each.id == id), None)

    def remove(self, id: str) -> None:
        self.stretches = [each for each in self.stretches if each.id != id]

    def take_back(self, message: str) -> None:
        for stretch in self.stretches:
            stretch.turns = [turn for turn in stretch.turns if turn.id != message]
        self.stretches = [each for each in self.stretches if each.turns]

    def open_in(self, thread: str) -> list[Stretch]:
        return [each for each in self.stretches if each.thread == thread and not each.is_over]

    def end(self, thread: str, summary: str = "") -> None:
        for stretch in self.open_in(thread):
            stretch.is_over, stretch.summary = True, summary

    def add(self, message: Message, now: float, quiet: float) -> None:
        """A message that is there already, as on a retry, only shows that its thread is not quiet."""
        earlier = self.open_in(message.thread)
        if not any(turn.id == message.id for stretch in self.stretches for turn in stretch.turns):
            if earlier and (message.new or earlier[-1].due_at(quiet) < message.received):
                self.end(message.thread)
                earlier = []
            text = shortened(message.content, _LONGEST_MESSAGE)
            size = len(text.encode()) + LEAST_OF_A_REPLY + LABELS
            if not earlier or sum(turn.size for turn in earlier[-1].turns) + size > ROOM:
                earlier.append(Stretch(new_id(), message.thread, now, now))
                self.stretches.append(earlier[-1])
            earlier[-1].turns.append(Turn(message.id, size, text if len(message.content) > SUMMARY else ""))
        for stretch in earlier:
            stretch.last_at = now


def extraction_file(paths: AgentPaths) -> Path:
    return paths.state / "extraction.json"
