"""One agent in a sandbox, which once set up is driven only as a user can drive it."""

import io
import json
import os
import signal
from contextlib import redirect_stdout, suppress
from unittest import mock

import psutil

from heartbeatd import cli
from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import load_settings
from heartbeatd.mail.history import History
from heartbeatd.mail.status import live_status
from heartbeatd.setup import workspace
from heartbeatd.testing import Say

CLOSING = ("reply", "failure")
# With these a short session takes about a sixth less processor time, and more memory.
FEWER_COLLECTIONS = {
    "BUN_GC_TIMER_DISABLE": "1",
    "BUN_JSC_largeHeapSize": "134217728",
    "BUN_JSC_percentCPUPerMBForEdenTimer": "0.00001",
    "BUN_JSC_percentCPUPerMBForFullTimer": "0.00001",
}


class Agent:
    def __init__(self, sandbox, name="coder", **claude):
        self.sandbox = sandbox
        self.model = sandbox.model
        self.name = name
        self.claude = claude
        self.state = sandbox.state(name)
        self.workspace = sandbox.workspace(name)
        self.wait_for = sandbox.wait_for
        self.process = None

    def configure(self, claude=None, limits=None, **settings):
        """Replace its settings, and set it up if it is new. Retries are quick unless a test says otherwise."""
        claude, limits = {**self.claude, **(claude or {})}, {"retry_delay": "200ms", **(limits or {})}
        self.sandbox.configure(self.name, claude=claude, limits=limits, **settings)
        if not self.state.exists():
            self._initialise()
        return self

    def init(self, *options):
        """Make it with `heartbeatctl init`, so that it has the settings that a new agent has."""
        self.ctl("init", *options)
        return self

    def _initialise(self):
        """What `heartbeatctl init` does, in the sandbox's environment but without the cost of a process."""
        with mock.patch.dict(os.environ, self.sandbox.env, clear=True):
            paths = AgentPaths(self.name)
            workspace.initialise(paths)
            workspace.trust(paths, load_settings(paths))

    def start(self, *options, env=None, **settings):
        if settings or not self.state.exists():
            self.configure(**settings)
        self.process = self.sandbox.start(self.name, *options, env=env)
        return self

    def stop(self):
        return self.sandbox.stop(self.process)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def reload(self, **settings):
        before = self.log.count(" settings")
        self.configure(**settings)
        self.process.send_signal(signal.SIGHUP)
        self.wait_for(lambda: self.log.count(" settings") > before)

    def ctl(self, verb, *arguments, **options):
        return self.sandbox.ctl(*verb.split(), self.name, *arguments, **options)

    def json(self, verb, *arguments):
        return json.loads(self.ctl(verb, *arguments, "--json").stdout)

    def append(self, data):
        self.sandbox.append(self.name, data)

    def send(self, content, **fields):
        """Append an inbox object, and return its id. By default that is the text itself."""
        fields = {"id": content, "content": content, **fields}
        self.append(json.dumps(fields) + "\n")
        return fields["id"]

    def ask(self, content, **fields):
        """Send a message and return its closing line."""
        return self.closing(self.send(content, **fields))

    def lines(self, *kinds):
        return [line for line in self.sandbox.outbox(self.name) if not kinds or line.get("kind") in kinds]

    def texts(self, *kinds):
        return [line["content"] for line in self.lines(*kinds)]

    def closing(self, id):
        return self.wait_for(lambda: [line for line in self.lines(*CLOSING) if line["reply_to"] == id])[0]

    def closed(self, number, timeout=60):
        """The closing lines, once there are that many."""
        return self.wait_for(lambda: len(lines := self.lines(*CLOSING)) >= number and lines, timeout)

    def record(self, id):
        self.wait_for(lambda: any(History(self.state / "history").find(id)))
        return self.json("show", id)

    def status(self):
        return self.json("status")

    def until(self, state):
        """It asks heartbeatctl only when that is worth it: a loop of those would take a whole core."""

        def is_reached():
            live = live_status(self.state / "status.json")
            return (not live or live.state == state) and (status := self.status())["state"] == state and status

        return self.wait_for(is_reached)

    @property
    def log(self):
        return self.sandbox.log(self.name)

    def sessions(self):
        """The daemon's live Claude Code processes."""
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.Error):
                if "--session-id" in child.cmdline():
                    found.append(child)
        return found

    def parked(self):
        """The parked session and its waiting hook, once there is one."""

        def find():
            for session in self.sessions():
                with suppress(psutil.Error):
                    for hook in session.children(recursive=True):
                        if "/release" in " ".join(hook.cmdline()) and not hook.children():
                            return session, hook
            return None

        return self.wait_for(find)


class QuickAgent(Agent):
    """For --quick: the commands that tests look things up with run in this process, which spares starting one."""

    def json(self, verb, *arguments):
        if verb not in ("status", "show", "history"):
            return super().json(verb, *arguments)
        printed = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
        with mock.patch.dict(os.environ, self.sandbox.env, clear=True), redirect_stdout(printed):
            assert not cli._run([verb, self.name, *arguments, "--json"])
        return json.loads(printed.buffer.getvalue())


def processes_in(home):
    """Every live process whose HOME is this one."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get("HOME") == str(home) and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def names_in(home):
    found = []
    for process in processes_in(home):
        with suppress(psutil.Error):
            found.append(process.name())
    return found


def held_until(gate, answer=None):
    """A script whose agent turns wait for a threading.Event."""

    def script(request):
        if request.has_tools:
            gate.wait(120)
        return answer or Say(f"echo: {request.message}")

    return script
