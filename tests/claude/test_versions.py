"""A Claude Code that is too old is named as the cause, and one that works is left alone."""

import json

import pytest

from heartbeatd.claude import versions
from heartbeatd.claude.ending import Cause, Ending
from heartbeatd.config.agent import Claude, Settings
from heartbeatd.config.threads import Threads
from support.fake_session import echo

OLDEST = versions.OLDEST["interactive"]


def stand_in(sandbox, version):
    """It gives its version, and starts no session."""
    path = sandbox.root / "claude"
    path.write_text(f'#!/bin/sh\ntest "$1" = --version || exit 1\necho "{version} (Claude Code)"\n')
    path.chmod(0o755)
    return str(path)


def test_only_what_an_agent_uses_counts():
    resuming, steering = Settings(threads=Threads(context="resume")), Settings(threads=Threads(busy="steer"))
    assert not versions.shortfall(OLDEST, Settings()) and not versions.shortfall((), resuming)
    for_print = versions.OLDEST["print"]
    assert versions.shortfall(for_print, Settings()) and not versions.shortfall(
        for_print, Settings(claude=Claude(mode="print"))
    )
    assert "resume" in versions.shortfall(OLDEST, resuming)
    assert "steer" in versions.shortfall(OLDEST, steering)
    assert not versions.shortfall(versions.version_in("2.10.0 (Claude Code)"), steering)


def test_doctor_and_the_daemon_name_it_but_do_not_blame_a_new_one(sandbox, agent):
    agent.start(claude={"command": stand_in(sandbox, "1.0.3")}).send("hi")
    status = agent.until("blocked")
    assert status["cause"] == "version" and "1.0.3" in status["reason"] and "claude update" in status["remedy"]
    done = agent.ctl("doctor", "--live", "--yes", "--json", check=False)
    found = {each["check"]: each for each in json.loads(done.stdout)}
    assert (found["binary"]["level"], found["binary"]["fix"]) == ("problem", "claude update")
    assert "not run" in found["live"]["text"]
    stand_in(sandbox, versions.spelt(versions.TESTED))
    agent.wait_for(lambda: agent.status()["cause"] == "startup")


def reporting(version, script):
    def report(session):
        session.progress = session.progress._replace(version=version)
        return script(session)

    return report


def crash(session):
    return Ending(Cause.CRASH, "it died")


def test_an_old_version_that_answers_is_not_held_up(fake):
    fake.script = reporting("1.0.3", echo)
    assert fake.start().ask("hi")["content"] == "echo: hi" and not fake.lines("notice")


def test_a_message_that_an_old_version_would_lose_waits_for_an_update(fake):
    fake.script = reporting("1.0.3", crash)
    fake.start().send("hi")
    status = fake.until("blocked")
    assert status.cause == "version" and "1.0.3" in status.reason and "it died" in status.reason
    fake.script = echo
    assert fake.closing("hi")["content"] == "echo: hi"


@pytest.mark.parametrize("version", ["", versions.spelt(OLDEST)])
def test_any_other_version_is_not_blamed(fake, version):
    fake.script = reporting(version, crash)
    assert fake.start().ask("hi")["reason"] == "gave_up" and not fake.lines("notice")
