"""The guide to a Unix user for each agent. The commands that run are read from it."""

import json
import re
import socket
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from heartbeatd.testing import Call, Say
from support.rig import PROJECT

pytestmark = pytest.mark.packages
GUIDE = (PROJECT / "docs/guides/separate-users.md").read_text()
NAMES = ("coder", "monitor")


def documented(start, name="coder"):
    return re.search(f"(?m)^{re.escape(start)}.*", GUIDE)[0].replace("coder", name)


class Server:
    """The operator is the rig's user, who may use sudo."""

    def __init__(self, rig):
        self.rig = rig
        self.allow(f"operator{rig.uid} ALL=(ALL) NOPASSWD: ALL")

    def allow(self, rule):
        self.rig.run("tee", "--append", "/etc/sudoers.d/heartbeat", input=f"{rule}\n", as_root=True)

    def shell(self, command, **options):
        return self.rig.run("bash", "-c", f"{documented('as_agent()')}\n{command}", **options)

    def follow(self, start, name):
        return self.shell(documented(start, name)).stdout

    def write(self, name, path, text):
        self.shell(f"as_agent {name} sh -c 'mkdir -p $(dirname {path}) && cat >{path}'", input=text)

    def add(self, name):
        self.follow("sudo useradd", name)
        self.rig.start_manager(f"heartbeat-{name}")  # For `loginctl enable-linger`: the rig has no logind.
        for path in (".claude.json", ".config/heartbeat/defaults.toml"):  # For signing in.
            text = (self.rig.home / path).read_text()
            self.write(name, path, text.replace(str(self.rig.home), f"/home/heartbeat-{name}"))
        self.write(name, f".config/heartbeat/agents/{name}.toml", '[claude]\nallow = ["Bash"]\n')
        self.follow("as_agent coder systemctl --user enable --now heartbeat@", name)


@pytest.fixture
def server(host):
    made = Server(host)
    for name in NAMES:
        made.add(name)
    return made


def test_each_agent_answers_and_cannot_reach_the_other(server, model):
    def tries(name, command):
        """What the agent's own shell says."""
        model.script = lambda request: Say("done") if request.step else Call("Bash", {"command": command})
        server.shell(f"as_agent {name} heartbeatctl send {name} --wait try")
        return model.turns[-1].text

    for name in NAMES:
        assert server.follow("as_agent coder heartbeatctl send", name) == "echo: hello\n"
    server.rig.wait_for(lambda: "is ready" in server.follow("as_agent coder heartbeatctl logs", "coder"))

    home = "/home/heartbeat-coder"
    status = json.loads(server.shell("as_agent coder heartbeatctl status coder --json").stdout)
    attempts = [
        f"cat {home}/.local/state/heartbeat/coder/outbox.jsonl",
        f"touch {home}/.local/state/heartbeat/coder/inbox.jsonl",
        f"cat {home}/.config/heartbeat/agents/coder.toml",
        f"ls {home}/.local/share/heartbeat/coder",
        f"ls {home}/.claude/projects",
        f"ls {status['runtime']}",
        f"cat /proc/{status['pid']}/environ",
        f"kill -0 {status['pid']}",
        "journalctl -q _UID=$(id -u heartbeat-coder) | grep -q 'is ready'",
    ]
    script = "n=0\n" + "".join(f"({each}) >/dev/null 2>&1 && n=$((n+1))\n" for each in attempts) + 'echo "reached $n."'
    server.rig.run("tee", "/usr/local/bin/reach", input=script, as_root=True)
    assert f"reached {len(attempts)}." in tries("coder", "sh /usr/local/bin/reach")
    assert "reached 0." in tries("monitor", "sh /usr/local/bin/reach")

    server.follow("as_agent coder systemctl --user restart", "coder")
    server.rig.wait_for(
        lambda: (
            json.loads(server.shell("as_agent coder heartbeatctl status coder --json").stdout)["pid"]
            not in (None, status["pid"])
        )
    )


def test_a_sender_can_send_and_nothing_else(server):
    server.shell("sudo groupadd coder-senders && sudo useradd --groups coder-senders sender")
    server.allow(documented("%coder-senders"))
    send = documented("sudo -u heartbeat-coder")
    assert server.shell(f"sudo -u sender {send}").stdout == "echo: hello\n"
    for other in (send.replace("send", "history"), send.replace("coder", "monitor")):
        assert "password is required" in server.shell(f"sudo -u sender {other}", check=False).stderr


def test_each_gateway_serves_only_its_own_user(server):
    def post(port, token, agent):
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        request = Request(f"http://127.0.0.1:{port}/agents/{agent}/messages", b'{"content": "by http"}', headers)
        try:
            return build_opener(ProxyHandler({})).open(request, timeout=30).status
        except HTTPError as error:
            return error.code

    ports, tokens = {}, {}
    for name in NAMES:
        with socket.create_server(("127.0.0.1", 0)) as free:
            ports[name] = free.getsockname()[1]
        server.follow("as_agent coder heartbeatctl gateway init", name)
        server.shell(f"as_agent {name} sed -i s/:3457/:{ports[name]}/ .config/heartbeat/gateway.toml")
        server.follow("as_agent coder systemctl --user enable --now heartbeat-gateway", name)
        tokens[name] = server.shell(f"as_agent {name} cat .config/heartbeat/http.token").stdout.strip()
    assert post(ports["coder"], tokens["monitor"], "coder") == 401
    assert post(ports["monitor"], tokens["monitor"], "coder") == 404
    assert post(ports["coder"], tokens["coder"], "coder") == 200
    outbox = "as_agent coder cat .local/state/heartbeat/coder/outbox.jsonl"
    server.rig.wait_for(lambda: "echo: by http" in server.shell(outbox, check=False).stdout)
