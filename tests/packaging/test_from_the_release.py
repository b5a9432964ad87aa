"""Upgrades from the first release under systemd with work waiting, and each extra on its own."""

import subprocess
import threading

import pytest

from heartbeatd import __version__
from heartbeatd.testing import Say
from support import rig as rigs
from support.agent import Agent

pytestmark = pytest.mark.packages
UNIT = "heartbeat@coder.service"


def upgrade_with_work_waiting(rig, model, replace_files):
    agent, restarted = Agent(rig), threading.Event()

    def script(request):
        if request.message == "under way":
            restarted.wait(600)
        return Say(f"echo: {request.message}")

    model.script = script
    assert rig.run("heartbeatd", "--version").stdout == "heartbeatd 0.1.0\n"
    rig.configure("coder", limits={"stop_grace": "200ms", "attempts": 1})
    rig.ctl("init", "coder", "--persona", "--start")
    agent.ctl("memory add", "The port is 5433")
    assert agent.ctl("send", "--wait", "--thread", "t", "before").stdout == "echo: before\n"
    for text in ("under way", "queued"):
        agent.send(text, thread="t")
    rig.wait_for(lambda: model.turns[-1].message == "under way")
    replace_files()
    agent.send("sent meanwhile")
    rig.systemctl("restart", "heartbeat.target")
    rig.wait_for(lambda: agent.status()["version"] == __version__)
    restarted.set()
    replies = [line["content"] for line in agent.closed(4)]
    assert replies == [f"echo: {text}" for text in ("before", "under way", "queued", "sent meanwhile")]
    assert "echo: before" in model.turns[-2].text, "its thread goes on"
    assert "5433" in agent.ctl("memory search", "port").stdout
    assert not [entry for entry in rig.journal(UNIT) if "Traceback" in entry["MESSAGE"]]


def test_by_pipx(user, install, model, released, current):
    install(f"pipx install '{released.wheel()}[gateway]'")
    upgrade_with_work_waiting(user, model, lambda: install(f"pipx install --force '{current.wheel()}[gateway]'"))


def test_by_apt(new_host, model, released, current):
    with new_host(model, released) as rig:
        upgrade_with_work_waiting(rig, model, lambda: rig.run("apt-get", "install", "-y", current.deb(), as_root=True))


EXTRAS = {
    "": "heartbeatd.daemon.main",
    "gateway": "heartbeatd.gateway.web.site",
    "nats": "nats",
    "recall": "onnxruntime",
    "demo": "claude_agent_sdk",
}


@pytest.mark.parametrize("extra", EXTRAS)
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_main_job_with_each_extra_and_with_none(user, install, current, origin, extra):
    extras = f"[{extra}]" if extra else ""
    current.commit_in(user)
    wanted = f"{current.wheel()}{extras}" if origin == "wheel" else f"heartbeatd{extras} @ git+file://{user.home}/clone"
    install(f"uv tool install --python {rigs.SYSTEM_PYTHON} '{wanted}'")
    subprocess.run(["rm", "-r", user.home / "clone"], check=True)
    user.run(".local/share/uv/tools/heartbeatd/bin/python", "-c", f"import {EXTRAS[extra]}")
    user.ctl("init", "coder", "--start")
    assert user.ctl("send", "coder", "--wait", "hello").stdout == "echo: hello\n"
