"""`send --continue` and `--new`, and what `show` and `history` say of a conversation."""

import json
import os
import time

import pytest

from heartbeatd import Agent
from heartbeatd.base.errors import HeartbeatError
from heartbeatd.cli import _run as ctl
from heartbeatd.mail.history import History, Record, RunRecord
from heartbeatd.mail.message import Message
from support.fake_session import working


@pytest.fixture
def send(fake, capsys, monkeypatch):
    monkeypatch.setattr(os, "isatty", lambda fd: False)

    def send(*arguments):
        ctl(["send", "coder", *arguments])
        return capsys.readouterr().out.strip()

    return send


@pytest.mark.parametrize("context", ["resume", "recap"])
def test_a_follow_up_has_a_plain_message_which_itself_stays_plain(fake, send, context):
    fake.start(threads={"context": context, "busy": "steer"})
    with pytest.raises(HeartbeatError, match="no message was sent"):
        send("--continue", "what?")
    send("unrelated")
    first = send("the word is plum")
    fake.closing(send("--continue", "which word?"))  # Sent before the first has run.
    fake.closing(send("--continue", "again"))
    fake.closing(send("afresh"))
    _, plain, second, third, last = fake.turns
    if context == "resume":
        assert (second.launch.fork.session, third.launch.fork.session) == (plain.id, second.id)
    else:
        assert "plum" in second.brief and "plum" in third.brief and not second.launch.fork
    assert "unrelated" not in second.brief and "plum" not in last.brief
    assert not plain.launch.fork and not last.launch.fork
    lines = [json.loads(line) for line in (fake.state / "inbox.jsonl").read_text().splitlines()]
    assert lines[1].keys() == {"id", "ts", "content"} and lines[2]["thread"] == lines[3]["thread"] == f"after:{first}"


def test_a_script_does_not_take_a_persons_follow_up_nor_a_chat_their_conversation(fake, send, monkeypatch):
    fake.start()
    with monkeypatch.context() as on_a_terminal:
        on_a_terminal.setattr(os, "isatty", lambda fd: True)
        send("--thread", "mine", "typed")
    secret = send("from cron")
    fake.ask("peek", thread=f"after:{secret}", channel="discord", channelId="1")
    assert "from cron" not in fake.turns[-1].brief
    monkeypatch.setattr(os, "isatty", lambda fd: True)
    fake.closing(send("--continue", "more"))
    assert "typed" in fake.turns[-1].brief


def test_new_forgets_and_the_api_gives_the_joint_answer(fake, send, capsys):
    fake.script = working(2)
    fake.start(threads={"context": "resume", "busy": "steer"})
    first, second = (Agent("coder").send(text, thread="t") for text in ("plum", "pear"))
    fake.closed(2)
    assert first.wait(0).content == second.wait(0).content == "echo: pear"
    ctl(["show", "coder", first.id])
    assert f"heartbeatctl show coder {second.id}" in capsys.readouterr().out
    ctl(["history", "coder"])
    assert f"(with {second.id}) plum" in capsys.readouterr().out
    for start_afresh in (
        lambda: send("--thread", "t", "--new", "x"),
        lambda: Agent("coder").send("y", thread="t", new=True).id,
    ):
        fake.closing(start_afresh())
        assert not fake.turns[-1].launch.fork and "Earlier" not in fake.turns[-1].brief
    fake.closing(send("--thread", "t", "--new", ""))
    assert len(fake.turns) == 3
    with pytest.raises(HeartbeatError, match="needs --thread"):
        send("--new", "x")


def test_show_lists_the_work_and_finds_the_fork_that_holds_it(fake, capsys, tmp_path):
    def record(id, **run):
        runs = (RunRecord(f"s-{id}", 0, "sonnet", result="replied", transcript=str(tmp_path / id), **run),)
        return Record(id, time.time(), "message", "reply", Message(id, "hi", thread="t"), "ok", runs)

    first = record("a", commands=("make test",), files=("app.py",))
    History(fake.configure().paths.history).append(
        [first, record("b", forked="s-a"), record("c", forked="s-b"), record("afresh")]
    )
    (tmp_path / "afresh").touch()
    ctl(["show", "coder", "a"])
    assert "no longer at" in capsys.readouterr().out
    (tmp_path / "c").touch()
    ctl(["show", "coder", "a"])
    shown = capsys.readouterr().out
    assert "ran: make test" in shown and "changed: app.py" in shown and "--resume s-c" in shown
