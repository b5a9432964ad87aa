"""The inbox reader and the queue together, on real files and a fake clock."""

import asyncio
import codecs
import json
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import Settings
from heartbeatd.mail.inbox import Inbox
from heartbeatd.mail.intake import Intake
from heartbeatd.mail.queue import Queue
from heartbeatd.store import follow


class Reader:
    def __init__(self, name="coder"):
        self.paths = AgentPaths(name)
        self.path = self.paths.state / "inbox.jsonl"
        self.now = 0
        self.messages = []
        self.restart()
        self.read()

    def restart(self):
        self.inbox = Inbox(self.path, self.paths.taken, clock=lambda: self.now)
        self.intake = Intake(Queue(self.paths, self.paths.state), self.inbox)

    def append(self, data):
        with self.path.open("ab") as file:
            file.write(data)
        return self.read()

    def read(self, after=0):
        """The texts that are new after that many seconds of quiet."""
        before = len(self.messages)
        for wait in (0, after):
            self.now += wait
            while arrival := self.intake.read():
                self.messages += self.intake.accept(arrival, Settings())
        return [message.content for message in self.messages[before:]]


@pytest.fixture
def reader(home):
    return Reader()


@pytest.mark.parametrize(
    ("data", "texts"),
    [
        (b"\xef\xbb\xbf\n  a \r\n\r\n\t\nb\n", ["a", "b"]),
        (b"42\nnull\n[1]\n{broken\nnext\n", ["42", "null", "[1]", "{broken", "next"]),
        (b'{"content": "cut\n{"content":"whole"}\n', ['{"content": "cut', "whole"]),
        (b'{"a":\n{"content":"one"}\n{"content":"two"}\n', ['{"a":', "one", "two"]),
        (b'{\n  "content": "jq",\n  "tags": [\n    1\n  ]\n}\nnext\n', ["jq", "next"]),
        (b'{"event": "push"}\n', ['{"event": "push"}']),
        (b'a\xe2\x80\xa8b\n\xff\n{"content":"\\ud83d!"}\n', ["a\u2028b", "ÿ", "\ufffd!"]),
        (b'{"Content":"x","ID":1,"channel_id":2.5,"ts":{"odd":1}}\n', ["x"]),
        (b'same\nsame\n{"id":1,"content":"a"}\n{"id":"1","content":"b"}\n', ["same", "same", "a"]),
        (codecs.BOM_UTF16_LE + 'é one\r\n{"content":"two"}\r\n'.encode("utf-16-le"), ["é one", "two"]),
        (b'{"a":' * 5000 + b"\nnext\n", ['{"a":' * 5000, "next"]),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_forms(reader, data, texts):
    assert reader.append(data) + reader.read(after=31) == texts


@pytest.mark.parametrize(("data", "seconds"), [(b"no newline", 2), (b'{"content":"x"}', 2), (b'{"content":', 30)])
def test_an_unended_line_waits_for_quiet(reader, data, seconds):
    assert reader.append(data) + reader.read(after=seconds - 0.5) == []
    assert reader.inbox.look_again == pytest.approx(0.5)
    assert len(reader.read(after=0.5)) == 1
    assert reader.append(b"\nnext\n") == ["next"]


@pytest.mark.parametrize("while_down", [False, True])
@pytest.mark.parametrize(
    ("rewritten", "new"),
    [
        (b"a\nb\nb\nc\n", ["c"]),
        (b"c\r\na\r\nb\r\nb\r\nb\r\n", ["c", "b"]),
        (b"b\n", []),
        (b"do not ever delete\n", ["do not ever delete"]),
    ],
)
@pytest.mark.parametrize("in_place", [False, True])
def test_after_a_rewrite_each_taken_line_cancels_one(reader, rewritten, new, in_place, while_down):
    reader.append(b"a\nb\nb\n")
    target = reader.path if in_place else reader.path.with_name("draft")
    target.write_bytes(rewritten)
    target.replace(reader.path)
    if while_down:
        reader.restart()
    assert reader.read(after=3) == new
    assert reader.append(b"a\n") == ["a"]


@pytest.mark.parametrize(("seconds_empty", "new"), [(1, []), (2, ["a"])])
def test_a_file_that_was_seen_empty_for_two_seconds_starts_afresh(reader, seconds_empty, new):
    reader.append(b"a\n")
    reader.path.write_bytes(b"")
    reader.read(after=seconds_empty)
    assert reader.append(b"a\n") == new


def test_two_messages_that_share_a_line_do_not_run_as_one_after_a_rewrite(reader):
    assert reader.append(b"deploy") + reader.read(after=2) + reader.append(b"delete\n") == ["deploy", "delete"]
    reader.path.write_bytes(b"new\n" + reader.path.read_bytes())
    assert reader.read(after=3) == ["new"]


def test_a_lost_list_of_taken_lines_is_made_again(reader):
    reader.append(b"a\nb\n")
    reader.paths.taken.unlink()
    reader.read()
    reader.path.write_bytes(b"new\na\nb\n")
    assert reader.read(after=3) == ["new"]


def test_an_object_without_content_chooses_no_model(reader):
    reader.append(b'{"host":"nas","model":"WD Red","hops":12}\n')
    assert [(message.model, message.hops) for message in reader.messages] == [("", 0)]


def test_an_inbox_that_is_no_regular_file_is_an_error_not_a_hang(reader):
    reader.path.unlink()
    os.mkfifo(reader.path)
    with pytest.raises(OSError, match="not a regular file"):
        reader.read()


TEXT = st.text(st.sampled_from('ab 🫀é{}"\\:,\u2028'), max_size=12)
OBJECT = st.builds(
    lambda text, indent, escaped: json.dumps({"content": text, "n": [1.5e3, -2]}, indent=indent, ensure_ascii=escaped),
    TEXT,
    st.sampled_from([None, 2]),
    st.booleans(),
)
LINE = st.one_of((TEXT | OBJECT).map(str.encode), st.binary(max_size=6), OBJECT.map(lambda text: text[:-3].encode()))


@given(st.lists(st.tuples(LINE, st.sampled_from([b"\n", b"\r\n"])), max_size=6), st.data())
def test_the_messages_do_not_depend_on_how_the_bytes_arrive(home, lines, data):
    whole = b"".join(line + ending for line, ending in lines)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(whole)), max_size=8)))
    name = Path(tempfile.mkdtemp(dir=home, prefix="a")).name
    at_once, in_pieces = Reader(f"{name}-1"), Reader(f"{name}-2")
    pieces = []
    for start, end in zip([0, *cuts], [*cuts, len(whole)], strict=True):
        pieces += in_pieces.append(whole[start:end])
        if data.draw(st.booleans()):
            in_pieces.restart()
    assert pieces + in_pieces.read(after=31) == at_once.append(whole) + at_once.read(after=31)


def test_the_inbox_is_not_rotated_while_a_thread_reads_it(fake, monkeypatch):
    changes = []

    async def slow_thread(work, *arguments):
        before = follow.rotated(fake.state / "inbox.jsonl")
        await asyncio.sleep(5 if isinstance(getattr(work, "__self__", None), Intake) else 0)
        changes.append(follow.rotated(fake.state / "inbox.jsonl") != before)
        return work(*arguments)

    monkeypatch.setattr(asyncio, "to_thread", slow_thread)
    fake.start(retention={"inbox": "1KB"}).ask("long " * 300, id="one")
    fake.wait(60)
    assert follow.rotated(fake.state / "inbox.jsonl") and not any(changes)
