"""That an agent can do its work in the sandbox, with the real Claude Code."""

import json
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest

from heartbeatd.testing import Call, Say, steps
from support.agent import Agent, held_until, names_in, processes_in
from support.files_server import serving
from support.repository import OwnersRepository
from support.terminal import Terminal

pytestmark = pytest.mark.needs("bwrap")
ON = {"enabled": True}


def publish_wheel(folder):
    (folder / "simple/greeting").mkdir(parents=True)
    with zipfile.ZipFile(folder / "simple/greeting/greeting-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "WORD = 'hello'\n")
        wheel.writestr("greeting-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
        wheel.writestr("greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("greeting-1.0.dist-info/RECORD", "")


@pytest.mark.light
@pytest.mark.variation
def test_it_clones_installs_tests_and_commits_and_a_refusal_is_told_once(agent, model, tmp_path):
    served = tmp_path / "served"
    publish_wheel(served)
    origin = OwnersRepository(served / "app", agent.sandbox.home)
    origin.commit({"test_app.py": "import greeting\ndef test_it(): assert greeting.WORD == 'hello'\n"})
    origin.git("update-server-info")
    with serving(served) as allowed, serving(served) as other:
        address, python = f"127.0.0.1:{allowed.port}", sys.executable
        work = (
            f"git clone -q http://{address}/app/.git app && cd app && "
            f"{python} -m pip install -q --index-url http://{address}/simple --target ~/packages greeting && "
            f"PYTHONPATH=~/packages {python} -m pytest -q -p no:cacheprovider >result && "
            "git add result && git commit -qm 'Add the result'"
        )
        stray = Call("Bash", {"command": f"curl -s http://127.0.0.1:{other.port}/"})
        model.script = steps(Call("Bash", {"command": work}), stray, Say("done"))
        pythons = [sys.prefix, sys.base_prefix]
        agent.start(claude={"allow": ["Bash"]}, sandbox=ON | {"hosts": [address], "read": pythons})
        agent.ask("work")
        assert address in model.turns[0].text, "the brief names its hosts"
        assert "[sandbox]" in model.turns[-1].text.rpartition("curl -s")[2]
        model.script = steps(stray, Say("done"))
        agent.ask("again")
    shown = subprocess.run(["git", "show", "HEAD:result"], cwd=agent.workspace / "app", capture_output=True, text=True)
    assert "1 passed" in shown.stdout, model.turns[1].text[-2000:]
    assert (agent.state / "home/packages/greeting.py").exists()
    (notice,) = agent.texts("notice")
    assert f'hosts = ["{address}", "127.0.0.1:{other.port}"]' in notice
    agent.record("again")
    assert f"the sandbox refused 127.0.0.1:{other.port}" in agent.ctl("show", "again").stdout


@pytest.mark.first_case
def test_a_conversation_parks_resumes_is_steered_asks_and_sends_a_file(either, model):
    agent, held = either, threading.Event()

    def script(request):
        if request.message == "second" and request.step == 0:
            held.wait(60)
            return Call("Bash", {"command": "python3 -c 'print(6 * 7)' >answer.txt"})
        if request.message == "third" and request.step == 0:
            return Call("mcp__heartbeat__send", {"files": ["answer.txt"]})
        return Say(f"after {request.message}")

    model.script = script
    threads = {"context": "resume", "busy": "steer"}
    agent.start(claude={"approvals": "1m"}, threads=threads, tools=ON, sandbox=ON).parked()
    assert agent.ask("first", thread="t")["content"] == "after first"
    agent.send("second", thread="t")
    agent.wait_for(lambda: len(model.turns) == 2)
    agent.send("third", thread="t")
    held.set()
    agent.ctl("approve", agent.wait_for(lambda: agent.lines("notice"))[0]["approval"])
    assert agent.closing("third")["content"] == "after third"
    assert "after first" in json.dumps(
        [each for each in model.turns[-1].body["messages"] if each["role"] == "assistant"]
    )
    (sent,) = [line for line in agent.lines("notice") if line.get("files")]
    assert Path(sent["files"][0]).read_text() == "42\n"
    assert agent.record("third")["runs"][-1]["usage"]["output"] > 0
    assert not list((agent.sandbox.home / ".claude").glob("projects/*/*")), "its transcripts are in its own home"
    agent.stop()
    agent.wait_for(lambda: not processes_in(agent.state / "home") and not processes_in(agent.sandbox.home))


@pytest.mark.light
@pytest.mark.parametrize("is_confined", [True, pytest.param(False, marks=pytest.mark.variation)])
def test_a_gate_that_the_agent_could_edit_runs_inside(agent, is_confined):
    outside = agent.sandbox.home / "outside"
    agent.configure(heartbeat={"gate": "sh gate.sh"}, sandbox={"enabled": is_confined})
    (agent.workspace / "HEARTBEAT.md").write_text("- Look")
    (agent.workspace / "gate.sh").write_text(f"touch inside .mcp.json {outside} 2>/dev/null; exit 1")
    agent.start().ctl("beat", "--wait")
    assert (agent.workspace / "inside").exists()
    assert outside.exists() != is_confined
    assert (agent.workspace / ".mcp.json").exists() != is_confined
    assert (".mcp.json.set-aside" in "".join(agent.texts("notice"))) == is_confined


def test_it_works_for_a_plain_user_under_the_unit(rig, model):
    held, bus = threading.Event(), f"{rig.env['XDG_RUNTIME_DIR']}/systemd/private"

    def script(request):
        if not request.step:
            return Call(
                "Bash", {"command": f"id -u >who; test -e {bus}; echo $? >>who; setsid sleep 600 &>/dev/null &"}
            )
        held.wait(60)
        return Say("done")

    model.script = script
    rig.ctl("init", "coder", "--sandbox", "--start")
    rig.run("test", "-S", bus)
    agent = Agent(rig)
    agent.send("hi")
    agent.wait_for(lambda: len(model.turns) == 2)
    assert (agent.workspace / "who").read_text().split() == [str(rig.uid), "1"]
    held.set()
    assert agent.closing("hi")["content"] == "done"
    rig.systemctl("stop", "heartbeat@coder")
    assert names_in(rig.home) == ["systemd"]


@pytest.mark.variation
def test_attach_shows_a_confined_run(sandbox, agent, model):
    model.script = held_until(held := threading.Event())
    agent.start(sandbox=ON).send("hi")
    agent.wait_for(lambda: model.turns)
    with Terminal(sandbox, "attach", "coder") as terminal:
        terminal.expect("My request for this session")
        terminal.press(b"\x1d")
        assert terminal.finish() == 0
    held.set()
    assert agent.closing("hi")["content"] == "echo: hi"
