"""What the passing of time, and a wrong clock, do to a daemon."""

import sys
from pathlib import Path

import pytest


def start_with(agent, patch):
    """The real daemon, after one line of Python."""
    before = agent.log.count(" is ready")
    program = f"import sys, time; from heartbeatd.__main__ import main; {patch}; sys.exit(main())"
    agent.process = agent.sandbox.spawn(agent.name, [sys.executable, "-c", program, agent.name])
    agent.wait_for(lambda: agent.log.count(" is ready") > before)


@pytest.mark.light
@pytest.mark.variation
def test_one_start_with_the_clock_a_year_ahead_deletes_nothing(agent):
    agent.start().ask("before")
    transcript = agent.record("before")["runs"][0]["transcript"]
    agent.stop()
    start_with(agent, "real = time.time; time.time = lambda: real() + 365 * 86400")
    agent.ask("meanwhile")
    agent.stop()
    agent.start().record(agent.send("after"))
    assert {record["id"] for record in agent.json("history")} >= {"before", "meanwhile", "after"}
    assert Path(transcript).exists()
