"""The wheel, installed outside the checkout, under a real user manager."""

import signal
import threading

import pytest

from heartbeatd.testing import Call, Say, steps
from support.agent import Agent, held_until, names_in

UNIT = "heartbeat@coder.service"


def drop_in(rig, text):
    path = rig.home / ".config/systemd/user/heartbeat@.service.d/test.conf"
    path.parent.mkdir(parents=True)
    path.write_text(f"[Service]\n{text}\n")


def test_three_agents_run_at_once_and_stay_apart(rig, model):
    together = threading.Barrier(3, timeout=90)

    def script(request):
        if request.step:
            return Say(f"done: {request.message}")
        together.wait()
        return Call("Bash", {"command": f"touch {request.message}"})

    model.script = script
    assert "Lingering is off" in rig.ctl("install").stderr
    rig.ctl("init", "coder", "--preset", "coder", "--start")
    rig.ctl("init", "monitor")
    rig.systemctl("start", "heartbeat@monitor", "heartbeat@stranger")
    agents = [Agent(rig, name) for name in ("coder", "monitor", "stranger")]
    for agent in agents:
        rig.run("sh", "-c", f"echo for-{agent.name} >> ~/.local/state/heartbeat/{agent.name}/inbox.jsonl")
    for agent in agents:
        assert [line["content"] for line in agent.closed(1)] == [f"done: for-{agent.name}"]
        assert [path.name for path in agent.workspace.glob("for-*")] == [f"for-{agent.name}"]
    assert "Lingering is off" in rig.ctl("status").stdout

    rig.systemctl("stop", "heartbeat.target")
    rig.wait_for(lambda: not any(rig.processes(f"heartbeat@{agent.name}.service") for agent in agents))
    assert names_in(rig.home) == ["systemd"]


def test_the_journal_has_the_run_but_not_its_text(rig):
    rig.ctl("install")
    rig.systemctl("start", UNIT)
    assert rig.ctl("send", "coder", "--wait", "--id", "m1", "a private matter").stdout == "echo: a private matter\n"
    ended = rig.wait_for(lambda: [entry for entry in rig.journal(UNIT) if "Run of m1 ended" in entry["MESSAGE"]])[0]
    run = Agent(rig).record("m1")["runs"][0]["id"]
    fields = [ended[name] for name in ("PRIORITY", "HEARTBEAT_AGENT", "HEARTBEAT_MESSAGE", "HEARTBEAT_RUN")]
    assert fields == ["6", "coder", "m1", run]
    assert "private" not in str(rig.journal(UNIT))
    assert "Run of m1 ended" in rig.ctl("logs", "coder").stdout
    assert any(UNIT in line and "Run of m1 ended" in line for line in rig.ctl("logs").stdout.splitlines())


def test_the_watchdog_restarts_a_stopped_daemon(rig):
    drop_in(rig, "WatchdogSec=3s\nTimeoutAbortSec=1s\nRestartSec=100ms\nLimitCORE=0")
    rig.ctl("install")
    rig.systemctl("start", UNIT)
    frozen = rig.processes(UNIT)[0]
    frozen.send_signal(signal.SIGSTOP)
    assert rig.ctl("send", "coder", "--wait", "still there?").stdout == "echo: still there?\n"
    assert not frozen.is_running()
    assert rig.property(UNIT, "NRestarts") != "0"


def test_bad_settings_give_78_name_the_key_and_do_not_loop(rig):
    rig.ctl("install")
    rig.configure("coder", claude={"modle": "opus"})
    assert rig.systemctl("start", UNIT, check=False).returncode
    rig.wait_for(lambda: rig.property(UNIT, "ActiveState") == "failed")
    assert [rig.property(UNIT, name) for name in ("ExecMainStatus", "NRestarts")] == ["78", "0"]
    error = rig.wait_for(lambda: [entry for entry in rig.journal(UNIT) if "claude.modle" in entry["MESSAGE"]])[0]
    assert "claude.model" in error["MESSAGE"] and "coder.toml" in error["MESSAGE"]
    assert error["PRIORITY"] == "3"


def test_status_line_reload_and_a_stop_that_lets_a_short_run_finish(rig, model):
    gate = threading.Event()
    model.script = held_until(gate)
    rig.ctl("install")
    rig.systemctl("start", UNIT)
    assert rig.property(UNIT, "StatusText") == "idle; 0 queued"
    rig.configure("coder", claude={"model": "haiku"})
    rig.systemctl("reload", UNIT)
    agent = Agent(rig)
    rig.wait_for(lambda: agent.status()["model"] == "haiku")
    agent.send("short", id="é—🫀")
    rig.wait_for(lambda: model.turns and rig.property(UNIT, "StatusText") == "busy with message é—🫀; 0 queued")
    rig.systemctl("stop", "--no-block", UNIT)
    rig.wait_for(lambda: any(entry["MESSAGE"] == "Stopping" for entry in rig.journal(UNIT)))
    gate.set()
    rig.wait_for(lambda: rig.property(UNIT, "ActiveState") == "inactive")
    assert agent.texts("reply") == ["echo: short"]
    assert "haiku" in model.turns[0].body["model"]
    assert rig.property(UNIT, "Result") == "success"


def test_a_stop_requeues_a_long_run_and_leaves_no_process(rig, model):
    model.script = steps(Call("Bash", {"command": "touch began; setsid nohup sleep 600 & sleep 600"}))
    agent = Agent(rig).configure(claude={"allow": ["Bash"]}, limits={"stop_grace": "200ms", "attempts": 1})
    rig.ctl("init", "coder", "--start")
    agent.send("long")
    rig.wait_for((agent.workspace / "began").exists)
    rig.systemctl("stop", UNIT)
    assert names_in(rig.home) == ["systemd"]
    assert (agent.lines(), agent.status()["queued"]) == ([], 1)
    model.script = steps(Say("finished"))
    rig.systemctl("start", UNIT)
    assert agent.closing("long")["content"] == "finished"


def test_the_units_pass_verification_and_uninstall_removes_them(rig):
    rig.ctl("init", "coder", "--start")
    folder = rig.home / ".config/systemd/user"
    units = [path for path in folder.iterdir() if path.is_file()]
    assert {"heartbeat@.service", "heartbeat.target"} <= {path.name for path in units}
    verified = rig.run("systemd-analyze", "--user", "verify", "--recursive-errors=no", *units)
    assert verified.stdout + verified.stderr == ""
    rig.ctl("uninstall")
    assert not rig.processes(UNIT)
    assert not [path for path in folder.rglob("*") if not path.is_dir()]
    assert (rig.state("coder") / "inbox.jsonl").exists()


@pytest.mark.variation
def test_starting_another_agent_leaves_the_units_and_a_stopped_agent_as_they_are(rig):
    (unit := rig.home / ".config/systemd/user/heartbeat@.service").parent.mkdir(parents=True)
    unit.write_text("# My own.\n")
    rig.ctl("install")
    assert [path.read_text() for path in unit.parent.glob("*.bak")] == ["# My own.\n"]
    installed = unit.read_text()
    rig.ctl("init", "coder", "--start")
    rig.systemctl("stop", UNIT)
    rig.env["PATH"] += ":/another/shell"
    rig.ctl("init", "monitor", "--start")
    assert unit.read_text() == installed
    units = UNIT, "heartbeat@monitor.service", "heartbeat.target"
    assert [rig.property(each, "ActiveState") for each in units] == ["inactive", "active", "active"]


@pytest.mark.variation
def test_remove_disables_the_unit_and_keeps_the_data(rig):
    rig.ctl("init", "coder", "--start")
    rig.ctl("send", "coder", "--wait", "hello")
    rig.ctl("remove", "coder")
    assert [rig.property(UNIT, name) for name in ("ActiveState", "UnitFileState")] == ["inactive", "disabled"]
    assert Agent(rig).texts("reply") == ["echo: hello"]


def test_a_credential_reaches_the_session(rig, model):
    token = rig.home / "token"
    token.write_text("made-up-credential\n")
    drop_in(rig, f"LoadCredential=token:{token}")
    rig.configure("coder", claude={"env": {"ANTHROPIC_AUTH_TOKEN": "credential:token"}})
    rig.ctl("init", "coder", "--start")
    rig.ctl("send", "coder", "--wait", "hello")
    assert model.turns[0].headers["authorization"] == "Bearer made-up-credential"


@pytest.mark.variation
def test_one_command_starts_a_pool_of_coders(rig):
    rig.ctl("pool", "create", "coders", "--size", "2", "--preset", "coder", "--worktree", "--start")
    assert rig.ctl("send", "coders", "--wait", "hello").stdout == "echo: hello\n"
    rig.ctl("pool", "create", "coders", "--size", "3", "--start")
    rig.wait_for(lambda: [each["state"] for each in Agent(rig, "coders").status()["members"]] == ["idle"] * 3)
    assert "heartbeat-gateway" in rig.ctl("logs", "coders").stdout
