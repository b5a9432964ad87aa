"""The verbs that take all agents at once, and the help that lists the verbs."""

import json
import re
import time

import pytest

from heartbeatd.cli import VERBS, parser
from heartbeatd.mail.history import History, Record
from heartbeatd.mail.message import Message


def test_the_help_opens_with_five_verbs_and_has_each_once_within_80_columns():
    text = parser().format_help()
    listed = re.findall(r"(?m)^    (\w+)  ", text)
    assert listed == list(VERBS)
    assert re.findall(r"(?m)^    (\w+)", text.partition("start here:")[2].partition("\n\n")[0]) == listed[:5]
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(("verb", "heading"), [((), "commands:\n  start here:\n"), (("task",), "actions:\n  ACTION\n")])
def test_the_real_command_prints_nothing_between_a_heading_and_its_list(sandbox, verb, heading):
    """`main` sets argparse up for a quick start, which a test of the parser alone does not see."""
    assert heading in sandbox.ctl(*verb, "--help").stdout


def test_history_and_report_cover_all_and_a_broken_agent_holds_up_no_other(sandbox):
    now = time.time()
    for name, ages in (("a", (4, 1)), ("b", (3, 2))):
        sandbox.configure(name)
        records = [Record(f"m{age}", now - age, "message", "reply", Message(f"m{age}", "hi")) for age in ages]
        History(sandbox.state(name) / "history").append(records)
    listed = json.loads(sandbox.ctl("history", "--json", "-n", "3").stdout)
    assert [(each["id"], each["agent"]) for each in listed] == [("m3", "b"), ("m2", "b"), ("m1", "a")]
    assert [each["agent"] for each in json.loads(sandbox.ctl("report", "--all", "--json").stdout)] == ["a", "b"]

    sandbox.ctl("pause")
    assert [each["paused"] for each in json.loads(sandbox.ctl("status", "--json").stdout)] == [True, True]
    assert sandbox.ctl("resume", "", check=False).returncode == 2
    (sandbox.config / "agents/a.toml").write_text("broken =")
    resumed = sandbox.ctl("resume", check=False)
    assert (resumed.returncode, resumed.stdout) == (1, "Resumed b.\n") and "a.toml" in resumed.stderr
