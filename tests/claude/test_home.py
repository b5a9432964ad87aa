"""The trust mark, beside other writers. Each of them acts at a moment when `mark_trusted` waits."""

import json
import os
import time
from types import SimpleNamespace

import pytest

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.claude.home import ClaudeHome


@pytest.fixture
def claude(tmp_path):
    return ClaudeHome({"HOME": str(tmp_path)})


@pytest.fixture
def meanwhile(monkeypatch):
    def arrange(act):
        clock = SimpleNamespace(time=time.time, monotonic=time.monotonic, sleep=lambda _: act())
        monkeypatch.setattr("heartbeatd.claude.home.time", clock)

    return arrange


def test_a_mark_that_a_session_overwrites_is_made_again_beside_what_it_wrote(claude, meanwhile, tmp_path):
    writes = [{"numStartups": 2}, {"numStartups": 1}]
    meanwhile(lambda: writes and claude.state_file.write_text(json.dumps(writes.pop())))
    claude.mark_trusted(tmp_path)
    assert claude.trusts(tmp_path) and claude.state()["numStartups"] == 2


def test_a_mark_that_never_stays_is_an_error(claude, meanwhile, tmp_path):
    meanwhile(lambda: claude.state_file.write_text("{}"))
    with pytest.raises(HeartbeatError, match="keeps being overwritten"):
        claude.mark_trusted(tmp_path)


def test_the_mark_waits_for_a_session_that_holds_the_lock(claude, meanwhile, tmp_path):
    (lock := tmp_path / ".claude.json.lock").mkdir()
    state_when_released = []

    def release():
        if not state_when_released:
            state_when_released.append(claude.state())
            lock.rmdir()

    meanwhile(release)
    claude.mark_trusted(tmp_path)
    assert state_when_released == [{}] and claude.trusts(tmp_path)


def test_a_lock_that_a_killed_session_left_is_taken_over(claude, tmp_path):
    (lock := tmp_path / ".claude.json.lock").mkdir()
    os.utime(lock, (0, 0))
    claude.mark_trusted(tmp_path)
    assert claude.trusts(tmp_path) and not lock.exists()
