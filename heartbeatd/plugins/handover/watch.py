"""Follows one run's use of its context, saves checkpoints, and hands a full session over to a fresh one.

Invariant: a session is ended only after its checkpoint and the count of handovers are on disk, so the next session
always has the checkpoint, and a restart does not lift the limit. The log's copy and the notice follow in the
background, before the run's outcome is committed.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable

from msgspec.structs import replace

from heartbeatd.base.events import Event
from heartbeatd.base.text import quoted
from heartbeatd.claude.ending import Cause, Ending
from heartbeatd.claude.events import Compacted, Progressed
from heartbeatd.mail.history import RunRecord
from heartbeatd.mail.ledger import MAX_OPEN
from heartbeatd.plugins.handover import checkpoints
from heartbeatd.plugins.handover.cards import Cards
from heartbeatd.plugins.handover.checkpoints import Level
from heartbeatd.plugins.handover.log import CheckpointLog
from heartbeatd.plugins.handover.state import Carried, ContextState, Crossing
from heartbeatd.plugins.memory.faults import carrying_on_without
from heartbeatd.supervisor.brief import Section
from heartbeatd.supervisor.events import RunEnded
from heartbeatd.supervisor.plugin import RunPlugin
from heartbeatd.supervisor.run import Run
from heartbeatd.supervisor.services import Services
from heartbeatd.supervisor.state_file import BestEffortFile, put

log = logging.getLogger(__name__)

_WAIT_FOR_TOOL = 20  # Long enough for an edit or a commit. A build's output would be lost with the session anyway.
_CROSSINGS_KEPT = 50
_WORDS_LOGGED = 16_000
_WORDS_CARRIED = 2200


class ContextWatch(RunPlugin):
    """Acts once at each level of use."""

    def __init__(
        self, services: Services, run: Run, file: BestEffortFile[ContextState], daily_log: CheckpointLog, cards: Cards
    ) -> None:
        self._services = services
        self._run = run
        self._file = file
        self._log = daily_log
        self._cards = cards
        self._level = Level.FINE  # The highest that has acted.
        self._heard = ""
        self._was_asked = False  # For a checkpoint in its own words.
        self._awaits_words = False
        self._full_since = 0.0
        self._ending: Ending | None = None
        self._writing: asyncio.Task[None] | None = None

    async def sections(self) -> list[Section]:
        if not (carried := self._file.value.carried.get(self._run.entry.id)):
            return []
        saved = "\n\n".join(filter(None, (carried.checkpoint, carried.own_words)))
        return [Section("Where to continue", f"{checkpoints.CONTINUING}\n\n{quoted('checkpoint', saved)}")]

    def on_event(self, event: Event) -> None:
        match event:
            case Progressed():
                self._look_while_it_runs()
            case Compacted(summary):
                self._save_summary(summary)
            case RunEnded(ending):
                self._ending = ending
                self._look()

    async def finish(self, record: RunRecord) -> RunRecord:
        if self._writing:
            await self._writing
        return record

    def revise(self, reply: str) -> str:
        return checkpoints.untagged(reply) if self._was_asked else reply

    def _look_while_it_runs(self) -> None:
        if not self._run.has_ended:
            self._look()

    @carrying_on_without("a look at the context")
    def _look(self) -> None:
        """A jump over several levels acts once, as the highest."""
        self._listen()
        progress = self._run.progress
        percent = progress.context_used
        self._cards.note_use(percent, "" if self._ending else self._run.launch.model)
        # A conversation's earlier turns have acted on what it had used by then, all but a handover.
        inherited = min(checkpoints.level_of(progress.context_inherited), Level.EMERGENCY)
        if (level := checkpoints.level_of(percent)) <= max(self._level, inherited):
            return
        has_one_left = self._carried.handovers < self._services.settings.persona.handovers
        hands_over = level is Level.HANDOVER and has_one_left and not self._ending
        if hands_over and not self._is_between_steps():
            return
        self._level = level
        self._record(percent)
        if level is Level.NOTED:
            self._file.save()
        else:
            self._checkpoint(percent, hands_over)

    def _is_between_steps(self) -> bool:
        """An answer that is already given stands, and a tool at work gets a moment to finish."""
        progress = self._run.progress
        if not progress.is_mid_turn:
            return False
        if not self._full_since:
            self._full_since = time.monotonic()
            asyncio.get_running_loop().call_later(_WAIT_FOR_TOOL + 0.1, self._look_while_it_runs)
        return progress.tool is None or time.monotonic() - self._full_since >= _WAIT_FOR_TOOL

    def _record(self, percent: int) -> None:
        run, crossings = self._run, self._file.value.crossings
        crossings.append(Crossing(time.time(), run.entry.id, run.id, int(self._level), percent))
        del crossings[:-_CROSSINGS_KEPT]
        words = "The run of %s has used %d%% of its context (level %d)"
        log.info(words, run.entry.id, percent, self._level, extra=run.log_fields)

    def _checkpoint(self, percent: int, hands_over: bool) -> None:
        """Written at once and by code, so that it is there even if the model ignores the request for its own."""
        entry, progress = self._run.entry, self._run.progress
        is_done = self._ending is not None and self._ending.cause is Cause.REPLIED
        resume = "nothing; the run has finished." if is_done else "after the last of these steps."
        said = checkpoints.untagged(progress.last_text)
        calls = [(call.tool, call.input) for call in progress.recent_calls]
        text = f"{checkpoints.heading(self._log.now(), percent)}\n\n"
        text += checkpoints.body(entry.message.content or entry.source, said, calls, resume)
        handovers = self._carried.handovers + 1 if hands_over else self._carried.handovers
        is_saved = self._carry(checkpoint=text, handovers=handovers)
        if is_saved and hands_over:
            self._run.hand_over()
            limit = self._services.settings.persona.handovers
            sequel = f"The work continues from there in a fresh session ({handovers} of at most {limit})."
        elif self._ending:
            sequel = "The run has ended."
        else:
            self._run.advise(checkpoints.request(self._level, percent))
            self._awaits_words = self._was_asked = True
            sequel = "The agent is asked to add its decisions, open items and where to resume."
            if self._level is Level.HANDOVER:
                sequel += " It stays in this session: no handover is left ([persona] handovers)."
        self._write_in_turn(self._log_checkpoint(self._level, percent, text, sequel))

    async def _log_checkpoint(self, level: Level, percent: int, text: str, sequel: str) -> None:
        notice = checkpoints.notice(level, percent, await self._log.append(text), sequel)
        card = await self._cards.complete((percent, self._run.launch.model))
        self._services.notify(f"{notice}\n\n{card}", self._run.entry)

    def _listen(self) -> None:
        """The agent's own checkpoint is what it puts between the tags, or else the first thing it says when asked."""
        said, before = self._run.progress.last_text, self._heard
        self._heard = said
        if said == before or not self._was_asked:
            return
        tagged = checkpoints.tagged_in(said)
        if tagged or (self._awaits_words and not self._run.advice_is_pending):
            self._awaits_words = False
            # Only a checkpoint proper makes the one before it needless.
            self._save_words("### In the agent's words", tagged or said, "" if tagged else self._carried.own_words)

    @carrying_on_without("the compaction summary")
    def _save_summary(self, summary: str) -> None:
        if summary.strip():
            self._save_words("## Compaction summary", checkpoints.summary_in(summary))
            log.info("Claude Code compacted the context of %s. Its summary goes to today's log", self._run.entry.id)

    def _save_words(self, heading: str, words: str, earlier: str = "") -> None:
        self._carry(own_words=checkpoints.abridged(f"{earlier}\n\n{words}".strip(), _WORDS_CARRIED))
        logged = checkpoints.quote(checkpoints.abridged(words, _WORDS_LOGGED))
        self._write_in_turn(self._log.append(f"{heading} [{self._log.now():%H:%M}]\n\n{logged}"))

    def _write_in_turn(self, write: Awaitable[object]) -> None:
        async def after(earlier: asyncio.Task[None] | None) -> None:
            if earlier:
                await earlier
            with carrying_on_without("an entry in today's log"):
                await write

        self._writing = asyncio.create_task(after(self._writing))

    @property
    def _carried(self) -> Carried:
        return self._file.value.carried.get(self._run.entry.id, Carried())

    def _carry(self, **changes: object) -> bool:
        put(self._file.value.carried, self._run.entry.id, replace(self._carried, **changes), MAX_OPEN)
        return self._file.save()
