"""Outboxes that are rewritten, moved or broken, clocks that are set, and what is not for a chat."""

import fcntl
import json
import os
import time
from contextlib import closing

import pytest

from heartbeatd.mail.status import Status, StatusFile
from heartbeatd.testing import Call, Say, steps
from support.gateway import HTTP

ROUTE = "telegram:4711"
YEAR = 365 * 86400


def lines(texts, **fields):
    line = {"action": "send", "channel": "telegram", "channelId": "4711", **fields}
    return "".join(json.dumps(line | {"content": str(text)}) + "\n" for text in texts)


def read_to_the_end(gateway, outbox):
    cursor = gateway.state / "cursors/coder.json"
    gateway.wait_for(lambda: json.loads(cursor.read_text())["position"]["offset"] == outbox.stat().st_size)


@pytest.mark.parametrize("kept", [range(300, 900), range(500), range(0, 900, 3)], ids=["end", "start", "some"])
@pytest.mark.last_case
@pytest.mark.variation
def test_a_slow_rewrite_resends_nothing_and_loses_nothing(gateway, telegram, sandbox, kept):
    (outbox := sandbox.state("coder") / "outbox.jsonl").write_text(lines(range(900)))
    gateway.start(telegram=telegram.settings())
    outbox.write_text("")
    for start in range(0, len(kept), 100):
        gateway.append(lines(kept[start : start + 100]))
        read_to_the_end(gateway, outbox)
        if start == 100:
            gateway.write(ROUTE, "meanwhile")
            gateway.wait_for(telegram.texts)
            gateway.stop()
            gateway.start()
    outbox.write_text(outbox.read_text().split("\n", 7)[7] + lines(["after"]))
    gateway.wait_for(lambda: "after" in telegram.texts())
    assert telegram.texts() == ["meanwhile", "after"]


@pytest.mark.parametrize("is_moved", [False, True])
@pytest.mark.last_case
@pytest.mark.variation
def test_an_io_dir_that_changed_during_a_stop_skips_no_reply(gateway, telegram, sandbox, is_moved):
    gateway.start(telegram=telegram.settings()).write(ROUTE, "before")
    gateway.wait_for(telegram.texts)
    gateway.stop()
    gateway.write(ROUTE, "in the old")
    (outbox := sandbox.home / "io/outbox.jsonl").parent.mkdir()
    outbox.write_text(lines(["its past"], ts="2020-01-01T00:00:00Z"))
    if is_moved:
        (sandbox.state("coder") / "outbox.jsonl").rename(outbox)
    outbox.write_text(outbox.read_text() + lines(["in the new"]))
    gateway.add_agent(io_dir=str(outbox.parent))
    gateway.start().wait_for(lambda: "in the new" in telegram.texts())
    assert telegram.texts() == ["before", "in the old", "in the new"]


@pytest.mark.parametrize("shift", [YEAR, -YEAR], ids=["set back", "far ahead"])
@pytest.mark.variation
def test_a_clock_that_was_set_silences_gives_up_and_deletes_nothing(gateway, telegram, shift):
    telegram.broken = {"1": 400, "4711": 503}
    gateway.start(telegram=telegram.settings(chats={"1": "coder"})).write("telegram:1", "refused")
    gateway.write(ROUTE, "waits")
    gateway.wait_for(lambda: "Set aside" in gateway.log and len(telegram.attempts["4711"]) > 3)
    gateway.stop()
    for path in gateway.state.rglob("*.json"):  # To the gateway, the clock has moved the other way.
        state = json.loads(path.read_text())
        times = {key: state[key] + shift for key in ("queued", "not_before", "seen") if state.get(key)}
        path.write_text(json.dumps(state | times))
        os.utime(path, (time.time() + shift,) * 2)
    telegram.broken, telegram.faults["4711"] = {}, [(503, 0.01)]
    assert gateway.start().wait_for(telegram.texts) == ["waits"]
    assert [each["content"] for each in gateway.status()["set_aside"]] == ["refused"]


@pytest.mark.parametrize(("make", "remove"), [(os.mkfifo, os.unlink), (os.mkdir, os.rmdir)], ids=["fifo", "folder"])
@pytest.mark.first_case
def test_something_else_in_the_place_of_an_outbox_stops_only_its_agent(gateway, telegram, sandbox, make, remove):
    gateway.add_agent("other", notify="telegram:1")
    make(outbox := sandbox.state("other") / "outbox.jsonl")
    gateway.start(telegram=telegram.settings()).write(ROUTE, "goes on")
    gateway.wait_for(lambda: telegram.texts() and "outbox of other" in gateway.log)
    remove(outbox)
    gateway.write("telegram:1", "mended", agent="other")
    assert gateway.wait_for(lambda: telegram.texts("1")) == ["mended"]


def test_a_locked_inbox_holds_up_no_delivery(gateway, telegram, sandbox):
    gateway.start(telegram=telegram.settings(), http=HTTP)
    with (sandbox.state("coder") / "inbox.jsonl").open("a") as inbox:
        fcntl.flock(inbox, fcntl.LOCK_EX)
        telegram.say("hello")
        gateway.wait_for((gateway.state / "chats.json").exists)
        gateway.write(ROUTE, "goes on")
        gateway.wait_for(telegram.texts)
        assert telegram.texts() == ["goes on"] and not (gateway.state / "held").exists()
    assert [each["content"] for each in gateway.inbox(1)] == ["hello"]


def test_no_reply_alone_is_not_posted_to_a_group(gateway, telegram):
    gateway.start(telegram=telegram.settings(chats={"-5": "coder"}))
    for text in ("NO_REPLY", "**NO\\_REPLY**.", "`no_reply` 👍", "NO_REPLY came back"):
        gateway.write("telegram:-5", text, kind="reply")
    gateway.wait_for(lambda: "NO_REPLY came back" in telegram.texts())
    assert len(telegram.sent) == 1


@pytest.mark.light
@pytest.mark.variation
def test_advice_on_a_denied_tool_and_word_of_a_broken_outbox_go_to_notify(agent, bare_gateway, model, telegram):
    model.script = steps(Call("Bash", {"command": 'python3 -c \'open("one", "w")\''}), Say("I may not"))
    agent.start(notify="telegram:-9")
    gateway = bare_gateway.start(telegram=telegram.settings())
    telegram.say("do it")
    gateway.wait_for(lambda: len(telegram.sent) == 2)
    assert telegram.texts("4711") == ["I may not"] and "systemctl" in telegram.texts("-9")[0]

    model.script = lambda request: Say("done")
    (outbox := gateway.sandbox.state("coder") / "outbox.jsonl").unlink()
    os.mkfifo(outbox)
    telegram.say("again")
    assert "coder is blocked. The outbox cannot be written" in gateway.wait_for(lambda: telegram.texts("-9")[1:])[0]
    gateway.stop()
    gateway.start()
    outbox.unlink()
    gateway.wait_for(lambda: "done" in telegram.texts() and "has resumed" in telegram.texts("-9")[-1])
    assert len(telegram.texts("-9")) == 3


@pytest.mark.parametrize("cause", ["disk", "state_file"])
@pytest.mark.first_case
def test_notify_hears_once_of_a_block_that_silences_the_agent(gateway, telegram, sandbox, cause):
    gateway.add_agent(notify="telegram:-9")
    gateway.start(telegram=telegram.settings())
    blocked = Status(agent="coder", state="blocked", cause=cause, reason="It is broken", remedy="Mend it", started=1)
    with closing(StatusFile(sandbox.state("coder") / "status.json")) as status:
        status.publish(blocked)
        gateway.write("telegram:4711", "wakes the gateway")
        assert gateway.wait_for(lambda: telegram.texts("-9")) == ["coder is blocked. It is broken. Mend it."]
        gateway.stop()
        gateway.start()
        gateway.write("telegram:-9", "end")
        gateway.wait_for(lambda: "end" in telegram.texts("-9"))
        gateway.drained()
        assert len(telegram.texts("-9")) == 2
