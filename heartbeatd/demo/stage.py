"""Starts the demo's daemons and gateway, and keeps a run under way and an approval waiting."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import program
from heartbeatd.client.agent import Client
from heartbeatd.demo import agents, script
from heartbeatd.demo.past import Past
from heartbeatd.demo.story import STORIES
from heartbeatd.mail.message import WEB_PAGE
from heartbeatd.mail.status import live_status
from heartbeatd.testing import Sandbox, ScriptedModel
from heartbeatd.testing.sandbox import write_toml

_STANDING = {"deployer": ("releases", script.DEPLOY), "researcher": ("search", script.COMPARE)}
_REST = 20  # Seconds that a visitor has to see how such a run ended.
_PATIENCE = 120


@contextmanager
def staged(port: int = 0) -> Iterator["Stage"]:
    """Meanwhile this process has the throwaway environment too, so that the package finds the demo's files."""
    with (
        tempfile.TemporaryDirectory(prefix="heartbeat-demo-") as root,
        ScriptedModel(script.answer) as model,
        Sandbox(Path(root), model) as sandbox,
        mock.patch.dict(os.environ, sandbox.env, clear=True),
    ):
        stage = Stage(sandbox)
        try:
            stage.start(port)
            yield stage
        finally:
            stage.begin_to_stop()


class Stage:
    """The running demo."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._last_busy = dict.fromkeys(_STANDING, time.monotonic())

    def start(self, port: int) -> None:
        if not shutil.which("git"):
            raise HeartbeatError("cannot start the demo: its branch to review needs git. Install git")
        http = {"listen": f"127.0.0.1:{_free(port)}"}
        write_toml(self.sandbox.config / "gateway.toml", {"http": http, "web": {"enabled": True}})
        for name, tell in STORIES.items():
            agents.set_up(self.sandbox, name)
            tell(past := Past(name, time.time()))
            past.save()
        agents.make_repository(self.sandbox, self.sandbox.workspace("coder"))
        fix = _send("coder", "discounts", script.FIX)
        for name, (thread, text) in _STANDING.items():
            _send(name, thread, text)
        for name in STORIES:
            self._processes[name] = self.sandbox.spawn(name, [program("heartbeatd"), name])
        self._processes["gateway"] = self.sandbox.spawn("gateway", [program("heartbeat-gateway")])
        try:
            self.sandbox.wait_for(lambda: self._is_ready(fix), _PATIENCE)
        except TimeoutError as error:
            raise HeartbeatError(f"cannot start the demo: {error}") from None

    def link(self) -> str:
        return self.sandbox.ctl("web", "--print").stdout.splitlines()[-1]

    def tend(self) -> None:
        """To be called about once a second."""
        self._check_processes()
        self.sandbox.model.requests.clear()
        for name, (thread, text) in _STANDING.items():
            status = Client(name).status()
            if status.state != "idle" or status.queued:
                self._last_busy[name] = time.monotonic()
            elif time.monotonic() > self._last_busy[name] + _REST:
                self._last_busy[name] = time.monotonic()
                _send(name, thread, text, new=True)

    def begin_to_stop(self) -> None:
        """All at once, since the sandbox waits for each in turn."""
        for process in self._processes.values():
            process.terminate()

    def _is_ready(self, fix: str) -> bool:
        self._check_processes()
        asking = live_status(Client("deployer").paths.status)
        are_up = all(" is ready" in self.sandbox.log(name) for name in self._processes)
        return bool(are_up and asking and asking.approvals and any(Client("coder").history.find(fix)))

    def _check_processes(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                raise HeartbeatError(f"cannot go on with the demo: {name} ended.\n{self.sandbox.log(name)[-2000:]}")


def _send(name: str, thread: str, text: str, new: bool = False) -> str:
    return Client(name).send(text, channel=WEB_PAGE, channelId=thread, thread=thread, new=new)


def _free(port: int) -> int:
    try:
        with socket.create_server(("127.0.0.1", port)) as held:
            return int(held.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise HeartbeatError(f"cannot listen on port {port}: {error}. Choose another, or leave out --port") from None
