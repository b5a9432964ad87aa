"""`heartbeatctl send --wait`: showing how a message fares, and then its reply."""

import sys
import time
from contextlib import ExitStack, closing

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import span
from heartbeatd.cli import steps
from heartbeatd.cli.common import console, print_json, say, warn
from heartbeatd.client.agent import Client
from heartbeatd.mail.history import Record
from heartbeatd.mail.progress import ProgressFollower
from heartbeatd.mail.status import Status, live_status


def wait_for_reply(client: Client, id: str, timeout: float | None, as_json: bool) -> None:
    with _Progress(client, id) as progress:
        record = client.wait(id, timeout, progress.update)
        progress.show_steps()
    if record is None:
        raise HeartbeatError(
            f"no reply from {client.name} within {span(timeout or 0)}. Message {id} stays queued; "
            f"see `heartbeatctl show {client.name} {id}`"
        )
    _report(client, record, as_json)


def _report(client: Client, record: Record, as_json: bool) -> None:
    if as_json:
        print_json({"id": record.id, "outcome": record.outcome, "content": record.reply})
    if record.outcome != "reply":
        raise HeartbeatError(f"message {record.id} got no reply from {client.name}. {record.reply}")
    if not as_json:
        say(record.reply)
    if record.denied:
        warn(client.notice_about(record.id) or "Permission was denied for:\n  " + "\n  ".join(record.denied))


class _Progress(ExitStack):
    """Says at once, on stderr, whatever holds the reply up. On a terminal it also shows the steps and a spinner."""

    def __init__(self, client: Client, id: str) -> None:
        super().__init__()
        self._client = client
        self._runs = {id}  # The ids that its steps carry: a run that it joined has that of the first message.
        self._id = id
        self._began = time.monotonic()
        self._obstacle = ""
        self._narrator = steps.Narrator()
        self._spinner = None
        if sys.stderr.isatty():
            self._follower = self.enter_context(closing(ProgressFollower(client.paths.progress)))
            self._spinner = self.enter_context(console(stderr=True).status(""))

    def update(self) -> None:
        status = live_status(self._client.paths.status)
        self.show_steps()
        obstacle = steps.obstacle(self._client, status) or self._requests(status)
        if obstacle and obstacle != self._obstacle:
            warn(obstacle)
        self._obstacle = obstacle
        if self._spinner:
            from rich.text import Text

            activity = steps.activity(status, lambda id: id in self._runs)
            self._spinner.update(Text(f"{activity} ({time.monotonic() - self._began:.0f}s)"))

    def show_steps(self) -> None:
        if not self._spinner:
            return
        for step in self._follower.read():
            if self._id in step.messages:
                self._runs.add(step.id)
            if step.id in self._runs:
                for line in self._narrator.lines_for(step):
                    self._spinner.console.print(line, style="dim", no_wrap=True, overflow="ellipsis")

    def _requests(self, status: Status | None) -> str:
        name = self._client.name
        return "\n".join(
            f"{name} asks to use {each.tool}: {each.input}\nAllow it: heartbeatctl approve {name} {each.id}"
            for each in (status.approvals if status else ())
            if not self._client.is_pool or each.message in self._runs  # The others do not hold it up.
        )
