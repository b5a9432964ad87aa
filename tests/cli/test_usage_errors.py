import json
import os
import subprocess

import pytest

from heartbeatd import __version__, cli
from heartbeatd.base.errors import UsageError
from heartbeatd.base.paths import program
from heartbeatd.cli import VERBS, parser


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["stauts"], 2, "Did you mean status?"),
        (["restart", "coder"], 2, "systemctl --user restart heartbeat@coder"),
        (["send", "coder", "--wiat", "hi"], 2, "Did you mean --wait?"),
        (["history", "coder", "--outcome", "faild"], 2, "gave_up"),
        (["init", "../up"], 2, "agent's name"),
        (["send", "codr", "hi"], 1, "Did you mean coder?"),
        (["send", "coder", " "], 2, "empty"),
        (["send", "coder", "two", "words"], 2, "Quote text"),
        (["send", "coder", "hi", "--timeout", "soon"], 2, "not a duration"),
        (["show", "coder", "nothing"], 1, "no message has that id"),
        (["attach", "coder"], 1, "it is stopped"),
    ],
)
def test_a_mistake_gets_its_status_and_no_traceback(sandbox, agent, arguments, status, words):
    agent.configure()
    done = sandbox.ctl(*arguments, check=False)
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr and "Traceback" not in done.stderr
    assert (agent.state / "inbox.jsonl").read_bytes() == b""


def test_a_slip_is_told_what_was_meant(home):
    for command, words in {
        ("--json", "status"): "options follow the command",
        ("list",): "Did you mean status?",
        ("status", "heartbeat@coder"): "Did you mean coder?",
        ("send", "what is 2+2"): "name comes first",
        ("memory", "search", "coder", "tea", "--limt", "3"): "Did you mean --limit? See `heartbeatctl memory search ",
    }.items():
        with pytest.raises(UsageError) as raised:
            cli._run(list(command))
        assert words in str(raised.value)


def test_send_takes_text_in_every_position_and_from_stdin(agent):
    agent.configure()
    for arguments in (["a"], ["--thread", "t", "b"], ["--", "--c"], ["--id", "x", "--", "-d"], ["-e f"]):
        agent.ctl("send", *arguments)
    agent.ctl("send", "-", input="g\nh\u2028\n")
    sent = [json.loads(line)["content"] for line in (agent.state / "inbox.jsonl").read_text().splitlines()]
    assert sent == ["a", "b", "--c", "-d", "-e f", "g\nh\u2028"]


def test_send_refuses_what_is_too_large(agent):
    done = agent.configure().ctl("send", "-", input="x" * (9 << 20), check=False)
    assert done.returncode == 1 and "8 MiB" in done.stderr


def test_a_reader_that_has_gone_and_closed_streams_are_no_error(sandbox):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        for redirections in ("", "<&- >&-"):
            argv = ["sh", "-c", f'"$0" usage {redirections}', program("heartbeatctl")]
            done = subprocess.run(argv, env=sandbox.env, stdout=pipe, stderr=subprocess.PIPE)
            assert (done.returncode, done.stderr) == (0, b"")


def test_both_programs_give_their_version(sandbox):
    for name in ("heartbeatd", "heartbeatctl"):
        done = subprocess.run([program(name), "--version"], env=sandbox.env, capture_output=True, text=True)
        assert done.stdout == f"{name} {__version__}\n"


def test_help_lists_every_verb():
    assert set(VERBS) <= set(parser().format_help().split())
