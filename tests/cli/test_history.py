import json
import time
import tracemalloc
from argparse import ArgumentParser
from contextlib import redirect_stdout

import pytest

from heartbeatd.base.text import DAY
from heartbeatd.cli import history
from heartbeatd.mail.history import History, Record
from heartbeatd.mail.message import Message


def add_history(agent, days_ago, reply="two\nlines"):
    records = [
        Record(f"m{number}", time.time() - back * DAY, "message", "reply", Message(f"m{number}", f"é {number}"), reply)
        for number, back in enumerate(days_ago)
    ]
    History(agent.configure().state / "history").append(records)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("options", "ids"),
    [
        (["-n", "0"], ["m0", "m1", "m2", "m3"]),
        (["-n", "3"], ["m1", "m2", "m3"]),
        (["-n", "0", "--since", "1h"], ["m3"]),
        (["-n", "0", "--grep", "É 1"], ["m1"]),
        (["-n", "0", "--failed"], []),
    ],
)
def test_json_is_one_list_with_the_oldest_first(agent, options, ids):
    add_history(agent, [3, 3, 0.05, 0])
    printed = agent.ctl("history", "--json", *options).stdout
    assert [record["id"] for record in json.loads(printed)] == ids
    assert printed == json.dumps(json.loads(printed), indent=2) + "\n"


@pytest.mark.variation
def test_all_of_it_is_printed_without_being_held(home, agent, tmp_path):
    add_history(agent, [0] * 200, reply="x" * 100_000)
    history.add_arguments(parser := ArgumentParser(), "history")
    with (tmp_path / "printed").open("w") as printed, redirect_stdout(printed):
        tracemalloc.start()
        try:
            history.run(parser.parse_args(["coder", "-n", "0", "--json"]))
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert len(json.loads((tmp_path / "printed").read_text())) == 200
    assert peak < 8_000_000  # The history has 20 MB.
