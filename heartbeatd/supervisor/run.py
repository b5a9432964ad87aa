"""One attempt at one entry: its brief, its session, and the record of what it did."""

import logging
import time
from contextlib import suppress

from msgspec.structs import replace

from heartbeatd.base.text import clip, one_line, quoted
from heartbeatd.claude.ending import Cause, Ending
from heartbeatd.claude.session import Session
from heartbeatd.mail import outbox, threads
from heartbeatd.mail.history import Run
from heartbeatd.mail.ledger import PEOPLE, Entry
from heartbeatd.mail.message import Message
from heartbeatd.mail.outbox import Line
from heartbeatd.mail.status import Work
from heartbeatd.store import records
from heartbeatd.supervisor import brief, own_reply
from heartbeatd.supervisor.approvals import Approvals
from heartbeatd.supervisor.brief import Section
from heartbeatd.supervisor.plugin import Conclusion
from heartbeatd.supervisor.services import Context
from heartbeatd.supervisor.sessions import usage_in

log = logging.getLogger(__name__)


class Attempt:
    def __init__(self, context: Context, entry: Entry, message: Message, session: Session) -> None:
        self.entry = entry
        self.session = session
        self.run = Run(session.id, time.time(), session.launch.model)
        self.day = context.today
        self.hands_over = False
        self.approvals = Approvals(context, entry, session)
        self.fields = {"message_id": entry.id, "run_id": session.id}
        self._context = context
        self._message = message
        self._is_retry = any(run.result != Cause.UNUSED for run in entry.runs)
        self._outbox_length = 0
        with suppress(OSError):  # A broken outbox is reported by whoever writes it.
            self._outbox_length = records.size_of(context.queue.outbox)
        self._sent_before = [text for run in entry.runs for text in run.sent]
        self._calls: list[own_reply.Call] = []
        session.transcript.on_call = self._on_call

    @property
    def work(self) -> Work:
        message, session = self.entry.message, self.session
        text, calls = one_line(message.content), session.tools.total()
        attempt = self.entry.attempts + 1
        return Work(
            message.id,
            self.entry.source,
            text,
            message.route,
            self.run.started,
            attempt,
            message.hops,
            session.tool,
            calls,
        )

    def count(self) -> None:
        with self._context.queue.change() as ledger:
            ledger.begin(self.entry.id, self.run, self.day)

    async def release(self) -> None:
        sections = await self._sections()
        if self.session.ended:  # It died while the workspace was read.
            return
        limits, folder = self._context.settings.limits, self.session.hooks.brief.parent
        if self.entry.source == PEOPLE:
            sender, request = brief.request_of(self._message)
        else:
            sender, request = "", self._context.sources[self.entry.source].request(self.entry)
        text, files = brief.compose(sections, sender, request, folder)
        for name, content in files.items():
            (folder / name).write_bytes(content.encode())
        self.session.release(text, limits.stall, limits.deadline)
        log.info("Started attempt %d at %s %s", self.work.attempt, self.entry.source, self.entry.id, extra=self.fields)

    def finish(self, ending: Ending) -> None:
        self.approvals.close()
        for companion in self._context.companions:
            companion.session_ended(self.entry, self.session, ending)
        transcript = self.session.transcript
        self.run = replace(
            self.run,
            seconds=round(time.time() - self.run.started, 3),
            result=ending.cause.value,
            detail="" if ending.cause is Cause.REPLIED else ending.text,
            transcript=str(transcript.path or ""),
            tools=dict(self.session.tools),
            denied=tuple(self.approvals.denied()),
            sent=self._sent_by_the_agent(),
            usage=usage_in(transcript),
            context=self.session.context_used,
        )

    def conclude(self, reply: str) -> Conclusion:
        if self.entry.source != PEOPLE:
            return self._context.sources[self.entry.source].conclude(self.entry, reply, self.run)
        if sent := [*self._sent_before, *self.run.sent]:
            return self._answer("\n".join(sent), outbox.answer(self.entry.message, "reply", "", action="done"))
        for companion in self._context.companions:
            reply = companion.revise(self.entry, reply)
        return self._answer(reply, outbox.answer(self.entry.message, "reply", reply))

    def _on_call(self, id: str, tool: str, given: dict[str, object]) -> None:
        if self._context.settings.reply == "agent":
            self._calls.append((tool, given))

    def _sent_by_the_agent(self) -> tuple[str, ...]:
        calls = [call for call in self._calls if call not in self.session.transcript.denied]
        if self.entry.source != PEOPLE or not calls:
            return ()
        lines = outbox.sent_by_others(self._context.queue.outbox, self._outbox_length)
        return tuple(own_reply.own_lines(lines, calls, self._message.route, self._context.workspace))

    def _answer(self, reply: str, closing: Line) -> Conclusion:
        return Conclusion("reply", reply, [*self.approvals.report(), closing])

    async def _sections(self) -> list[Section]:
        context = self._context
        given = [await companion.sections(self.entry, self._message) for companion in context.companions]
        recap = threads.recap(context.paths.threads, self._message)
        return [
            Section("Standing instruction", context.settings.claude.prompt),
            *(section for sections in given for section in sections),
            Section("Earlier in this conversation", recap and quoted("recap", recap)),
            Section("Note", brief.RETRIED if self._is_retry else ""),
            Section("How to answer", self._how_to_answer()),
        ]

    def _how_to_answer(self) -> str:
        if self.entry.source != PEOPLE:
            return ""
        if self._context.settings.reply == "final":
            return "You run unattended, and this session ends with your turn. Your final message is sent as the reply."
        if self._sent_before:
            sent = quoted("sent", clip("\n".join(self._sent_before), 2000))
            return f"The earlier attempt already appended this to the outbox. Do not send it again:\n{sent}"
        return (
            f"Append your reply to {self._context.queue.outbox} as one line of JSON, with `action` set to `send`, the "
            "`channelId` given below (else the `channel`), and `content`. "
            "If you append nothing, your final message is sent."
        )
