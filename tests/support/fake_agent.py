"""An agent in this process: the real supervisor, queue, mailboxes and plug-ins, with fake sessions and a fake clock.

Nothing happens except inside `wait_for` and `wait`, and the clock jumps over every wait, so an hour costs nothing.
"""

import asyncio
import json
import os
import selectors
import sys
import time

from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import load_settings
from heartbeatd.daemon.inbox_reader import InboxReader
from heartbeatd.daemon.outbox_writer import OutboxWriter
from heartbeatd.daemon.settings import LiveSettings
from heartbeatd.daemon.status import StatusWriter
from heartbeatd.mail.commands import queue_commands
from heartbeatd.mail.status import live_status
from heartbeatd.plugins.built_in import built_in
from heartbeatd.plugins.schedule import plugin as schedule
from heartbeatd.setup.workspace import initialise
from heartbeatd.store import durable, records
from heartbeatd.store.watch import Watcher
from heartbeatd.supervisor import supervisor
from heartbeatd.supervisor.events import SettingsChanged
from heartbeatd.supervisor.services import Services
from heartbeatd.system.notify import Notifier
from heartbeatd.testing.sandbox import write_toml
from support.agent import CLOSING
from support.fake_session import FakeSession, echo

HOUR, DAY = 3600, 86400


class FakeAgent:
    """Driven much like `Agent`. It starts no process, so gates, pings and event hooks need the real daemon."""

    def __init__(self, monkeypatch):
        self.paths = AgentPaths("coder")
        self.state = self.paths.state
        self.workspace = self.paths.default_workspace
        self.script = echo
        self.start_seconds = 0  # Of a session.
        self.sessions = []
        self.now = (time.time() // DAY + 1.5) * DAY  # Noon tomorrow, so that no file seems to be from the future.
        self._loop = None
        monkeypatch.setattr(time, "time", lambda: self.now)
        monkeypatch.setattr(time, "monotonic", lambda: self.now - 1_700_000_000)
        monkeypatch.setattr(durable.Disk, "fsync", lambda *_: None)
        for module in (supervisor, schedule):
            monkeypatch.setattr(module, "on_clock_jump", lambda listener: None)

    def configure(self, claude=None, **settings):
        """Replace its settings. Any program will do as Claude Code, since none is started."""
        claude = {"command": sys.executable, **(claude or {})}
        write_toml(self.paths.settings, {"timezone": "UTC", "claude": claude, **settings})
        initialise(self.paths)
        return self

    def start(self, **settings):
        if settings or not self.state.exists():
            self.configure(**settings)
        self._loop = _Loop()
        self._life = self._loop.create_task(self._live())
        self._settle()
        return self

    def stop(self):
        self.supervisor.stop()
        self.wait_for(self._life.done)
        self.kill()

    def kill(self):
        """End every loop wherever it stands."""
        if loop := self._loop:
            self._loop = None
            while tasks := asyncio.all_tasks(loop):
                for task in tasks:
                    task.cancel()
                loop.run_forever()
            loop.close()

    def reload(self, **settings):
        self.configure(**settings)._settings.reload()
        self.services.events.publish(SettingsChanged())
        self._settle()

    @property
    def handlers(self):
        handlers = queue_commands(self.services.queue, daemon_runs=True)
        for plugin in self._plugins:
            handlers.update(plugin.commands())
        return handlers

    def command(self, verb, **arguments):
        """A command of the queue's or of a plug-in's, as heartbeatctl sends it."""
        result = self.handlers[verb](**arguments)
        self._settle()
        return result

    def wait_for(self, condition, within=HOUR):
        """The condition is looked at whenever the agent has come to rest."""
        give_up = self.now + within
        self._settle()
        while not (result := condition()):
            if self.now >= give_up:
                raise TimeoutError(f"gave up waiting after {within} s of the fake clock")
            self.now += min(self._loop.next_timer, give_up - self.now) + 1e-4
            self._settle()
        return result

    def wait(self, seconds):
        end = self.now + seconds
        self.wait_for(lambda: self.now >= end, seconds)

    def send(self, content, **fields):
        fields = {"id": content, "content": content, **fields}
        with (self.state / "inbox.jsonl").open("a") as inbox:
            inbox.write(json.dumps(fields) + "\n")
        return fields["id"]

    def ask(self, content, **fields):
        return self.closing(self.send(content, **fields))

    def lines(self, *kinds):
        outbox = self.state / "outbox.jsonl"
        lines = outbox.read_bytes().splitlines() if outbox.is_file() else []
        whole = filter(None, (records.decode_line(line, dict) for line in lines))
        return [line for line in whole if not kinds or line["kind"] in kinds]

    def texts(self, *kinds):
        return [line["content"] for line in self.lines(*kinds)]

    def closing(self, id, within=HOUR):
        return self.wait_for(lambda: [line for line in self.lines(*CLOSING) if line["reply_to"] == id], within)[0]

    def closed(self, number, within=HOUR):
        return self.wait_for(lambda: len(lines := self.lines(*CLOSING)) >= number and lines, within)

    def results(self, id):
        """How each run of a closed entry ended."""
        (record,) = self.services.queue.history.find(id)
        return [run.result for run in record.runs]

    def status(self):
        self._settle()
        return live_status(self.paths.status)

    def until(self, state):
        return self.wait_for(lambda: (status := self.status()).state == state and status)

    @property
    def turns(self):
        """The sessions that were given a brief, other than probes."""
        return [session for session in self.sessions if session.brief and not session.launch.is_probe]

    @property
    def probes(self):
        return [session for session in self.sessions if session.brief and session.launch.is_probe]

    def _settle(self):
        self._loop.run_forever()
        if self._life.done():
            self._life.result()  # A loop that failed fails the test.

    def _start_session(self, launch):
        self.sessions.append(FakeSession(self.paths, launch, lambda session: self.script(session), self.start_seconds))
        return self.sessions[-1]

    async def _live(self):
        self._settings = settings = LiveSettings(self.paths, load_settings(self.paths), {})
        self.services = services = Services.open(self.paths, settings.current, children=None)
        self._plugins = plugins = built_in(services)
        self.supervisor = supervisor.Supervisor(services, plugins, self._start_session, lambda: False)
        watcher = Watcher()
        status = StatusWriter(services, plugins, self.supervisor, settings, Notifier())
        status.write()
        parts = (InboxReader(services, watcher, plugins), OutboxWriter(services, watcher), status, *plugins)
        try:
            async with asyncio.TaskGroup() as group:
                loops = [group.create_task(part.run()) for part in parts]
                await self.supervisor.run()
                await self.supervisor.sessions.close()
                for loop in loops:
                    loop.cancel()
        finally:
            watcher.close()
            os.close(status.file._fd)  # With its lock, as the end of a process would.


class _Loop(asyncio.SelectorEventLoop):
    """It stops where another would sleep, and has no threads."""

    def __init__(self):
        loop = self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout):
                events = super().select(0)
                if not events and timeout != 0:
                    loop.next_timer = DAY if timeout is None else timeout
                    loop.stop()
                return events

        super().__init__(Selector())
        self._clock_resolution = 1e-6  # The default is lost in rounding, so a timer for exactly now would never run.

    def run_in_executor(self, executor, function, *arguments):
        future = self.create_future()
        future.set_result(function(*arguments))
        return future
