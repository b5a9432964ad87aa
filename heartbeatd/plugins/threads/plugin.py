"""Makes a thread one conversation: a chain of sessions, each a fork of the last one that ended well."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from heartbeatd.base.events import Event
from heartbeatd.claude.home import private_holding
from heartbeatd.claude.launch import Fork, LaunchPlan
from heartbeatd.mail import threads
from heartbeatd.mail.events import Closed
from heartbeatd.mail.history import Record
from heartbeatd.mail.ledger import PEOPLE, Entry
from heartbeatd.mail.message import THREAD_AFTER, Message
from heartbeatd.mail.pooled import original_id
from heartbeatd.plugins.threads import steering
from heartbeatd.plugins.threads.follow_up import take_up
from heartbeatd.plugins.threads.start import GONE, Start, start_of
from heartbeatd.plugins.threads.turn import Turn
from heartbeatd.store.fence import NO_FENCE
from heartbeatd.supervisor.events import CannotFork, PlanChanged, RunStarted
from heartbeatd.supervisor.plugin import Plugin, RunPlugin
from heartbeatd.supervisor.run import Run
from heartbeatd.supervisor.services import Services

_FOLLOW_UP_LIKELY_FOR = 15 * 60


class ThreadsPlugin(Plugin):
    """The queue keeps each thread's last exchanges and its last good run. This starts the next run from them."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._unusable: set[str] = set()  # Sessions that Claude Code would not fork.
        self._follow_up: Entry | None = None  # Stands for the message that is likely to come next.
        self._quiet: asyncio.TimerHandle | None = None
        services.events.subscribe(Event, self._on_event)

    def answer_in_turn(self, message: Message) -> str | None:
        if message.new and not (message.content.strip() or message.outside):
            return "The next message starts a new conversation."
        return None

    def answer_together(self, entry: Entry) -> list[Message]:
        if self.services.settings.threads.busy != "steer":
            return []
        return self.services.queue.open_now(steering.joining(self.services.queue, entry))

    def goes_on_from(self, entry: Entry, earlier: Entry) -> bool:
        message = entry.message
        if self.services.settings.threads.context != "resume" or not message.thread or message.new:
            return False
        return message.thread in (earlier.message.thread, THREAD_AFTER + original_id(earlier.id))

    def prepare(self, entry: Entry | None, plan: LaunchPlan) -> LaunchPlan:
        plan = replace(plan, is_steerable=self.services.settings.threads.busy == "steer")
        if not entry:
            return plan
        take_up(self.services, entry.message)
        point = self._start_of(entry).point
        return replace(plan, fork=Fork(point.id, Path(point.transcript))) if point else plan

    def expects(self) -> Entry | None:
        return self._follow_up

    def begin(self, run: Run) -> RunPlugin | None:
        if not run.entry.message.thread:
            return None
        start = self._start_of(run.entry)
        if run.launch.fork:  # Since it was launched, the transcript may have gone, or `reset_after` passed.
            runs = (*run.entry.runs, self._thread(run.entry.message).last_run)
            start = Start(next((each for each in runs if each and each.id == run.launch.fork.session), None))
        elif start.point:
            start = Start(why_afresh=GONE)
        return Turn(self.services, run, start)

    def _start_of(self, entry: Entry) -> Start:
        if not entry.message.thread:
            return Start()
        return start_of(entry, self._thread(entry.message), self.services.settings.threads, self._unusable, time.time())

    def _thread(self, message: Message) -> threads.Thread:
        return threads.load_thread(self.services.paths.threads, message.thread)

    def _on_event(self, event: Event) -> None:
        match event:
            case CannotFork(session):
                self._unusable.add(session)
            case RunStarted(entry) if entry.source == PEOPLE:
                self._expect(None)
            case Closed(record) if record.message.thread and record.runs:
                self._remove_old_forks(record)
                if self.services.settings.threads.context == "resume":
                    self._expect(Entry(Message("", "", thread=record.message.thread, model=record.message.model)))

    def _expect(self, follow_up: Entry | None) -> None:
        if self._quiet:
            self._quiet.cancel()
        self._follow_up = follow_up
        if follow_up:
            self._quiet = asyncio.get_running_loop().call_later(_FOLLOW_UP_LIKELY_FOR, self._expect, None)
        self.services.events.publish(PlanChanged())

    def _remove_old_forks(self, record: Record) -> None:
        """The newest holds all that they do. Their other files stay, since it may name a large tool result in them."""
        with suppress(OSError):  # Retention gets what is missed here.
            newest = self._thread(record.message).last_run
            if newest and newest.id in (run.id for run in record.runs):
                home = private_holding(transcript := Path(newest.transcript), self.services.paths.private_home)
                for id in {id for run in record.runs for id in (run.id, run.forked)} - {newest.id, ""}:
                    with (home.fence if home else NO_FENCE).place(transcript.with_name(f"{id}.jsonl")) as place:
                        place.unlink(missing_ok=True)
