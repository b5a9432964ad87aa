"""One run of a thread: what its brief can leave out, what it has to catch up on, and whether it is steered."""

import logging
import zlib
from contextlib import suppress

from msgspec.structs import replace

from heartbeatd.base.errors import describe
from heartbeatd.base.events import Event
from heartbeatd.base.text import quoted, without_tags
from heartbeatd.claude.ending import Cause
from heartbeatd.claude.events import Compacted
from heartbeatd.mail import outbox, threads
from heartbeatd.mail.history import RunRecord
from heartbeatd.plugins.threads import steering
from heartbeatd.plugins.threads.recap import recap
from heartbeatd.plugins.threads.start import FORGOTTEN, Start
from heartbeatd.supervisor import policy
from heartbeatd.supervisor.brief import RETRIED, Draft, Section
from heartbeatd.supervisor.events import RunStarted
from heartbeatd.supervisor.plugin import RunPlugin
from heartbeatd.supervisor.run import Run
from heartbeatd.supervisor.services import Services

log = logging.getLogger(__name__)

_STEERED = Section(
    "Note",
    "This came while you were working, so you were stopped after your last tool call. Let it correct or add to what "
    "you were asked. Then carry on, and answer it all in one reply.",
)
_TOGETHER = Section("Note", "Several messages came one after another. Answer them together, in one reply.")


class Turn(RunPlugin):
    """A run of a message that has a thread."""

    def __init__(self, services: Services, run: Run, start: Start) -> None:
        self._services = services
        self._run = run
        self._point, self._why_afresh = start
        self._is_steered = bool(self._point) and self._point in run.entry.runs
        self._knows = dict(self._point.knows or {}) if self._point else {}

    async def sections(self) -> list[Section]:
        first, point = self._run.entry.message, self._point
        said = threads.said_around(self._services.paths.threads, first)
        if point:
            missed = [each for each in said if each.at > point.started and not each.is_in_conversation]
            text = recap(missed, marks_a_cut=True)
            return [Section("Since your last turn in this conversation", text and quoted("recap", text))]
        text = "" if first.new else recap(said[-threads.RECAP_EXCHANGES :])
        return [Section("Earlier in this conversation", text and quoted("recap", text))]

    def edit(self, draft: Draft) -> Draft:
        """Leave out what the conversation holds already."""
        known, self._knows = self._knows, {each.title: _digest(each) for each in draft.sections if each.is_standing}
        sections = [each for each in draft.sections if not each.is_standing or known.get(each.title) != _digest(each)]
        if gone := [title for title in known if title not in self._knows]:
            sections.append(Section("No longer in force", "\n".join(f"- {title}" for title in gone)))
        steered = [run for run in self._run.entry.runs if run.result == Cause.STEERED]
        if steered and steered[-1] != self._point and RETRIED not in sections:  # That part's transcript is gone.
            sections.append(RETRIED)
        requests = draft.requests
        if self._point and self._is_steered:
            heard = self._point.messages or (self._run.entry.id,)
            # If the message that steered was cancelled since, the run just carries on.
            requests = [each for each in requests if each.message.id not in heard] or requests[-1:]
            sections.append(_STEERED)
        elif len(requests) > 1:
            sections.append(_TOGETHER)
        return Draft(sections, requests)

    def on_event(self, event: Event) -> None:
        match event:
            case RunStarted() if self._why_afresh:
                self._give_up_the_conversation()
            case Compacted():
                self._knows = dict.fromkeys(self._knows, "")  # The summary may have lost them.

    async def steers(self) -> bool:
        services, run = self._services, self._run
        if services.settings.threads.busy != "steer" or not steering.has_steers_left(run.entry):
            return False
        await steering.inbox_taken(services.queue)
        if services.queue.ledger.paused or policy.over_budget(services.spent_today, services.settings.limits):
            return False  # Nothing would carry its work on.
        with suppress(OSError):
            return any(each.id not in run.record.messages for each in steering.joining(services.queue, run.entry))
        return False

    async def finish(self, record: RunRecord) -> RunRecord:
        is_kept = self._services.settings.threads.context == "resume" or record.result == Cause.STEERED
        return replace(record, knows=self._knows) if is_kept and self._run.progress.model_answered else record

    def _give_up_the_conversation(self) -> None:
        message = self._run.message
        with_what = "" if self._why_afresh == FORGOTTEN else ", with a recap of its last messages"
        text = f"{self._why_afresh}, so it starts afresh{with_what}."
        log.info("%s", text, extra=self._run.log_fields)
        try:
            with self._services.queue.change() as ledger:
                ledger.unsent.append(outbox.answer(message, "notice", text))
            threads.forget_conversation(self._services.paths.threads, message.thread)
        except OSError as error:
            log.warning("Cannot store that a thread starts afresh: %s", describe(error))


def _digest(section: Section) -> str:
    return f"{zlib.crc32(without_tags(section.body).encode()):08x}"
