"""The gateway in a sandbox, driven only as a user can drive it."""

import hmac
import http.client
import json
import re
import signal
from typing import NamedTuple

from heartbeatd.base.paths import program
from heartbeatd.testing.sandbox import write_toml

TOKEN = "made-up-http-token"
HTTP = {"listen": "127.0.0.1:0", "token": TOKEN, "agent": "coder"}
WHSEC = "whsec_bWFkZS11cC1zaWduaW5nLXNlY3JldA=="
GITHUB = {"kind": "github", "secret": "made-up-secret", "events": ["issues.opened", "push"], "prompt": "Triage this"}
CHATS = ("discord", "slack", "telegram")


class Answer(NamedTuple):
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Gateway:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.wait_for = sandbox.wait_for
        self.state = sandbox.home / ".local/state/heartbeat-gateway"
        self.settings = {}
        self.process = None

    def add_agent(self, name="coder", **settings):
        """An agent with no daemon, which is all that the gateway needs."""
        for folder in (self.sandbox.state(name), self.sandbox.workspace(name)):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.sandbox.configure(name, **settings)

    def configure(self, delivery=None, **settings):
        """Replace its settings. Retries are quick unless a test says otherwise."""
        assert all("api_url" in settings[name] for name in CHATS if name in settings), "it would call the real service"
        self.settings = {"delivery": {"retry_delay": "50ms", **(delivery or {})}, **settings}
        write_toml(self.sandbox.config / "gateway.toml", self.settings)
        return self

    def spawn(self, env=None, descriptors=None):
        limited = ["prlimit", f"--nofile={descriptors}"] if descriptors else []
        self.process = self.sandbox.spawn("gateway", [*limited, program("heartbeat-gateway")], env)
        return self.process

    def start(self, env=None, connected=True, descriptors=None, **settings):
        if settings:
            self.configure(**settings)
        awaited = [" is ready", *(f"Connected to {name}" for name in CHATS if connected and name in self.settings)]
        before = len(self.log)
        self.spawn(env, descriptors)
        self.wait_for(lambda: self.process.poll() is not None or all(each in self.log[before:] for each in awaited))
        assert self.process.poll() is None, self.log
        return self

    def stop(self):
        return self.sandbox.stop(self.process)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def reload(self, **settings):
        before = len(self.log)
        self.configure(**settings)
        self.process.send_signal(signal.SIGHUP)
        self.wait_for(lambda: re.search(" is ready|last good settings", self.log[before:]))

    def ctl(self, *arguments, **options):
        return self.sandbox.ctl("gateway", *arguments, **options)

    def status(self):
        return json.loads(self.ctl("status", "--json").stdout)

    def set_aside(self, number=1):
        """What was set aside, oldest first, once there is that much."""
        self.wait_for(lambda: len(list(self.state.glob("set-aside/*.json"))) >= number)
        return sorted(self.status()["set_aside"], key=lambda each: each["queued"])

    def drained(self):
        self.wait_for(lambda: not list(self.state.glob("queue/*.json")))

    def write(self, route, content, agent="coder", **fields):
        """Append to an agent's outbox, as the agent might."""
        channel, _, channel_id = route.partition(":")
        line = {"action": "send", "channel": channel, "channelId": channel_id, "content": content, **fields}
        self.append(json.dumps(line) + "\n", agent)

    def append(self, data, agent="coder"):
        with (self.sandbox.state(agent) / "outbox.jsonl").open("ab") as outbox:
            outbox.write(data.encode() if isinstance(data, str) else data)

    def inbox(self, number=0, agent="coder"):
        """An agent's inbox, once it has that many lines."""
        path = self.sandbox.state(agent) / "inbox.jsonl"

        def read():
            return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []

        self.wait_for(lambda: len(read()) >= number)
        return read()

    def request(self, path, body=None, token=TOKEN, **headers):
        """A dict is sent as JSON. In a header's name, write _ for -."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=90)
        try:
            connection.request("GET" if body is None else "POST", path, body, headers)
            answer = connection.getresponse()
            return Answer(answer.status, dict(answer.headers), answer.read().decode())
        finally:
            connection.close()

    @property
    def port(self):
        return int(re.findall(r"Listening on \S+ port (\d+)", self.log)[-1])

    @property
    def log(self):
        return self.sandbox.log("gateway")


def from_github(gateway, event, payload, delivery="d1", secret=GITHUB["secret"]):
    body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    signature = f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}"
    headers = {"X_Hub_Signature_256": signature, "X_GitHub_Event": event, "X_GitHub_Delivery": delivery}
    return gateway.request("/hooks/github", body, token=None, **headers)
