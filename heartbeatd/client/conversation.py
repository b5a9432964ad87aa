"""One thread of an agent as it goes on: its open messages, their steps, and the lines that answer them."""

import time
from contextlib import suppress
from itertools import chain

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import DAY
from heartbeatd.client import last_sent
from heartbeatd.client.agent import Client
from heartbeatd.mail.outbox import Line
from heartbeatd.mail.progress import ProgressFollower, Step
from heartbeatd.mail.status import Approval, live_status
from heartbeatd.store import follow, records


class Conversation:
    """It never waits: call `read` a few dozen times a second."""

    def __init__(self, client: Client, thread: str) -> None:
        self.client = client
        self.thread = thread
        self.status = live_status(client.paths.status)
        self._outbox = client.io_dir / "outbox.jsonl"
        self._position = follow.end_of(self._outbox)
        self._progress = ProgressFollower(client.paths.progress)
        self.open = [entry.id for entry in client.waiting() if entry.message.thread == thread]
        self._is_in_thread = dict.fromkeys(self.open, True)

    def send(self, text: str, model: str = "", new: bool = False) -> None:
        id = self.client.send(text, thread=self.thread, model=model, new=new)
        self.open.append(id)
        self._is_in_thread[id] = True
        last_sent.note(self.client.paths, last_sent.Sent(id, self.thread, model))

    def read(self) -> list[Step | Line]:
        """What is new. The outbox is read first, so that no step of a run comes after its reply."""
        lines = []
        for raw, position in follow.lines_after(self._outbox, self._position):
            self._position = position
            if (line := records.decode_line(raw, Line)) and (line.thread == self.thread or self.has(line.reply_to)):
                lines.append(line)
        steps = [step for step in self._progress.read() if self.has(step.id)]
        started = [id for step in steps if step.event == "started" for id in step.messages or (step.id,)]
        closed = {line.reply_to for line in lines if line.kind in ("reply", "failure")}
        self.open = [id for id in dict.fromkeys((*self.open, *started)) if id not in closed]
        self.status = live_status(self.client.paths.status)
        return [*steps, *lines]

    def has(self, id: str) -> bool:
        """Whether a message is of this thread, whoever sent it."""
        if id and id not in self._is_in_thread:
            ledger = self.client.ledger()
            closed = chain(ledger.unrecorded, self.client.history.find(id, time.time() - DAY, whole=True))
            messages = chain((each.message for each in ledger.entries), (each.message for each in closed))
            message = next((each for each in messages if each.id == id), None)
            self._is_in_thread[id] = message is not None and message.thread == self.thread
        return self._is_in_thread.get(id, False)

    @property
    def approvals(self) -> list[Approval]:
        return [each for each in self.status.approvals if self.has(each.message)] if self.status else []

    def question_of(self, approval: Approval) -> str:
        """From its notice, since the status has only the start of what a person is to allow."""
        unsent = self.client.ledger().unsent
        found = records.lines_backwards(self._outbox, approval.id.encode(), records.size_of(self._outbox) - (1 << 20))
        for line in chain(unsent, (records.decode_line(raw, Line) for raw in found)):
            if line and line.approval == approval.id:
                return line.content.rpartition("\n\n")[0] or line.content
        return f"{self.client.name} asks to use {approval.tool}:\n{approval.input}"

    def cancel(self) -> None:
        """The newest first, so that none starts when the run before it ends."""
        for id in reversed(self.open):
            try:
                self._cancel(id)
            except HeartbeatError:
                if not self.client.wait(id, 0):  # Otherwise it ended by itself just now.
                    raise

    def _cancel(self, id: str) -> None:
        with suppress(HeartbeatError):
            self.client.command("cancel", id=id)
            return
        if not self.client.wait(id, 0.3):  # The daemon may not have read it from the inbox yet.
            self.client.command("cancel", id=id)

    def close(self) -> None:
        self._progress.close()
