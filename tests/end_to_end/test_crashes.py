"""The promise: an accepted message gets exactly one closing line, wherever the daemon stops."""

import itertools
import json
import sys
from collections import Counter

import pytest

from heartbeatd.mail.status import live_status
from support import faulty


@pytest.mark.parametrize("fault", ["kill", "full"])
@pytest.mark.first_case
@pytest.mark.variation
def test_a_fault_at_each_durable_step_in_turn(sandbox, agent, quick, fault):
    """The shorter form leaves the steps between to tests/supervisor/test_crashes.py."""

    def start():
        starts = agent.log.count(" is ready")
        agent.process = sandbox.spawn("coder", [sys.executable, faulty.__file__, plan, "coder"])
        agent.wait_for(lambda: agent.log.count(" is ready") > starts)

    def is_settled(id):
        if agent.process.poll() is not None:
            start()
        ledger = json.loads((agent.state / "ledger.json").read_bytes())
        is_done = id in [line.get("reply_to") for line in agent.lines()] and not ledger["unsent"] + ledger["entries"]
        return is_done and (not plan.exists() or f"Closed message {id}:" in agent.log)

    def is_idle():
        if agent.process.poll() is not None:
            start()
        return (status := live_status(agent.state / "status.json")) and status.state == "idle"

    plan = sandbox.root / "plan"
    # The writes are the same in both modes, and this one starts in half the time.
    agent.configure(claude={"warm": False, "mode": "print"}, limits={"retry_delay": "0s"})
    start()
    sent = []
    for step in itertools.count(1, 6 if quick else 1):
        plan.write_text(f"{fault} {step}")
        sent.append(agent.send(f"m{step}", thread="t"))
        agent.wait_for(lambda: is_settled(sent[-1]))
        if plan.exists():  # The message's whole life had fewer steps.
            break
        agent.wait_for(is_idle)
    plan.unlink()

    assert step > 24
    assert [(line["reply_to"], line["content"]) for line in agent.lines("reply", "failure")] == [
        (id, f"echo: {id}") for id in sent
    ]
    assert [record["id"] for record in agent.json("history", "-n", "0")] == sent
    runs = Counter(request.message for request in agent.model.turns)
    assert max(runs.values()) == (2 if fault == "kill" else 1)
