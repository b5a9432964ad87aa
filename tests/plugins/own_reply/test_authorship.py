"""With `reply = "agent"`, only a line that the run wrote takes the place of its answer."""

import pytest

from heartbeatd.mail.outbox import ForeignLine
from heartbeatd.plugins.own_reply.authorship import own_lines

OURS, THEIRS = ForeignLine("", "1", 'It\'s "done", café'), ForeignLine("", "1", "Backup finished")
APPEND = """echo '{"action":"send","channelId":"1","content":"It'\\''s \\"done\\", café"}' >> /state/outbox.jsonl"""


@pytest.mark.parametrize(
    "call",
    [
        ("Bash", {"command": "ls"}),
        ("Bash", {"command": "tail /state/outbox.jsonl"}),
        ("Bash", {"command": "grep 'Backup finished' /state/outbox.jsonl"}),
        ("Read", {"file_path": "/state/outbox.jsonl"}),
        ("Write", {"file_path": "notes.md", "content": "nothing"}),
    ],
)
def test_another_writers_line_for_the_same_chat_is_not_the_runs(tmp_path, call):
    assert own_lines([THEIRS], [call], "discord:1", tmp_path) == []


def test_a_line_that_a_call_spelt_out_is_told_from_anothers(tmp_path):
    assert own_lines([THEIRS, OURS], [("Bash", {"command": APPEND})], "discord:1", tmp_path) == [OURS.content]


def test_a_line_from_the_agents_own_script_is_the_runs(tmp_path):
    (tmp_path / "reply.sh").write_text('#!/bin/sh\nmake-line >> "$STATE/outbox.jsonl"\n')
    assert own_lines([OURS], [("Bash", {"command": "./reply.sh"})], "discord:1", tmp_path) == [OURS.content]


@pytest.mark.parametrize("command", ["cd /io && tail outbox.jsonl", "sleep 2; cd /io\ncat outbox.jsonl"])
def test_a_run_that_only_looks_at_the_outbox_owns_none_of_its_lines(tmp_path, command):
    anothers = ForeignLine("slack", "C1", "The backup is done.")
    assert own_lines([anothers], [("Bash", {"command": command})], "slack:C1", tmp_path) == []
