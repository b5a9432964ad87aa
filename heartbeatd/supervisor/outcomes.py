"""What becomes of an entry after a run: it is answered, tried again, given up, or waits for a block to end."""

import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import cast

from msgspec.structs import replace

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.text import count, span
from heartbeatd.claude import versions
from heartbeatd.claude.ending import Cause, Ending
from heartbeatd.claude.environment import home_of
from heartbeatd.claude.errors import CannotLaunch
from heartbeatd.claude.transcript import progress_in
from heartbeatd.mail import outbox
from heartbeatd.mail.history import RunRecord
from heartbeatd.mail.ledger import PEOPLE, Block, Entry, Ledger
from heartbeatd.mail.unusable import cause_of
from heartbeatd.supervisor import policy
from heartbeatd.supervisor.blocks import Blocks
from heartbeatd.supervisor.events import Requeued
from heartbeatd.supervisor.plugin import Chores, Conclusion, Source
from heartbeatd.supervisor.policy import Decision
from heartbeatd.supervisor.run import Run
from heartbeatd.supervisor.services import Services
from heartbeatd.supervisor.sessions import Sessions, Stopping, usage_in

log = logging.getLogger(__name__)


class Outcomes:
    """Asks `policy` what to do about a run's ending, and commits that."""

    def __init__(self, services: Services, sessions: Sessions, blocks: Blocks, sources: Mapping[str, Source]) -> None:
        self._services = services
        self._queue = services.queue
        self._sessions = sessions
        self._blocks = blocks
        self._sources = sources

    async def settle(self, run: Run, ending: Ending) -> None:
        decision, block = await self._decide(run.entry.id, ending)
        if too_old := self._block_for_version(run, ending, decision):
            decision, block = Decision.BLOCK, too_old
        is_news = await self._services.retry_until_written(partial(self._commit, run, ending, decision, block))
        with suppress(OSError):  # The daemon reports it and tries again.
            self._queue.flush()
        if decision is not Decision.CARRY_ON and self._queue.ledger.find(run.entry.id):
            self._services.events.publish(Requeued(ending))
        if block and decision is Decision.BLOCK:
            self._blocks.began(block, is_news)
        elif ending.cause is Cause.UNUSED:
            self._sessions.check_starts(ending.text)

    async def put_off(self, id: str, why: str) -> None:
        """For a chore whose session cannot start. A message's may well start, so it blocks nothing."""

        def commit() -> None:
            with self._queue.change() as ledger:
                if entry := ledger.find(id):
                    self._fail(ledger, entry, Ending(Cause.UNUSED, why), Decision.PUT_OFF)

        log.warning("Cannot start a session for %s: %s", id, why, extra={"message_id": id})
        self._sessions.discard_spare()
        await self._services.retry_until_written(commit)

    def recover(self) -> None:
        """An entry that is marked as running was cut off by a crash, which may have been its own doing."""
        settings, ending = self._services.settings, Ending(Cause.CRASH, "the daemon died during the run")
        for id in [entry.id for entry in self._queue.ledger.entries if entry.running]:
            log.warning("The daemon died during a run of %s", id, extra={"message_id": id})
            with self._queue.change() as ledger:
                entry = ledger.entry(id)
                record = self._with_its_usage(replace(entry.runs[-1], result=ending.cause.value, detail=ending.text))
                if entry.cancelling and record.usage.tokens and settings.threads.context == "resume":
                    record = replace(record, knows={})  # A cancelled run stays in its conversation.
                ledger.finish(id, record, settings.day(record.started))
                self._fail(ledger, entry, ending, policy.judge(ending, None, entry.attempts, settings.limits))

    async def _decide(self, id: str, ending: Ending) -> tuple[Decision, Block | None]:
        """Probes tell a bad message from an outage, and an outage of the entry's own model from one of all."""
        entry, settings = self._queue.ledger.entry(id), self._services.settings
        if entry.is_chore:
            return policy.judge_chore(ending, entry.attempts, settings.limits), None
        model, probe = entry.message.model, None
        try:
            if policy.needs_probe(ending, entry) and not entry.cancelling:
                probe = await self._sessions.probe(model)
            decision = policy.judge(ending, probe, entry.attempts, settings.limits)
            if decision is not Decision.BLOCK:
                return decision, None
            outage = (probe and policy.outage_shown_by(probe)) or ending
            if model not in ("", settings.claude.model) and outage.cause in policy.OF_ONE_MODEL:
                if outage_of_all := policy.outage_shown_by(await self._sessions.probe()):
                    outage = outage_of_all
                else:
                    decision = Decision.REFUSE if outage.cause is Cause.MODEL else Decision.DEFER
        except Stopping:
            return Decision.REQUEUE, None
        except CannotLaunch as error:
            return Decision.BLOCK, self._blocks.describe(error.cause, str(error))
        except OSError as error:
            return Decision.BLOCK, self._blocks.describe(cause_of(error), describe(error))
        return decision, self._blocks.describe(outage.cause, outage.text, outage.resets_at)

    def _block_for_version(self, run: Run, ending: Ending, decision: Decision) -> Block | None:
        if run.entry.is_chore or not policy.may_blame_version(ending, decision):
            return None
        why = versions.shortfall(versions.version_in(run.progress.version), self._services.settings)
        return self._blocks.describe("version", f"{why}. A run failed: {ending.text}") if why else None

    def _commit(self, run: Run, ending: Ending, decision: Decision, block: Block | None) -> bool:
        """Says whether the block, if there is one, is news."""
        conclusion = self._conclude(run, ending.text) if decision is Decision.ANSWER else None
        record = run.record
        if ending.cause is Cause.OUTAGE and not block:
            record = replace(record, result="api_error")
        is_news = False
        with self._queue.change() as ledger:
            entry = ledger.entry(run.entry.id)
            ledger.finish(entry.id, record, run.day)
            is_out_of_refunds = decision in policy.REFUNDED and not self._refund(ledger, entry, run)
            if block and decision is Decision.BLOCK:
                is_news, entry.caused_block = self._blocks.record(ledger, block), True
            elif block and decision is Decision.DEFER:
                self._blocks.defer(ledger, entry, block)
            if decision is Decision.CARRY_ON:
                entry.attempts -= 1
                ledger.unsent += run.approvals.report()
            if conclusion:
                self._close(ledger, entry, conclusion)
                ledger.last_block = None
            elif is_out_of_refunds and entry.attempts >= self._services.settings.limits.attempts:
                why = f"it was cut short too often, last as {record.result}. {ending.text}".strip()
                self._fail(ledger, entry, Ending(ending.cause, why), Decision.GIVE_UP)
            else:
                self._fail(ledger, entry, ending, decision)
        level = logging.INFO if decision in (Decision.ANSWER, Decision.CARRY_ON, Decision.REQUEUE) else logging.WARNING
        result = f"{record.result} ({record.detail})" if record.detail else record.result
        took, tokens = span(record.seconds), count(record.usage.tokens, "token")
        log.log(level, "Run of %s ended after %s and %s: %s", entry.id, took, tokens, result, extra=run.log_fields)
        return is_news

    def _conclude(self, run: Run, reply: str) -> Conclusion:
        entry = run.entry
        if entry.source != PEOPLE:
            return self._sources[entry.source].conclude(entry, reply, run.record)
        if sent := [text for record in (*entry.attempts_since_steering, run.record) for text in record.sent]:
            reply, closing = "\n".join(sent), outbox.answer(run.message, "reply", "", action="done")
        else:
            reply = run.revised(reply)
            closing = outbox.answer(run.message, "reply", reply)
        return Conclusion("reply", reply, [*run.approvals.report(), closing])

    def _close(self, ledger: Ledger, entry: Entry, conclusion: Conclusion) -> None:
        """Of messages that were answered together, the last gets the reply and the runs."""
        *earlier, last = ledger.with_those_that_joined(entry)
        if earlier:
            last.runs, entry.runs = entry.runs, []
        for each in earlier:
            line = outbox.answer(each.message, "reply", "", merged_into=last.id)
            ledger.close(each, time.time(), "reply", "", [line], merged_into=last.id)
        ledger.close(last, time.time(), *conclusion)

    def _refund(self, ledger: Ledger, entry: Entry, run: Run) -> bool:
        """Give the attempt back, unless the entry has had too many back."""
        did_work = run.progress.model_answered
        if not (run.hands_over or run.gave_way):  # Handovers have their own limit, and giving way needs none.
            if not policy.may_refund(entry, did_work):
                return False
            if did_work:
                entry.refunds += 1
            else:
                entry.idle_refunds += 1
        ledger.refund(entry.id, run.day)
        return True

    def _fail(self, ledger: Ledger, entry: Entry, ending: Ending, decision: Decision) -> None:
        if entry.cancelling:
            for each in ledger.with_those_that_joined(entry):
                self._queue.fail(ledger, each, "cancelled", "Cancelled while it ran. Part of its work may be done.")
        elif decision is Decision.RETRY:
            # After a crash the work is half done, and later messages may build on it.
            delay = policy.retry_delay(self._services.settings.limits, entry.attempts)
            ledger.back_off(entry.id, time.time(), delay, holds_place=ending.cause is Cause.CRASH)
        elif decision is Decision.PUT_OFF:
            ledger.close(entry, time.time(), *cast(Chores, self._sources[entry.source]).put_off(entry, ending.text))
        elif decision is Decision.REFUSE:
            self._give_up(ledger, entry, "refused", f"Refused: {ending.text}")
        elif decision is Decision.GIVE_UP:
            self._give_up(ledger, entry, "gave_up", f"Gave up after {count(entry.attempts, 'attempt')}: {ending.text}")

    def _give_up(self, ledger: Ledger, entry: Entry, reason: str, why: str) -> None:
        if entry.source == PEOPLE:
            for each in ledger.with_those_that_joined(entry):
                self._queue.fail(ledger, each, reason, why)
        else:
            ledger.close(entry, time.time(), *self._sources[entry.source].give_up(entry, why))

    def _with_its_usage(self, record: RunRecord) -> RunRecord:
        with suppress(HeartbeatError):
            home = home_of(self._services.paths, self._services.settings)
            if path := home.transcript_of(record.id):
                forked_from = home.transcript_of(record.forked) if record.forked else None
                return replace(record, transcript=str(path), usage=usage_in(progress_in(path, forked_from, home.fence)))
        return record
