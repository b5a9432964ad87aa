"""A pool in a real gateway, with real daemons whose sessions are scripted."""

import random
import signal
from collections import Counter
from contextlib import suppress

import pytest


def test_messages_go_to_free_members_and_threads_stay_and_steer(hosts):
    host = hosts("a", "m1", "m2").start()
    first = host.ask("hello", channel="mine", channelId="7", thread="t")
    assert (first["content"], first["channel"], first["channelId"]) == ("echo: hello", "mine", "7")
    assert "host" not in first and host.record("hello").usage.tokens
    assert host.ask("other")["agent"] != first["agent"]

    host.send("hold a", thread="t")
    assert host.running("hold a").agent == first["agent"]
    assert host.ask("meanwhile")["agent"] != first["agent"]
    assert host.ask("change of plan", thread="t")["agent"] == first["agent"]
    assert host.closing("hold a")["merged_into"] == "change of plan"

    # What cannot steer waits for its thread's member, and holds up nothing else.
    host.send("hold b", thread="t", hops=1)
    for number in range(40):
        host.send(f"n{number}", thread="t", hops=1)
    assert host.ask("past them")["agent"] != first["agent"]
    host.gateway.reload(**host.settings())
    host.gateway.kill()
    host.release("b")
    host.gateway.start()
    host.closing("n39")
    assert [id for id in host.closings() if id[0] == "n"] == [f"n{number}" for number in range(40)]
    assert set(host.closings().values()) == {1} and len(host.runs("hold b")) == 1
    host.wait_for(lambda: (host.status().state, host.status().queued) == ("idle", 0))

    assert host.ask("follow", thread="after:other")["agent"] == host.closing("other")["agent"]


@pytest.mark.variation
def test_a_chat_gets_approvals_files_and_reminders_once(hosts, telegram):
    host = hosts("a", "m1").start(telegram=telegram.settings(agent="team"))
    telegram.say("read this", file=("note.txt", b"content-42"))
    [read] = host.wait_for(telegram.texts)
    assert read.startswith(str(host.sandbox.state("m1") / "attachments")) and read.endswith("content-42")
    telegram.say("send made.txt")
    host.wait_for(lambda: ("made.txt", b"made by m1") in [each.file for each in telegram.sent])
    telegram.say("ask")
    host.wait_for(lambda: any("asks to use" in text for text in telegram.texts()))
    telegram.say(f"/approve {host.wait_for(lambda: host.status().approvals)[0].id}")
    host.wait_for(lambda: "allowed" in telegram.texts())
    telegram.say("remind")
    host.wait_for(lambda: "It is time" in telegram.texts())
    host.gateway.drained()
    assert len(set(telegram.texts())) == len(telegram.texts()) and not host.gateway.status()["set_aside"]


@pytest.mark.variation
def test_commands_reach_the_member(hosts):
    host = hosts("a", "m1")
    host.configure("m1", limits={"attempts": 1})
    host.start()
    host.send("ask")
    [approval] = host.wait_for(lambda: host.status().approvals)
    assert (approval.message, approval.agent) == ("ask", "m1")
    host.ctl("approve", "team", approval.id)
    assert host.closing("ask")["content"] == "allowed"

    host.send("hold a")
    host.running("hold a")
    host.ctl("cancel", "team", "hold a")
    assert host.closing("hold a")["reason"] == "cancelled" and host.record("hold a").runs

    assert host.ask("fail")["reason"] == "gave_up"
    host.ctl("retry", "team", "fail")
    host.wait_for(lambda: [line for line in host.lines("failure") if line.get("retry_of") == "fail"])

    # While the gateway is down the command closes it, and the member is stopped afterwards.
    host.send("hold b")
    host.running("hold b")
    host.gateway.kill()
    host.ctl("cancel", "team", "hold b")
    host.gateway.start()
    assert host.ask("next")["kind"] == "reply"
    assert host.record("hold b", of="m1").outcome == "cancelled" and set(host.closings().values()) == {1}


def test_work_leaves_a_member_that_cannot_do_it(hosts):
    host = hosts("a", "m1", "m2").start(patience="1s")
    assert host.ask("my name is Ada", thread="t")["agent"] == "m1"
    host.send("hold a", to="m1")
    host.wait_for(lambda: host.states()["m1"] == "busy")
    host.send("brief", thread="t")
    host.wait_for(lambda: host.status("m1").queued)
    host.ctl("pause", "m1")
    moved = host.closing("brief")
    assert moved["agent"] == "m2" and "my name is Ada" in moved["content"]
    host.release("a")
    host.ctl("resume", "m1")

    host.send("hold b", thread="t")
    host.running("hold b")
    host.kill("m2")
    host.release("b")
    assert host.closing("hold b")["agent"] == "m1"
    assert "m2 is stopped" in host.lines("notice")[-1]["content"]
    host.spawn("m2")
    host.wait_for(lambda: host.states() == {"m1": "idle", "m2": "idle"})
    assert (host.runs("brief"), host.runs("hold b")) == (["m2"], ["m2", "m1"])
    assert [line["reply_to"] for line in host.lines("reply", "failure", of="m1") if "brief" in line["reply_to"]] == []

    for member in host.members:
        (host.shared / f"{member}-logged-out").touch()
    host.send("nobody can")
    host.wait_for(lambda: [line for line in host.lines("notice") if "No member" in line["content"]])
    assert host.states() == {"m1": "blocked", "m2": "blocked"} and host.status().queued == 1
    (host.shared / "m2-logged-out").unlink()
    host.ctl("resume", "m2")
    assert host.closing("nobody can")["agent"] == "m2" and set(host.closings().values()) == {1}


@pytest.mark.variation
def test_a_frozen_member_and_a_removed_one_lose_their_threads(hosts):
    host = hosts("a", "m1", "m2").start(patience="1s")
    host.send("hold a", thread="t")
    host.running("hold a")
    host.members["m1"].send_signal(signal.SIGSTOP)
    host.wait_for(lambda: host.runs("hold a") == ["m1", "m2"])
    host.members["m1"].send_signal(signal.SIGCONT)
    assert host.record("hold a", of="m1").outcome == "cancelled"
    host.release("a")
    assert host.closing("hold a")["agent"] == "m2"
    host.gateway.reload(**host.settings(members=["m1"]))
    moved = host.ask("brief", thread="t")
    assert moved["agent"] == "m1" and "echo: hold a" in moved["content"] and set(host.closings().values()) == {1}


@pytest.mark.variation
def test_kills_of_the_gateway_and_a_disk_that_takes_nothing_lose_and_double_nothing(hosts):
    host, chance = hosts("a", "m1", "m2").start(), random.Random(1)
    ids = [host.send(f"n{n}", **chance.choice([{}, {"thread": f"t{n % 3}", "hops": 1}])) for n in range(300)]
    for step, goal in enumerate(range(5, len(ids), 20)):
        host.wait_for(lambda goal=goal: len(host.closings()) >= goal)
        if step % 2:
            host.gateway.kill()
            host.gateway.start()
        else:
            draft = host.state / ".ledger.json.tmp"
            host.wait_for(lambda draft=draft: _made(draft))
            host.send(ids[0])
            host.wait_for(lambda: host.status().state == "blocked")
            draft.rmdir()
    host.wait_for(lambda: len(host.closings()) == len(ids) and host.status().state == "idle")
    assert host.closings() == Counter(ids) and {len(host.runs(id)) for id in ids} == {1}


def _made(folder):
    with suppress(FileExistsError):
        folder.mkdir()
        return True
    return False
