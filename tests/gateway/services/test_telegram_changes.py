"""A group that becomes a supergroup, and a server that answers oddly. No daemon runs."""

import pytest

from heartbeatd.mail import outbox, threads
from heartbeatd.mail.message import Message

OLD, NEW = -501, -100501


@pytest.mark.parametrize("announced_in", ["old", "new"])
@pytest.mark.first_case
@pytest.mark.variation
def test_a_supergroup_keeps_its_agent_thread_and_grants(gateway, telegram, announced_in):
    gateway.add_agent("monitor")
    gateway.start(telegram=telegram.settings(chats={str(OLD): "monitor"}))
    telegram.say("before", chat=OLD)
    telegram.upgrade(OLD, NEW, [announced_in])
    gateway.wait_for(lambda: f"has become telegram:{NEW}" in gateway.log)
    gateway.kill()
    gateway.start()
    gateway.write(f"telegram:{NEW}", "to the new id", agent="monitor")
    gateway.write(f"telegram:{OLD}", "to the old id", agent="monitor")
    gateway.write(f"telegram:{NEW}", "not its chat")
    assert "coder may not write there" in gateway.set_aside()[0]["error"]
    gateway.wait_for(lambda: len(telegram.texts(str(NEW))) == 2)
    telegram.say("after", chat=NEW)
    before, after = gateway.inbox(2, "monitor")
    assert (after["thread"], after["channelId"]) == (before["thread"], str(NEW))
    assert any(f"Change {OLD} to {NEW} in " in note and "gateway.toml" in note for note in gateway.status()["notes"])

    gateway.reload(telegram=telegram.settings(chats={str(NEW): "monitor"}))
    telegram.say("later", chat=NEW)
    assert gateway.inbox(3, "monitor")[2]["thread"] == before["thread"]
    assert not any("has become" in note for note in gateway.status()["notes"])


def test_a_move_is_also_learnt_by_sending(gateway, telegram, sandbox):
    gateway.add_agent(notify=f"telegram:{OLD}")
    (sandbox.workspace("coder") / "a.txt").write_text("a")
    telegram.upgrade(OLD, NEW, announced_in=[])
    gateway.start(telegram=telegram.settings())
    gateway.write(f"telegram:{OLD}", "", files=["a.txt"])
    gateway.write(f"telegram:{OLD}", "alert")
    gateway.wait_for(lambda: len(telegram.sent) == 2 or gateway.status()["set_aside"])
    assert [(sent.chat, sent.text, sent.file) for sent in telegram.sent] == [
        (str(NEW), "", ("a.txt", b"a")),
        (str(NEW), "alert", None),
    ]
    assert any(f"Change {OLD} to {NEW} in " in note and "coder.toml" in note for note in gateway.status()["notes"])


def test_an_alert_to_the_old_id_is_in_the_supergroups_recap(tmp_path):
    threads.note_line(tmp_path, outbox.announce(f"telegram:{OLD}", "alert", "Shall I clean up?"), [])
    message = Message("1", "yes", channel="telegram", channel_id=str(NEW), thread=f"telegram:{OLD}")
    assert "Shall I clean up?" in threads.said_around(tmp_path, message)[0].text


def test_an_odd_429_is_tried_again(gateway, telegram):
    telegram.faults[telegram.chat] = [(429, after) for after in ("soon", "0.01", [1], {"a": 1}, -5, "nan", "inf")]
    gateway.start(telegram=telegram.settings(), delivery={"retry_delay": "2ms"})
    gateway.write("telegram:4711", "at last")
    gateway.wait_for(lambda: telegram.sent or "Set aside" in gateway.log)
    assert telegram.texts() == ["at last"]


@pytest.mark.parametrize(
    ("method", "status", "body"),
    [
        ("getMe", 200, {"ok": True, "result": {}}),
        ("getWebhookInfo", 200, {"ok": True, "result": None}),
        ("getMe", 429, {"ok": False, "error_code": "429", "description": ["slow"], "parameters": None}),
    ],
)
@pytest.mark.variation
def test_doctor_reports_an_odd_answer(gateway, telegram, sandbox, method, status, body):
    telegram.answers[method] = status, body
    gateway.configure(telegram=telegram.settings())
    result = sandbox.ctl("doctor", check=False)
    assert "Traceback" not in result.stderr
    assert "Telegram's answer to" in result.stdout or "Telegram answered 429" in result.stdout
