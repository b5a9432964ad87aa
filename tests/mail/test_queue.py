import os
import tempfile
import time
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heartbeatd.base.errors import HeartbeatError, SettingsError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import Retention
from heartbeatd.config.values import Size
from heartbeatd.mail import outbox, retention, threads
from heartbeatd.mail.commands import queue_commands
from heartbeatd.mail.history import Record, RunRecord
from heartbeatd.mail.message import Message
from heartbeatd.mail.queue import Queue
from heartbeatd.store import durable, follow, records

DAY = 86400


def open_queue(name="coder"):
    return Queue(paths := AgentPaths(name), paths.state)


def accept(queue, *ids, thread=""):
    with queue.change() as ledger:
        queue.accept(ledger, [Message(id, f"text of {id}", thread=thread) for id in ids])


def answer(queue, entry):
    with queue.change() as ledger:
        ledger.close(entry, time.time(), "reply", "ok", [outbox.answer(entry.message, "reply", "ok")])


def written(queue):
    return [records.decode_line(line, outbox.Line) for line, _ in follow.lines_after(queue.outbox, follow.Position())]


def drain(queue):
    while entry := queue.next(float("inf")):
        answer(queue, entry)
    queue.flush()
    return [line.reply_to for line in written(queue) if line.kind != "notice"]


@given(st.lists(st.sampled_from(["send", "send_in_thread", "answer", "fail", "cancel", "flush", "restart", "wait"])))
def test_any_order_of_events_closes_each_message_once_and_keeps_threads_in_order(home, events):
    name = Path(tempfile.mkdtemp(dir=home, prefix="a")).name
    queue, now, sent, threaded, cancelled = open_queue(name), 0, [], [], set()
    for number, event in enumerate(events):
        if event.startswith("send"):
            sent.append(f"m{number:03}")
            threaded += sent[-1:] * (event != "send")
            accept(queue, sent[-1], thread="t" * (event != "send"))
        elif event == "answer" and (entry := queue.next(now)):
            answer(queue, entry)
        elif event == "fail" and (entry := queue.next(now)):
            with queue.change() as ledger:
                ledger.begin(entry.id, RunRecord("run", now, "model", result="crash"), "day")
                ledger.back_off(entry.id, now, 10, holds_place=number % 2 == 1)
        elif event == "cancel" and sent:
            try:
                queue_commands(queue, daemon_runs=True)["cancel"](id=(id := sent[number % len(sent)]))
                cancelled.add(id)
            except HeartbeatError:
                assert id in [line.reply_to for line in written(queue) + queue.ledger.unsent]
        elif event == "flush":
            queue.flush()
        elif event == "restart":
            queue = open_queue(name)
        elif event == "wait":
            now += 10
        assert queue.ledger.queued + len(written(queue)) + len(queue.ledger.unsent) == len(sent)
    closed = drain(queue)
    assert Counter(closed) == Counter(sent)
    assert [id for id in closed if id in threaded and id not in cancelled] == sorted(set(threaded) - cancelled)


def test_each_step_is_durable_before_the_next_depends_on_it(home, monkeypatch):
    class Recorder(durable.Disk):
        def write(self, path, fd, data):
            steps.append(f"write {path.parent.name if path.name[0].isdigit() else path.name}")
            super().write(path, fd, data)

        def fsync(self, path, fd):
            steps.append("fsync folder" if path.is_dir() else "fsync")

        def rename(self, source, target):
            steps.append(f"rename {target.name}")
            super().rename(source, target)

    queue, steps = open_queue(), []
    accept(queue, "makes the files")
    drain(queue)
    monkeypatch.setattr(durable, "disk", Recorder())
    accept(queue, "m")
    drain(queue)
    commit = ["write .ledger.json.tmp", "fsync", "rename ledger.json", "fsync folder"]
    assert steps == [
        *("write spool", "fsync", *commit),
        *(*commit, "write outbox.jsonl", "fsync", "write history", "fsync"),
        *commit,
    ]


def test_a_torn_outbox_gets_a_newline_first(home):
    accept(queue := open_queue(), "m")
    queue.outbox.write_text('{"action":"se')
    answer(queue, queue.next(0))
    queue.flush()
    assert [line and line.reply_to for line in written(queue)] == [None, "m"]


@pytest.mark.parametrize("damage", [b"", b'{"format":1,"head":', b"\0" * 100, b"[]", b'{"format":1}', None])
def test_a_damaged_ledger_is_set_aside_reported_and_rebuilt(home, damage):
    accept(queue := open_queue(), "done", "waits", "waits too")
    answer(queue, queue.next(0))
    queue.flush()
    queue.paths.ledger.unlink() if damage is None else queue.paths.ledger.write_bytes(damage)
    queue = open_queue()
    assert drain(queue) == ["done", "waits", "waits too"]
    assert [path.read_bytes() for path in queue.paths.damaged.glob("*")] == ([] if damage is None else [damage])
    assert ["ledger.json" in line.content for line in written(queue) if line.kind == "notice"] == [True]


def test_a_damaged_spool_line_is_reported_and_the_rest_run(home):
    accept(queue := open_queue(), "a", "b", "c")
    segment = queue.spool.file(1)
    segment.write_bytes(segment.read_bytes().replace(b'{"id":"b"', b"\0" * 9))
    assert drain(queue) == ["a", "c"]
    assert "damaged" in next(line.content for line in written(queue) if line.kind == "notice")


def test_a_newer_format_is_refused_and_left_alone(home):
    ledger = open_queue().paths.ledger
    ledger.write_text('{"format": 2, "entries": "anything"}')
    with pytest.raises(SettingsError, match="a newer heartbeatd"):
        open_queue()
    assert ledger.read_text() == '{"format": 2, "entries": "anything"}'


def test_the_outbox_waits_for_a_reader_until_its_cap(home):
    queue = open_queue()
    records.save(queue.paths.readers / "relay.json", outbox.Reader(position=follow.Position()))
    accept(queue, "m")
    drain(queue)
    retention.rotate_outbox(queue, Retention(outbox=Size(1)))
    assert not follow.rotated(queue.outbox)
    retention.rotate_outbox(queue, Retention(outbox=Size(1), outbox_cap=Size(2)))
    queue.flush()
    assert follow.rotated(queue.outbox)
    reply, notice = written(queue)
    assert reply.reply_to == "m" and "the reader relay" in notice.content


def test_a_reader_that_is_only_a_line_behind_does_not_hold_up_rotation(home):
    accept(queue := open_queue(), "read")
    drain(queue)
    records.save(queue.paths.readers / "relay.json", outbox.Reader(position=follow.end_of(queue.outbox)))
    accept(queue, "unread")
    drain(queue)
    retention.rotate_outbox(queue, Retention(outbox=Size(1)))
    assert follow.rotated(queue.outbox) and not queue.ledger.unsent


@pytest.mark.parametrize(("limits", "kept"), [(Retention(), [1, 30]), (Retention(history_size=Size(1)), [1])])
def test_history_is_pruned_but_the_last_week_stays(home, limits, kept):
    queue, now = open_queue(), time.time()
    queue.history.append(
        [Record(str(age), now - age * DAY, "message", "reply", Message("", "")) for age in (99, 30, 1)]
    )
    retention.prune(queue, limits, now)
    assert [int(record.id) for record in queue.history.newest()] == kept
    assert (queue.has_seen("1", now), queue.has_seen("30", now)) == (True, False)


def test_copies_of_sent_files_go_after_a_week_though_nothing_more_is_sent(home):
    queue, now = open_queue(), time.time()
    for age in (6, 8):
        durable.replace(queue.paths.outgoing / f"{age}/1/chart.png", b"picture")
        os.utime(queue.paths.outgoing / str(age), (now - age * DAY,) * 2)
    retention.prune(queue, Retention(), now)
    assert os.listdir(queue.paths.outgoing) == ["6"]


def test_a_flush_that_is_repeated_does_not_bring_back_the_conversation_before_a_new_one(home):
    with (queue := open_queue()).change() as ledger:
        queue.accept(ledger, [Message("old", "hi", thread="t"), Message("new", "hi", thread="t", new=True)])
    for _ in range(2):
        answer(queue, queue.next(0))
    before_the_flush = queue.paths.ledger.read_bytes()
    queue.flush()
    queue.paths.ledger.write_bytes(before_the_flush)
    open_queue().flush()
    assert [each.id for each in threads.load_thread(queue.paths.threads, "t").exchanges] == ["new"]
