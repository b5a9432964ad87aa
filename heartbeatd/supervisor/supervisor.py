"""Runs the queue's entries one at a time, each in a session of its own, and commits what becomes of them."""

import logging
import time
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.text import count, span
from heartbeatd.claude.ending import Cause, Ending
from heartbeatd.claude.launch import CannotLaunch, home_of
from heartbeatd.claude.transcript import Transcript
from heartbeatd.mail.history import Run
from heartbeatd.mail.ledger import PEOPLE, Block, Entry, Ledger
from heartbeatd.mail.unusable import cause_of
from heartbeatd.store.watch import Bell, on_clock_jump
from heartbeatd.supervisor import policy
from heartbeatd.supervisor.blocks import Blocks
from heartbeatd.supervisor.plugin import Conclusion
from heartbeatd.supervisor.policy import Verdict
from heartbeatd.supervisor.run import Attempt
from heartbeatd.supervisor.services import Context
from heartbeatd.supervisor.sessions import Sessions, Stopping, usage_in
from heartbeatd.supervisor.tidy import Tidier

log = logging.getLogger(__name__)

# No single wait of a busy supervisor is nearly this long, so one that is has hung.
_HUNG_AFTER = 600


class Supervisor:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._queue = context.queue
        self._bell = Bell()
        self._tidier = Tidier(context)
        self._stop_by: float | None = None
        self._busy_since: float | None = None
        self.sessions = Sessions(context, self._bell)
        self.blocks = Blocks(context, self.sessions, self._bell)
        self.attempt: Attempt | None = None
        self._queue.on_change.append(self._bell.ring)

    @property
    def is_alive(self) -> bool:
        waiting = self._busy_since is None or self._context.troubles.block is not None
        return waiting or time.monotonic() - (self._busy_since or 0) < _HUNG_AFTER

    def settings_changed(self) -> None:
        self._bell.ring()

    def stop(self) -> None:
        """Let a short run finish. When told again, requeue it at once."""
        self._stop_by = time.monotonic() + (0 if self._stop_by else self._context.settings.limits.stop_grace)
        self.sessions.stopping = True
        self._bell.ring()

    async def run(self) -> None:
        on_clock_jump(self._bell.ring)
        await self._context.patiently(self._recover)
        while not self._stop_by:
            self._busy_since = time.monotonic()
            try:
                await self._step()
            except CannotLaunch as error:
                await self.blocks.begin(self._context.describe_block(error.cause, str(error)))
            except Stopping:
                break

    def _recover(self) -> None:
        """An entry that is marked as running was cut off by a crash, which may have been its own doing."""
        for id in [entry.id for entry in self._queue.ledger.entries if entry.running]:
            log.warning("The daemon died during a run of %s", id, extra={"message_id": id})
            ending = Ending(Cause.CRASH, "the daemon died during the run")
            with self._queue.change() as ledger:
                entry = ledger.entry(id)
                run = replace(entry.runs[-1], result=ending.cause.value, detail=ending.text)
                ledger.finish(id, self._with_its_usage(run), self._context.settings.day(run.started))
                verdict = policy.judge(ending, None, entry.attempts, self._context.settings.limits)
                self._fail(ledger, entry, ending, verdict)

    def _with_its_usage(self, run: Run) -> Run:
        with suppress(HeartbeatError):
            if path := home_of(self._context.settings.claude).transcript_of(run.id):
                return replace(run, transcript=str(path), usage=usage_in(Transcript.read_whole(path)))
        return run

    async def _step(self) -> None:
        try:
            self._queue.flush()
        except OSError:  # The daemon reports it and tries again. Its success, or a stop, rings the bell.
            self._busy_since = None
            return await self._bell.wait()
        await self._tidier.tidy()
        if (block := self._queue.ledger.blocked) and not self._queue.ledger.paused:
            return await self.blocks.wait_out(block)
        entry = await self._context.patiently(self._next)
        if entry is None:
            return await self._idle()
        if await self._context.patiently(partial(self._close_without_run, entry)):
            return None
        if spent := policy.over_budget(self._context.spent_today, self._context.settings.limits):
            return await self.blocks.begin(self._context.describe_block("budget", spent))
        session = await self.sessions.parked(self.sessions.plan(entry.message.model))
        async with self._context.turn:
            # While the session started, the entry may have been cancelled or overtaken.
            current = await self._context.patiently(self._next)
            if current and current.id == entry.id and not self._stop_by and (message := self._queue.whole(current)):
                await self._attempt(Attempt(self._context, current, message, session))
        return None

    def _next(self) -> Entry | None:
        return None if self._queue.ledger.paused else self._queue.next(time.time())

    async def _idle(self) -> None:
        spare, claude = self.sessions.spare, self._context.settings.claude
        waits = [self._queue.ledger.next_retry(time.time())]
        if not claude.warm or self._queue.ledger.paused:
            self.sessions.discard_spare()
        elif spare and spare.is_parked and spare.launch.claude == claude and (left := self.sessions.fresh_for(spare)):
            waits.append(left)
        else:
            await self.sessions.parked(self.sessions.plan())
            return  # That wait may have used up a ring.
        self._busy_since = None
        await self._bell.wait(min(filter(None, waits), default=None))

    def _close_without_run(self, entry: Entry) -> bool:
        if entry.source != PEOPLE:
            if conclusion := self._context.sources[entry.source].skip(entry):
                with self._queue.change() as ledger:
                    ledger.close(entry, time.time(), *conclusion)
            return conclusion is not None
        if lost := self._queue.whole(entry) is None:
            with self._queue.change() as ledger:
                self._queue.fail(ledger, entry, "gave_up", "Gave up: the queue's copy of this message is damaged.")
        return lost

    async def _attempt(self, attempt: Attempt) -> None:
        try:
            attempt.count()
        except OSError as error:
            raise CannotLaunch(cause_of(error), describe(error)) from None
        self.attempt = attempt
        try:
            ending = await self._follow(attempt)
            attempt.finish(ending)
            for companion in self._context.companions:
                await companion.finish_writing()
            verdict, block = await self._decide(attempt.entry.id, ending)
            is_news = await self._context.patiently(partial(self._commit, attempt, ending, verdict, block))
        finally:
            self.attempt = None
            self._context.changed()
        if block and verdict is Verdict.BLOCK:
            self.blocks.began(block, is_news)
        elif ending.cause is Cause.UNUSED:
            self.sessions.check_starts(ending.text)

    async def _follow(self, attempt: Attempt) -> Ending:
        session = attempt.session
        self.sessions.activate(session)
        try:
            await attempt.release()
        except OSError as error:
            ending = await self.sessions.finish(session)
            if ending.cause is Cause.FOLDER_DELETED:
                return ending
            return Ending(Cause.DISK, f"{self._context.paths.runtime}: {error.strerror}")
        self._start_next_early()
        while not session.ended:
            self._busy_since = time.monotonic()
            entry = self._queue.ledger.entry(attempt.entry.id)
            hand_over = [companion.observe(entry, session) for companion in self._context.companions]
            attempt.hands_over = any(hand_over)
            if entry.cancelling or attempt.hands_over or (self._stop_by and time.monotonic() >= self._stop_by):
                session.interrupt()
            else:
                await self._bell.wait(0.1 if self._stop_by else 60)
        attempt.approvals.close()
        return await self.sessions.finish(session)

    def _start_next_early(self) -> None:
        """In a backlog, the next session starts while this one works."""
        if self._queue.ledger.backlog and self._context.settings.claude.warm:
            with suppress(CannotLaunch):
                self.sessions.start_spare(self.sessions.plan())

    async def _decide(self, id: str, ending: Ending) -> tuple[Verdict, Block | None]:
        """Probes tell a bad message from an outage, and an outage of the entry's own model from one of all."""
        entry, settings = self._queue.ledger.entry(id), self._context.settings
        model, probe = entry.message.model, None
        try:
            if policy.needs_probe(ending, entry) and not entry.cancelling:
                probe = await self.sessions.probe(model)
            if (verdict := policy.judge(ending, probe, entry.attempts, settings.limits)) is not Verdict.BLOCK:
                return verdict, None
            outage = (probe and policy.outage_shown_by(probe)) or ending
            if model not in ("", settings.claude.model) and outage.cause in policy.OF_ONE_MODEL:
                if not (of_all := policy.outage_shown_by(await self.sessions.probe())):
                    verdict = Verdict.REFUSE if outage.cause is Cause.MODEL else Verdict.DEFER
                outage = of_all or outage
        except Stopping:
            return Verdict.REQUEUE, None
        except CannotLaunch as error:
            return Verdict.BLOCK, self._context.describe_block(error.cause, str(error))
        return verdict, self._context.describe_block(outage.cause, outage.text, outage.resets_at)

    def _commit(self, attempt: Attempt, ending: Ending, verdict: Verdict, block: Block | None) -> bool:
        """Says whether the block, if there is one, is news."""
        conclusion = attempt.conclude(ending.text) if verdict is Verdict.ANSWER else None
        run = replace(attempt.run, result="api_error") if ending.cause is Cause.OUTAGE and not block else attempt.run
        is_news = False
        with self._queue.change() as ledger:
            entry = ledger.entry(attempt.entry.id)
            ledger.finish(entry.id, run, attempt.day)
            is_owed = verdict in (Verdict.BLOCK, Verdict.REQUEUE, Verdict.DEFER)
            is_charged = is_owed and not self._refund(ledger, entry, attempt)
            if block and verdict is Verdict.BLOCK:
                is_news, entry.caused_block = self.blocks.record(ledger, block), True
            elif block and verdict is Verdict.DEFER:
                self.blocks.defer(ledger, entry, block)
            if conclusion:
                ledger.close(entry, time.time(), *conclusion)
                ledger.last_block = None
            elif is_charged and entry.attempts >= self._context.settings.limits.attempts:
                why = f"it was cut short too often, last as {run.result}. {ending.text}".strip()
                self._fail(ledger, entry, Ending(ending.cause, why), Verdict.GIVE_UP)
            else:
                self._fail(ledger, entry, ending, verdict)
        level = logging.INFO if verdict in (Verdict.ANSWER, Verdict.REQUEUE) else logging.WARNING
        result = f"{run.result} ({run.detail})" if run.detail else run.result
        took, tokens = span(run.seconds), count(run.usage.tokens, "token")
        log.log(level, "Run of %s ended after %s and %s: %s", entry.id, took, tokens, result, extra=attempt.fields)
        return is_news

    def _refund(self, ledger: Ledger, entry: Entry, attempt: Attempt) -> bool:
        did_work = attempt.session.transcript.model_answered
        if not attempt.hands_over:  # Whoever asks for a handover limits those.
            if not policy.may_refund(entry, did_work):
                return False
            if did_work:
                entry.refunds += 1
            else:
                entry.idle_refunds += 1
        ledger.refund(entry.id, attempt.day)
        return True

    def _fail(self, ledger: Ledger, entry: Entry, ending: Ending, verdict: Verdict) -> None:
        if entry.cancelling:
            self._queue.fail(ledger, entry, "cancelled", "Cancelled while it ran. Part of its work may be done.")
        elif verdict is Verdict.RETRY:
            # After a crash the work is half done, and later messages may build on it.
            delay = policy.back_off(self._context.settings.limits, entry.attempts)
            ledger.back_off(entry.id, time.time(), delay, holds_place=ending.cause is Cause.CRASH)
        elif verdict in (Verdict.REFUSE, Verdict.GIVE_UP):
            refused = verdict is Verdict.REFUSE
            why = (
                f"Refused: {ending.text}"
                if refused
                else f"Gave up after {count(entry.attempts, 'attempt')}: {ending.text}"
            )
            if entry.source == PEOPLE:
                self._queue.fail(ledger, entry, "refused" if refused else "gave_up", why)
            else:
                conclusion: Conclusion = self._context.sources[entry.source].give_up(entry, why)
                ledger.close(entry, time.time(), *conclusion)
