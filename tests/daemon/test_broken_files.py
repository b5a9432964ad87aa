"""Files and folders that are replaced, locked or deleted while the daemon runs."""

import fcntl
import os
import shutil
import stat
import threading
import time

import pytest

from heartbeatd.base.paths import program
from heartbeatd.testing import Call, Say, echo, steps
from support.agent import held_until

BREAKS = {"fifo": os.mkfifo, "folder": os.mkdir}


def break_file(path, how):
    path.unlink(missing_ok=True)
    BREAKS[how](path)


def mend_file(path):
    path.rmdir() if path.is_dir() else path.unlink()


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_inbox_that_becomes_a_link_is_still_heard(fake, tmp_path, link):
    fake.start()
    (elsewhere := tmp_path / "elsewhere.jsonl").touch()
    link(elsewhere, fake.state / "new")
    (fake.state / "new").replace(fake.state / "inbox.jsonl")
    fake.ask("through the link")
    with elsewhere.open("a") as inbox:
        inbox.write('{"id":"direct","content":"direct"}\n')
    assert fake.closing("direct")["content"] == "echo: direct"


@pytest.mark.parametrize("how", BREAKS)
def test_an_inbox_that_is_no_file_is_told_before_it_is_mended(fake, how):
    fake.start(notify="slack:C1")
    break_file(fake.state / "inbox.jsonl", how)
    (notice,) = fake.wait_for(lambda: fake.lines("notice"))
    assert notice["channelId"] == "C1" and "inbox.jsonl" in notice["content"] and "regular file" in notice["content"]
    assert fake.until("blocked").cause == "inbox"
    mend_file(fake.state / "inbox.jsonl")
    fake.until("idle")
    assert fake.ask("hi")["content"] == "echo: hi"


@pytest.mark.parametrize("how", BREAKS)
@pytest.mark.light
@pytest.mark.first_case
@pytest.mark.variation
def test_an_outbox_that_is_no_file_blocks_and_loses_nothing(agent, how):
    agent.start()
    break_file(agent.state / "outbox.jsonl", how)
    agent.send("hi")
    status = agent.until("blocked")
    assert status["cause"] == "outbox" and "outbox.jsonl" in status["reason"]
    assert agent.stop() == 0
    mend_file(agent.state / "outbox.jsonl")
    assert agent.start().closing("hi")["content"] == "echo: hi"


@pytest.mark.light
@pytest.mark.variation
def test_a_lock_on_the_outbox_holds_up_neither_commands_nor_a_stop(agent, model):
    agent.start()
    with (agent.state / "outbox.jsonl").open("a") as outbox:
        fcntl.flock(outbox, fcntl.LOCK_EX)
        agent.send("hi")
        status = agent.until("blocked")
        assert status["cause"] == "outbox" and "lock" in status["reason"]
        agent.ctl("pause"), agent.ctl("resume")
        assert agent.stop() == 0
    assert agent.start().closing("hi")["content"] == "echo: hi" and len(model.turns) == 1


@pytest.mark.parametrize("broken", ["inbox.jsonl", "outbox.jsonl"])
@pytest.mark.light
@pytest.mark.last_case
@pytest.mark.variation
def test_commands_act_once_though_a_mailbox_is_broken(agent, model, broken):
    model.script = steps(Call("Bash", {"command": "touch made"}), Say("denied", delay=100))
    fired = agent.sandbox.root / "fired"
    (hook := agent.sandbox.config / "hooks/deploy/count").parent.mkdir(parents=True)
    hook.write_text(f"#!/bin/sh\necho once >> {fired}\necho deployed\n")
    hook.chmod(0o755)
    agent.start(claude={"approvals": "10m", "permission_mode": "default"}).send("running"), agent.send("waiting")
    (request,) = agent.wait_for(lambda: agent.lines("notice"))
    kept = (agent.state / broken).rename(agent.sandbox.root / "kept")
    os.mkfifo(agent.state / broken)
    agent.until("blocked")
    agent.ctl("pause"), agent.ctl("trigger", "deploy:finished")
    assert "Denied" in agent.ctl("deny", request["approval"]).stdout
    agent.ctl("cancel", "waiting"), agent.ctl("cancel", "running")
    agent.sandbox.wait_for(lambda: agent.status()["paused"])
    kept.replace(agent.state / broken)
    assert {line["reason"] for line in agent.closed(2)} == {"cancelled"}
    agent.wait_for(lambda: "deployed" in agent.texts("notice"))
    assert agent.stop() == 0 and fired.read_text() == "once\n"


@pytest.mark.variation
@pytest.mark.parametrize("broken", ["inbox.jsonl", "outbox.jsonl"])
def test_a_stopped_agent_takes_commands_though_a_mailbox_is_broken(agent, broken):
    agent.configure().ctl("pause")
    agent.start().send("hi")
    agent.wait_for(lambda: "Accepted message hi" in agent.log)
    agent.stop()
    break_file(agent.state / broken, "fifo")
    agent.ctl("cancel", "hi"), agent.ctl("resume")
    mend_file(agent.state / broken)
    assert agent.start().closing("hi")["reason"] == "cancelled"


@pytest.mark.light
def test_a_deleted_state_folder_is_made_again_and_stays_one_daemons(agent):
    agent.start().ask("before")
    agent.until("idle")
    shutil.rmtree(agent.state)
    (notice,) = agent.wait_for(lambda: agent.texts("notice"))
    assert "were deleted" in notice and "history is gone" in notice
    second = agent.sandbox.spawn("second", [program("heartbeatd"), agent.name])
    assert second.wait(60) != 0 and "already running" in agent.sandbox.log("second")
    assert agent.ask("after")["content"] == "echo: after"
    assert agent.status()["pid"] == agent.process.pid


@pytest.mark.variation
def test_a_deleted_runtime_folder_costs_no_attempt_and_is_not_called_a_full_disk(agent, model):
    runtime = agent.sandbox.root / "run/heartbeat"
    agent.start(limits={"attempts": 1})
    first, _ = agent.parked()
    shutil.rmtree(runtime)
    agent.wait_for(lambda: not first.is_running() and agent.sessions())
    model.script = held_until(gate := threading.Event())
    agent.send("hi")
    agent.wait_for(lambda: model.turns)
    model.script = echo
    shutil.rmtree(runtime)
    assert agent.closing("hi")["content"] == "echo: hi"
    gate.set()
    assert [run["result"] for run in agent.record("hi")["runs"]] == ["folder_deleted", "replied"]
    assert "disk" not in agent.log and not agent.lines("notice")


@pytest.mark.light
@pytest.mark.variation
def test_an_outbox_that_links_to_itself_and_an_inbox_that_is_a_socket_are_named(agent, model):
    agent.start()
    (outbox := agent.state / "outbox.jsonl").unlink(missing_ok=True)
    outbox.symlink_to(outbox.name)
    agent.send("hi")
    agent.wait_for(lambda: model.turns)
    assert agent.until("blocked")["cause"] == "outbox"
    outbox.unlink()
    assert agent.closing("hi")["content"] == "echo: hi"
    agent.until("idle")
    os.mknod(agent.state / "new", stat.S_IFSOCK | 0o600)
    (agent.state / "new").replace(agent.state / "inbox.jsonl")
    assert "socket" in agent.until("blocked")["reason"]


@pytest.mark.light
@pytest.mark.variation
def test_a_lock_on_history_or_a_folder_as_the_ledger_is_not_called_a_full_disk(agent):
    agent.start().record(agent.send("first"))
    (today,) = (agent.state / "history").iterdir()
    with today.open("a") as history:
        fcntl.flock(history, fcntl.LOCK_EX)
        agent.send("second")
        status = agent.until("blocked")
        assert status["cause"] == "state_file" and today.name in status["reason"] and "lslocks" in status["remedy"]
    agent.until("idle")
    agent.wait_for(lambda: agent.lines("notice"))
    agent.ctl("resume")  # It returns when the ledger owes nothing more.
    break_file(agent.state / "ledger.json", "folder")
    agent.send("third")
    assert "/ledger.json: Is a directory" in agent.until("blocked")["reason"]
    mend_file(agent.state / "ledger.json")
    agent.closing("third")
    assert agent.texts("reply") == ["echo: first", "echo: second", "echo: third"] and "disk" not in agent.log


@pytest.mark.light
@pytest.mark.variation
def test_a_fifo_among_the_commands_or_in_the_spool_holds_nothing_up(agent):
    agent.start().ctl("pause")
    agent.send("lost")
    agent.wait_for(lambda: "Accepted message lost" in agent.log)
    os.mkfifo(agent.state / "control/0.json")
    break_file(agent.state / "spool/00000001.jsonl", "fifo")
    agent.ctl("resume")
    agent.wait_for(lambda: any("is damaged" in text for text in agent.texts("notice")))
    assert agent.ask("hi")["content"] == "echo: hi"


@pytest.mark.parametrize(("name", "delete"), [("inbox.jsonl", os.unlink), ("control", os.rmdir)])
@pytest.mark.variation
def test_what_is_deleted_is_not_made_again_so_soon_that_rm_would_fail(agent, name, delete):
    agent.start().parked()
    deleted = time.time()
    delete(agent.state / name)
    agent.wait_for((agent.state / name).exists)
    assert (agent.state / name).stat().st_mtime - deleted > 0.05
