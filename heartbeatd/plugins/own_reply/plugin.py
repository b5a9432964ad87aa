"""Lets a run append its reply to the outbox, and notes in its record what it appended."""

from contextlib import suppress

from msgspec.structs import replace

from heartbeatd.base.events import Event
from heartbeatd.base.text import clip, quoted
from heartbeatd.claude.events import ToolCall, ToolStarted
from heartbeatd.claude.hooks import path_rule
from heartbeatd.claude.launch import LaunchPlan
from heartbeatd.mail import outbox
from heartbeatd.mail.history import RunRecord
from heartbeatd.mail.ledger import PEOPLE, Entry
from heartbeatd.mail.pooled import via_of
from heartbeatd.plugins.own_reply.authorship import own_lines
from heartbeatd.store import records
from heartbeatd.supervisor.brief import Section
from heartbeatd.supervisor.plugin import Plugin, RunPlugin
from heartbeatd.supervisor.run import Run


class OwnReplyPlugin(Plugin):
    """Does nothing unless the settings have `reply = "agent"`."""

    def prepare(self, entry: Entry | None, plan: LaunchPlan) -> LaunchPlan:
        if self.services.settings.reply != "agent":
            return plan
        return plan.allowing(path_rule("Edit", self.services.queue.outbox))

    def begin(self, run: Run) -> RunPlugin | None:
        if self.services.settings.reply != "agent" or run.entry.source != PEOPLE or run.message.is_for_an_agent:
            return None
        # A pool relays only lines that name it, and a chat may be closed to its members.
        return None if via_of(run.message.channel) else _OwnReply(self, run)


class _OwnReply(RunPlugin):
    """Compares what one run's tools were given with the lines that the outbox gained meanwhile."""

    def __init__(self, plugin: OwnReplyPlugin, run: Run) -> None:
        self._run = run
        self._outbox = plugin.services.queue.outbox
        self._calls: list[ToolCall] = []
        self._outbox_length = 0
        with suppress(OSError):  # A broken outbox is reported by whoever writes it.
            self._outbox_length = records.size_of(self._outbox)

    async def sections(self) -> list[Section]:
        if sent_before := [text for record in self._run.entry.attempts_since_steering for text in record.sent]:
            sent = quoted("sent", clip("\n".join(sent_before), 2000))
            how = f"The earlier attempt already appended this to the outbox. Do not send it again:\n{sent}"
        else:
            how = (
                f"Append your reply to {self._outbox} as one line of JSON, with `action` set to `send`, the "
                "`channelId` given below (else the `channel`), and `content`. "
                "If you append nothing, your final message is sent."
            )
        return [Section("How to answer", how)]

    def on_event(self, event: Event) -> None:
        if isinstance(event, ToolStarted):
            self._calls.append(event.call)

    async def finish(self, record: RunRecord) -> RunRecord:
        progress = self._run.progress
        denied = {call.id for call in progress.denied}
        # A call that came just as the session was ended is only in the transcript.
        calls = [(call.tool, call.input) for call in (*self._calls, *progress.recent_calls) if call.id not in denied]
        if not calls:
            return record
        lines = outbox.foreign_lines(self._outbox, self._outbox_length)
        return replace(record, sent=tuple(own_lines(lines, calls, self._run.message.route, self._run.launch.workspace)))
