"""The real cycle, queue and state files on a fake clock. Only the supervisor's runs are stood in for."""

import asyncio
import selectors
import time
from datetime import datetime
from typing import NamedTuple

from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import load_settings
from heartbeatd.mail.events import QueueChanged
from heartbeatd.mail.history import RunRecord
from heartbeatd.plugins.schedule import plugin
from heartbeatd.plugins.schedule.plugin import SchedulePlugin
from heartbeatd.setup.workspace import initialise
from heartbeatd.store import durable
from heartbeatd.store.watch import Bell
from heartbeatd.supervisor.plugin import Conclusion
from heartbeatd.supervisor.services import Services
from heartbeatd.testing.sandbox import write_toml


class Ran(NamedTuple):
    source: str
    name: str
    local: datetime
    id: str


class Simulation:
    def __init__(self, monkeypatch, start, checklist=None, **settings):
        self.paths = AgentPaths("coder")
        write_toml(self.paths.settings, settings)
        initialise(self.paths)
        if checklist:
            (self.paths.default_workspace / "HEARTBEAT.md").write_text(checklist)
        self.settings = load_settings(self.paths)
        self.now = self.moment(start)
        self.runs = []
        self.requests = []
        self.run_seconds = 60
        self.blocked_until = 0
        self.reply = lambda entry: "TASK_DONE" if entry.source == "task" else "HEARTBEAT_OK"
        monkeypatch.setattr(time, "time", lambda: self.now)
        monkeypatch.setattr(plugin, "on_clock_jump", lambda listener: None)
        monkeypatch.setattr(durable.Disk, "fsync", lambda *_: None)

    def moment(self, local):
        return datetime.fromisoformat(local).replace(tzinfo=self.settings.zone).timestamp()

    def times(self, name):
        return [run.local.strftime("%m-%d %H:%M") for run in self.runs if name in (run.source, run.name)]

    def live(self, until, meanwhile=None):
        """One life of the daemon. It ends without warning, wherever it stands."""
        seconds = (self.moment(until) if isinstance(until, str) else until) - self.now
        with asyncio.Runner(loop_factory=lambda: _Loop(self)) as runner:
            runner.run(self._live(seconds, meanwhile))
        return self

    def down_until(self, local):
        self.now = self.moment(local)
        return self

    def jump_to(self, local):
        """A suspend, or a clock that is set, while the daemon runs."""
        self.now = self.moment(local)
        self.routine.reconsider()

    async def _live(self, seconds, meanwhile):
        services = Services.open(self.paths, lambda: self.settings, children=None)
        self.queue, self.routine = services.queue, SchedulePlugin(services, lambda: asyncio.sleep(0), run_gate=None)
        async with asyncio.TaskGroup() as group:
            loops = [group.create_task(loop) for loop in (self.routine.run(), self._supervise())]
            await (meanwhile() if meanwhile else asyncio.sleep(seconds))
            for loop in loops:
                loop.cancel()

    async def _supervise(self):
        queue, bell = self.queue, Bell()
        queue.events.subscribe(QueueChanged, bell.ring)
        await asyncio.sleep(self.blocked_until - self.now)
        while True:
            queue.flush()
            if not (entry := queue.next(self.now)):
                await bell.wait()
                continue
            source = self.routine.sources()[entry.source]
            conclusion = request = source.request(entry)
            if not isinstance(request, Conclusion):
                run, local = RunRecord("run", self.now, "model", result="replied"), self.settings.local(self.now)
                self.requests.append(request)
                await asyncio.sleep(self.run_seconds)
                self.runs.append(Ran(entry.source, entry.subject, local, entry.id))
                entry.runs, conclusion = [run], source.conclude(entry, self.reply(entry), run)
            with queue.change() as ledger:
                ledger.close(entry, self.now, *conclusion)


class _Loop(asyncio.SelectorEventLoop):
    """In place of sleeping, it moves the clocks on."""

    def __init__(self, simulation):
        self._elapsed = 0
        loop = self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout):
                step = timeout and timeout + 1e-4
                loop._elapsed += step
                simulation.now += step
                return []

        super().__init__(Selector())

    def time(self):
        return self._elapsed
