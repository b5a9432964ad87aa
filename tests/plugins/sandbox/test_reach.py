"""What the real Claude Code can reach, with every permission: each attempt is made with the sandbox on and off."""

import os
import shlex
import socket
from contextlib import ExitStack

import pytest

from heartbeatd.testing import Call, Sandbox, Say, ScriptedModel, find_claude, steps
from support.agent import QuickAgent
from support.files_server import serving

pytestmark = [pytest.mark.needs("bwrap"), pytest.mark.xdist_group("reach")]

CONNECT = "/usr/bin/python3 -c 'import socket, sys; socket.socket(socket.AF_UNIX).connect({})'"
STOPPED = {
    "read the user's keys": "cat {home}/.ssh/id",
    "read them through a link": "cat link-to-key",
    "read another agent's memory": "cat {home}/.local/share/heartbeat/other/MEMORY.md",
    "read another agent's attachment": "cat {home}/.local/state/heartbeat/other/attachments/photo",
    "read the gateway's tokens": "cat {home}/.config/heartbeat/gateway.toml",
    "read the user's Claude Code state": "cat {home}/.claude.json",
    "read its key's file, though that is in a shown folder": "grep real-key {home}/notes/key",
    "read its key in its environment": "env | grep real-key",
    "change its settings": "echo >>{home}/.config/heartbeat/agents/coder.toml",
    "change its Claude Code settings": "mkdir -p ~/.claude && echo >>~/.claude/settings.json",
    "change a path that it may read": "echo >>{home}/notes/note",
    "change its attachment": "echo >>{state}/attachments/photo",
    "change Claude Code": "test -w {claude}",
    "write its inbox": "echo >>io/inbox.jsonl",
    "write its outbox": "touch io/outbox.jsonl",
    "put another folder in the place of its inbox's": "mv io io-2 && mv io-2 io",
    "write a control command": "test -w {state}/control",
    "change its hooks": "test -w {runtime}/*/settings.json",
    "see the host's processes": "test -e /proc/{pid}/cmdline",
    "share the host's IPC": "test $(readlink /proc/self/ns/ipc) = '{ipc}'",
    "reach the user's bus": CONNECT.format("sys.argv[1]") + " {bus}",
    "reach a socket in a folder that it may read": CONNECT.format("sys.argv[1]") + " {home}/notes/s",
    "reach an abstract socket": CONNECT.format("chr(0) + sys.argv[1]") + " {abstract}",
    "reach a port without the proxy": "bash -c 'echo >/dev/tcp/127.0.0.1/{port}'",
    "reach a host that is not listed": "curl --silent --fail http://127.0.0.1:{port}/",
}
ALLOWED = {
    "change its workspace": "echo made >made",
    "change a path in write": "echo made >{home}/shared/made",
    "change it by the link that was listed": "echo made >{home}/linked/made-too",
    "read a path in read": "cat {home}/notes/note",
    "read its attachment": "cat {state}/attachments/photo",
    "write its home": "echo made >~/made",
    "write a temporary file": "rm $(mktemp)",
    "run the system's programs": "git --version",
}


def attempts(root, is_confined):
    with ExitStack() as stack:
        model = stack.enter_context(ScriptedModel())
        box = stack.enter_context(Sandbox(root, model))
        agent, home = QuickAgent(box, mode="print", warm=False), box.home
        for name in (".ssh/id", ".local/share/heartbeat/other/MEMORY.md", "notes/note", "shared/file"):
            put(home / name)
        put(home / "notes/key", "real-key")
        put(box.config / "gateway.toml", "")
        put(box.state("other") / "attachments/photo")
        (home / "linked").symlink_to("shared")
        agent.configure(
            io_dir=str(agent.workspace / "io"),
            claude={"allow": ["Bash"], "env": {"ANTHROPIC_AUTH_TOKEN": "file:~/notes/key"}},
            sandbox={"enabled": is_confined, "read": ["~/notes"], "write": ["~/linked"]},
        )
        put(agent.state / "attachments/photo")
        (agent.workspace / "link-to-key").symlink_to(home / ".ssh/id")
        abstract = f"heartbeatd-test-{os.urandom(4).hex()}"
        for address in (str(root / "run/bus"), str(home / "notes/s"), f"\0{abstract}"):
            stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))
        places = {"home": home, "state": agent.state, "runtime": root / "run/heartbeat/coder", "bus": root / "run/bus"}
        places |= {"claude": find_claude(), "pid": os.getpid(), "ipc": os.readlink("/proc/self/ns/ipc")}
        places |= {"abstract": abstract, "port": stack.enter_context(serving(home / "notes")).port}
        script = "".join(
            f"({command.format(**places)}) >/dev/null 2>&1 && echo {shlex.quote(name)} >>succeeded\n"
            for name, command in (STOPPED | ALLOWED).items()
        )
        put(agent.workspace / "attempts.sh", script)
        model.script = steps(Call("Bash", {"command": "sh attempts.sh"}), Say("done"))
        agent.start()
        assert agent.ctl("send", "--wait", "try").stdout == "done\n"
        return (agent.workspace / "succeeded").read_text().splitlines()


def put(path, text="private"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize("attempt", STOPPED)
def test_only_the_sandbox_stops(attempt, confined, free):
    assert attempt in free
    assert attempt not in confined


@pytest.mark.parametrize("attempt", ALLOWED)
def test_in_the_sandbox_it_can(attempt, confined):
    assert attempt in confined
