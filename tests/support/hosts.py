"""Throwaway homes with the pool `team`, and NATS servers on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from heartbeatd.mail.history import History
from heartbeatd.mail.status import live_status
from heartbeatd.testing import Sandbox
from support.gateway import Gateway
from support.rig import SYSTEM_PATH
from support.web import free_port

_TESTS = str(Path(__file__).parents[1])


class Host:
    """Its members are real daemons. Unless they are `real`, their sessions are those of `quick_member.py`."""

    def __init__(self, root, model, name, members=(), real=False):
        (root / name).mkdir()
        self.name, self.shared, self.real = name, root, real
        self.sandbox = Sandbox(root / name, model)
        self.sandbox.env["SSL_CERT_FILE"] = os.devnull
        self.wait_for, self.ctl = self.sandbox.wait_for, self.sandbox.ctl
        self.gateway = Gateway(self.sandbox)
        self.state = self.sandbox.state("team")
        self.members = dict.fromkeys(members)
        for member in members:
            self.configure(member)

    def configure(self, member, claude=None, **settings):
        claude = (claude or {}) | ({} if self.real else {"command": sys.executable, "approvals": "1m"})
        # A daemon marks only a workspace of its own making as trusted.
        add = self.sandbox.configure if self.real else self.gateway.add_agent
        add(member, claude=claude, tools={"enabled": True}, threads={"busy": "steer"}, **settings)

    def settings(self, patience="1m", members=None, **more):
        return {"pools": {"team": {"agents": list(members or self.members), "patience": patience}}, **more}

    def start(self, **settings):
        """All at once, since that is quicker."""
        for member in self.members:
            self.spawn(member)
        self.gateway.start(**self.settings(**settings))
        self.wait_for(lambda: all(self.states().get(member) == "idle" for member in self.members))
        return self

    def spawn(self, member):
        quick = [sys.executable, "-m", "support.quick_member", member, self.shared]
        real = [Path(sys.executable).with_name("heartbeatd"), member]
        self.members[member] = self.sandbox.spawn(member, real if self.real else quick, {"PYTHONPATH": _TESTS})

    def kill(self, member):
        self.members[member].kill()
        self.members[member].wait()

    def send(self, content, to="team", **fields):
        fields = {"id": content, "content": content, **fields}
        self.sandbox.append(to, json.dumps(fields) + "\n")
        return fields["id"]

    def lines(self, *kinds, of="team"):
        return [line for line in self.sandbox.outbox(of) if line.get("kind") in kinds]

    def closings(self):
        return Counter(line.get("reply_to") for line in self.lines("reply", "failure"))

    def closing(self, id):
        return self.wait_for(lambda: [each for each in self.lines("reply", "failure") if each.get("reply_to") == id])[0]

    def ask(self, content, **fields):
        return self.closing(self.send(content, **fields))

    def record(self, id, of="team"):
        return self.wait_for(lambda: next(History(self.sandbox.state(of) / "history").find(id), None))

    def status(self, of="team"):
        return live_status(self.sandbox.state(of) / "status.json")

    def states(self):
        return {member.name: member.state for member in status.members} if (status := self.status()) else {}

    def running(self, id):
        return self.wait_for(lambda: [run for run in getattr(self.status(), "running", ()) if run.id == id])[0]

    def release(self, name):
        (self.shared / f"released-{name}").touch()

    def runs(self, text):
        """The members that have begun a run for this text, on any host."""
        lines = (self.shared / "runs").read_text().splitlines() if (self.shared / "runs").exists() else []
        return [line.partition(" ")[0] for line in lines if line.endswith(f" {text!r}")]

    def close(self):
        for process in self.sandbox._processes:
            if self.real:
                process.send_signal(signal.SIGCONT)  # It may have been frozen.
                process.terminate()
            else:
                process.kill()
        self.sandbox.__exit__()


class NatsServer:
    def __init__(self, folder, configuration=""):
        folder.mkdir()
        self.folder, self.port, self.process = folder, free_port(), None
        self.url = f"nats://127.0.0.1:{self.port}"
        self.configuration = configuration

    def start(self):
        (file := self.folder / "server.conf").write_text(self.configuration)
        program = shutil.which("nats-server", path=SYSTEM_PATH)
        stores = [] if "store_dir" in self.configuration else ["-js", "-sd", self.folder / "store"]
        command = [program, "-c", file, "-a", "127.0.0.1", "-p", str(self.port), *stores]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, env={}, stdout=log, stderr=log)
        while self.process.poll() is None:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", self.port)):
                    return self
            time.sleep(0.02)
        raise AssertionError((self.folder / "log").read_text())

    def kill(self, wipe=False):
        if self.process:
            self.process.kill()
            self.process.wait()
        if wipe:
            shutil.rmtree(self.folder / "store")

    def settings(self, host, lease="1m", **more):
        return {"servers": [self.url], "host": host, "lease": lease, **more}


@contextmanager
def slow_line(port, bytes_a_second):
    """Yields another port that leads to this one."""

    def copy(source, target):
        with source, suppress(OSError):
            while data := source.recv(16384):
                target.sendall(data)
                time.sleep(len(data) / bytes_a_second)

    def serve():
        with suppress(OSError):
            while True:
                ends = listening.accept()[0], socket.create_connection(("127.0.0.1", port))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=copy, args=pair, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listening:
        threading.Thread(target=serve, daemon=True).start()
        yield listening.getsockname()[1]
        listening.shutdown(socket.SHUT_RDWR)
