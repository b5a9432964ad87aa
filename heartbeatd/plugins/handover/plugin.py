"""Context health: follows a run's measured usage, saves checkpoints, and hands a full session over to a fresh one.

Invariant: a session is ended only after its checkpoint and the count of handovers are on disk, so the next session
always has the checkpoint, and a restart does not lift the limit. The log's copy and the notice follow in the
background, before the run's outcome is committed.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from msgspec.structs import replace

from heartbeatd.base.errors import describe
from heartbeatd.base.text import quoted
from heartbeatd.claude.ending import Cause, Ending
from heartbeatd.claude.session import Session
from heartbeatd.claude.turn import State
from heartbeatd.mail.history import Record
from heartbeatd.mail.ledger import MAX_OPEN, Entry
from heartbeatd.mail.message import Message
from heartbeatd.plugins.handover import checkpoints, health
from heartbeatd.plugins.handover.cards import Cards
from heartbeatd.plugins.handover.checkpoints import Level
from heartbeatd.plugins.memory import files, notices, state
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.memory.notices import contained
from heartbeatd.plugins.memory.state import Carried, ContextState, Crossing, Kept
from heartbeatd.plugins.memory.worker import Worker
from heartbeatd.supervisor.brief import Section
from heartbeatd.supervisor.plugin import Companion
from heartbeatd.supervisor.services import Context

log = logging.getLogger(__name__)

_WAIT_FOR_TOOL = 20  # Long enough for an edit or a commit. A build's output would be lost with the session anyway.
_CROSSINGS_KEPT = 50
_WORDS_LOGGED = 16_000
_WORDS_CARRIED = 2200


@dataclass
class _Run:
    entry: Entry
    session: Session
    level: Level = Level.FINE  # The highest that has acted.
    heard: str = ""
    awaits_words: bool = False
    full_since: float = 0
    hands_over: bool = False


class ContextWatch(Companion):
    def __init__(self, context: Context) -> None:
        self._context = context
        tell = partial(notices.tell, context)
        self._kept = Kept(state.context_file(context.paths), ContextState, context.paths.damaged, tell)
        self._run: _Run | None = None
        self._asked = ""  # The entry whose last session was asked for a checkpoint.
        self._last: int | None = None
        self._cards = Cards(context)
        self._worker = Worker(context.children)
        self._to_log: asyncio.Queue[Callable[[], Awaitable[object]]] = asyncio.Queue()
        context.queue.on_closed.append(self._forget)

    async def card(self) -> str:
        return await self._cards.complete(*self._usage())

    def card_at_once(self) -> str:
        return self._cards.at_once(*self._usage())

    async def sections(self, entry: Entry, message: Message) -> list[Section]:
        if not (carried := self._kept.state.carried.get(entry.id)):
            return []
        saved = "\n\n".join(filter(None, (carried.checkpoint, carried.own_words)))
        return [Section("Where to continue", f"{checkpoints.CONTINUING}\n\n{quoted('checkpoint', saved)}")]

    def observe(self, entry: Entry, session: Session) -> bool:
        run = self._following(entry, session)
        self._look(run)
        return run.hands_over

    def session_ended(self, entry: Entry, session: Session, ending: Ending) -> None:
        self._look(self._following(entry, session), ending)
        self._run, self._last = None, session.context_used

    def revise(self, entry: Entry, reply: str) -> str:
        return checkpoints.untagged(reply) if entry.id == self._asked else reply

    async def finish_writing(self) -> None:
        await self._to_log.join()

    async def run(self) -> None:
        while True:
            write = await self._to_log.get()
            try:
                await write()
            except Exception:
                log.exception("Carrying on without an entry in today's log")
            self._to_log.task_done()

    def _usage(self) -> tuple[int, str]:
        """Per cent of the context that the current or last run has used, and the model if it is still running."""
        if self._run:
            return self._run.session.context_used, self._run.session.launch.model
        if self._last is None:
            self._last = health.last_context(self._context.queue.ledger, self._context.queue.history)
        return self._last, ""

    def _following(self, entry: Entry, session: Session) -> _Run:
        if not self._run or self._run.session is not session:
            self._run, self._asked = _Run(entry, session), ""
            session.on_compaction = partial(self._save_summary, self._run)
        return self._run

    @contained
    def _look(self, run: _Run, ending: Ending | None = None) -> None:
        """A jump over several levels acts once, as the highest."""
        self._listen(run)
        percent = run.session.context_used
        if (level := checkpoints.level_of(percent)) <= run.level:
            return
        may_move = self._carried(run).handovers < self._context.settings.persona.handovers
        moves = level is Level.HANDOVER and may_move and not ending
        if moves and not self._is_between_steps(run):
            return
        run.level = level
        self._record(run, percent)
        if level is Level.NOTED:
            self._kept.save()
        else:
            self._checkpoint(run, percent, moves, ending)

    def _is_between_steps(self, run: _Run) -> bool:
        """An answer that is already given stands, and a tool at work gets a moment to finish."""
        session = run.session
        if session.state is not State.WORKING or not session.transcript.is_mid_turn:
            return False
        if not run.full_since:
            run.full_since = time.monotonic()
            asyncio.get_running_loop().call_later(_WAIT_FOR_TOOL + 0.1, session.on_change)
        return session.tool is None or time.monotonic() - run.full_since >= _WAIT_FOR_TOOL

    def _record(self, run: _Run, percent: int) -> None:
        crossings = self._kept.state.crossings
        crossings.append(Crossing(time.time(), run.entry.id, run.session.id, int(run.level), percent))
        del crossings[:-_CROSSINGS_KEPT]
        fields = {"message_id": run.entry.id, "run_id": run.session.id}
        log.info(
            "The run of %s has used %d%% of its context (level %d)", run.entry.id, percent, run.level, extra=fields
        )

    def _checkpoint(self, run: _Run, percent: int, moves: bool, ending: Ending | None) -> None:
        """Written at once and by code, so that it is there even if the model ignores the request for its own."""
        entry, transcript, now = run.entry, run.session.transcript, self._now()
        is_done = ending is not None and ending.cause is Cause.REPLIED
        resume = "nothing; the run has finished." if is_done else "after the last of these steps."
        said = checkpoints.untagged(transcript.last_text)
        text = f"{checkpoints.heading(now, percent)}\n\n"
        text += checkpoints.body(entry.message.content or entry.source, said, transcript.recent_calls, resume)
        handovers = self._carried(run).handovers + moves
        run.hands_over = self._carry(run, checkpoint=text, handovers=handovers) and moves
        if run.hands_over:
            limit = self._context.settings.persona.handovers
            sequel = f"The work continues from there in a fresh session ({handovers} of at most {limit})."
        elif ending:
            sequel = "The run has ended."
        else:
            run.session.hooks.advise(checkpoints.request(run.level, percent))
            run.awaits_words, self._asked = True, entry.id
            sequel = "The agent is asked to add its decisions, open items and where to resume."
            if run.level is Level.HANDOVER:
                sequel += " It stays in this session: no handover is left ([persona] handovers)."
        self._to_log.put_nowait(partial(self._log_checkpoint, run, run.level, percent, text, sequel))

    async def _log_checkpoint(self, run: _Run, level: Level, percent: int, text: str, sequel: str) -> None:
        notice = checkpoints.notice(level, percent, await self._log(text), sequel)
        card = await self._cards.complete(percent, run.session.launch.model)
        notices.tell(self._context, f"{notice}\n\n{card}", run.entry)

    def _listen(self, run: _Run) -> None:
        """The agent's own checkpoint is what it puts between the tags, or else the first thing it says when asked."""
        said, before = run.session.transcript.last_text, run.heard
        run.heard = said
        if said == before or self._asked != run.entry.id:
            return
        tagged = checkpoints.tagged_in(said)
        if tagged or (run.awaits_words and not run.session.hooks.advice_is_pending):
            run.awaits_words = False
            # Only a checkpoint proper makes the one before it needless.
            self._save_words(
                run, "### In the agent's words", tagged or said, "" if tagged else self._carried(run).own_words
            )

    @contained
    def _save_summary(self, run: _Run, summary: str) -> None:
        if summary.strip():
            self._save_words(run, "## Compaction summary", checkpoints.summary_in(summary))
            log.info("Claude Code compacted the context of %s. Its summary goes to today's log", run.entry.id)

    def _save_words(self, run: _Run, heading: str, words: str, earlier: str = "") -> None:
        self._carry(run, own_words=checkpoints.shortened(f"{earlier}\n\n{words}".strip(), _WORDS_CARRIED))
        logged = checkpoints.quote(checkpoints.shortened(words, _WORDS_LOGGED))
        self._to_log.put_nowait(partial(self._log, f"{heading} [{self._now():%H:%M}]\n\n{logged}"))

    async def _log(self, text: str) -> str:
        return await self._worker.do(partial(self._append, text))

    def _append(self, text: str) -> str:
        """To the workspace's log, or failing that to the one in the state folder. Returns its path, or ""."""
        workspace, own, now = Folder(self._context.workspace), Folder(self._context.paths.state), self._now()
        for folder in (workspace, own) if workspace.is_on(self._context.settings.persona) else (own,):
            try:
                files.append(path := folder.log_for(now.date()), text)
            except OSError as error:
                log.warning("Cannot append to today's log: %s", describe(error))
                continue
            if folder is workspace:
                return str(path.relative_to(folder.root))
            self._drop_old_logs(own, now)
            return str(path)
        return ""

    def _drop_old_logs(self, own: Folder, now: datetime) -> None:
        """Those in the state folder are copies from transcripts, and last as long as history does."""
        first = (now - timedelta(seconds=self._context.settings.retention.history)).date()
        with suppress(OSError):
            for old in (each for each in own.logs if each.day < first):
                (own.logs_folder / old.name).unlink()

    def _carried(self, run: _Run) -> Carried:
        return self._kept.state.carried.get(run.entry.id, Carried())

    def _carry(self, run: _Run, **changes: object) -> bool:
        state.put(self._kept.state.carried, run.entry.id, replace(self._carried(run), **changes), MAX_OPEN)
        return self._kept.save()

    def _forget(self, record: Record) -> None:
        if self._kept.state.carried.pop(record.id, None):
            self._kept.save()

    def _now(self) -> datetime:
        return self._context.settings.local(time.time())
