"""The inbox as people and programs really write it, read by a running daemon."""

import json
import os
import subprocess

import pytest

from heartbeatd.claude.home import ClaudeHome
from heartbeatd.store import follow
from heartbeatd.testing import Say, steps

pytestmark = pytest.mark.light


def queued(agent):
    return agent.status()["queued"]


@pytest.mark.variation
def test_untidy_lines_all_reach_the_model(agent):
    pretty = json.dumps({"Content": "pretty", "id": 7, "ts": 1700000000}, indent=2).encode()
    agent.configure().append(b"\xef\xbb\xbf one \r\n\r\n{broken\n%b\ncaf\xe9\na\xe2\x80\xa8b\nno newline" % pretty)
    expected = ["one", "{broken", "pretty", "café", "a\u2028b", "no newline"]
    assert [line["content"] for line in agent.start().closed(6)] == [f"echo: {text}" for text in expected]
    assert agent.lines()[2]["reply_to"] == "7"


@pytest.mark.variation
def test_an_editors_save_truncation_and_deletion_run_only_what_is_new(agent):
    inbox = agent.start().state / "inbox.jsonl"
    agent.append("do not ever delete it\n")
    agent.closed(1)
    (draft := inbox.with_name("draft")).write_text("added above\r\ndo not ever delete it\r\n")
    draft.replace(inbox)
    agent.closed(2)
    inbox.write_text("rewritten in place, and longer than before it was\n")
    agent.closed(3)
    inbox.unlink()
    agent.append("do not ever delete it\n")
    expected = ["do not ever delete it", "added above", "rewritten in place, and longer than before it was"]
    assert [line["content"] for line in agent.closed(4)] == [f"echo: {text}" for text in (*expected, expected[0])]


def test_many_writers_at_once_lose_nothing(agent):
    agent.start().ctl("pause")
    script = 'for n in $(seq 300); do echo "{\\"id\\":\\"$0-$n\\",\\"content\\":\\"x\\"}" >> inbox.jsonl; done'
    writers = [subprocess.Popen(["sh", "-c", script, str(n)], cwd=agent.state, env=agent.sandbox.env) for n in range(8)]
    agent.ctl("send", "one more")
    assert [writer.wait() for writer in writers] == [0] * 8
    agent.wait_for(lambda: queued(agent) == 2401)
    assert agent.json("show", "7-300")["outcome"] == "queued"


def test_an_oversized_message_is_refused_without_being_held(agent, model):
    agent.start().append('{"id":"big","content":"%s","channelId":"9"}\nnext\n' % ("x" * 100_000_000))
    refusal, reply = agent.closed(2)
    assert [refusal[key] for key in ("reply_to", "channelId", "reason")] == ["big", "9", "refused"]
    assert "8 MiB" in refusal["content"] and reply["content"] == "echo: next"
    with open(f"/proc/{agent.process.pid}/status") as status:
        peak = int(status.read().partition("VmHWM:")[2].split()[0]) * 1024
    assert peak < 100_000_000


def test_rotation_loses_no_line_even_from_a_writer_that_holds_the_file(agent, model, quick):
    rounds = 2 if quick else 4
    model.script = steps(Say("a reply of some length " * 5))
    agent.start(retention={"inbox": "50B", "outbox": "300B", "rotated_files": 9})
    with (agent.state / "inbox.jsonl").open("a", buffering=1) as held:
        for number in range(rounds):
            held.write(json.dumps({"id": f"held{number}", "content": "x" * 40}) + "\n")
            agent.closing(f"held{number}")
            agent.ask(f"fresh{number}" + "y" * 40)
    assert len(agent.closed(2 * rounds)) == len(model.turns) == 2 * rounds
    assert follow.rotated(agent.state / "inbox.jsonl") and follow.rotated(agent.state / "outbox.jsonl")


@pytest.mark.variation
def test_the_inbox_is_rotated_though_a_line_is_unread_whenever_a_run_ends(agent, model):
    def script(request):
        if request.message == "first":
            agent.append('{"id":"second","content":')
        else:
            rotated.append(bool(follow.rotated(agent.state / "inbox.jsonl")))
        return Say("done")

    model.script, rotated = script, []
    agent.start(retention={"inbox": "10B"}).ask("first")
    agent.until("idle")
    agent.append('"second"}\n')
    agent.closing("second")
    assert rotated == [True]


@pytest.mark.variation
def test_files_in_an_io_dir_are_not_rotated(agent):
    folder = agent.sandbox.home / "io"
    agent.start(io_dir=str(folder), retention={"inbox": "1B", "outbox": "1B"})
    for text in ("one", "two"):
        agent.ctl("send", "--wait", text)
    assert sorted(path.name for path in folder.iterdir()) == ["inbox.jsonl", "outbox.jsonl"]


def test_only_this_agents_transcripts_are_pruned(agent):
    agent.start().ask("hi")
    agent.stop()
    (ours,) = agent.sandbox.home.glob(".claude/projects/*/*.jsonl")
    (theirs := ours.with_name("11111111-2222-4333-8444-555555555555.jsonl")).write_bytes(ours.read_bytes())
    agent.start(retention={"transcripts_size": "1KB"})
    agent.wait_for(lambda: not ours.exists())
    assert theirs.exists()
    agent.wait_for(lambda: not list(agent.sandbox.home.glob(f".tmp/*/*/{ours.stem}")))


def test_of_the_mcp_logs_that_sessions_leave_only_the_agents_newest_stay(agent):
    agent.start(tools={"enabled": True}, claude={"warm": False}).ask("hi")
    agent.stop()
    (newest,) = agent.sandbox.home.glob(".cache/claude-cli-nodejs/*/mcp-logs-heartbeat/*")
    for day in range(60):
        newest.with_name(f"2001-{day:02}.jsonl").write_bytes(newest.read_bytes())
    newest.with_name("2000-theirs.jsonl").write_text('{"sessionId":"11111111-2222-4333-8444-555555555555"}')
    kept = {newest.name, "2000-theirs.jsonl", *(f"2001-{day:02}.jsonl" for day in range(11, 60))}
    agent.start().wait_for(lambda: set(os.listdir(newest.parent)) == kept)
    agent.stop()
    agent.ctl("remove", "--purge")
    assert os.listdir(newest.parent) == ["2000-theirs.jsonl"]


def test_empty_folders_go_once_the_worktree_that_they_are_named_after_has(fake, home):
    claude, gone = ClaudeHome(os.environ), fake.paths.worktrees / "0000dead"
    (live := fake.paths.worktrees / "0000a11e").mkdir(parents=True)
    places = gone, gone / "sub", live, fake.paths.worktrees.with_name("coder-2") / gone.name, gone.with_name("0000beef")
    projects = [claude.project_folder(place) for place in places]
    for project in projects:
        (project / "memory").mkdir(parents=True)
    (projects[-1] / "memory/MEMORY.md").touch()
    fake.start()
    assert [project.exists() for project in projects] == [False, False, True, True, True]


def test_a_watch_test_that_an_ended_session_left_is_removed_and_a_live_one_is_not(agent):
    scratch = agent.sandbox.home / f".tmp/claude-{os.getuid()}"
    left, live, other = (scratch / name for name in ("fswatch-probe-0a", "fswatch-probe-0b", "-some-project"))
    for folder, modified in ((left, 0), (live, 2**32), (other, 0)):
        folder.mkdir(mode=0o700, parents=True)
        (folder / "probe").touch()
        os.utime(folder, (modified, modified))
    scratch.chmod(0o700)
    agent.start().wait_for(lambda: not left.exists())
    agent.stop()
    assert live.exists() and other.exists()
