"""An accepted message gets exactly one closing line, whichever write is the daemon's last or finds the disk full."""

import errno
import itertools
import os
from collections import Counter

import pytest

from heartbeatd.store import durable


class Killed(BaseException):
    """Nothing in the daemon catches it."""


class FailingDisk(durable.Disk):
    """It fails at one step, and tears what it writes. After a kill no write works, and a full disk stays so a while."""

    def __init__(self, fault, at):
        self.has_failed = False
        self._fault = fault
        self._at = at
        self._steps = 0

    def write(self, path, fd, data):
        self._step(lambda: os.write(fd, data[: len(data) // 2]))
        super().write(path, fd, data)

    def fsync(self, path, fd):
        self._step()

    def rename(self, source, target):
        self._step()
        super().rename(source, target)

    def _step(self, tear=lambda: None):
        self._steps += 1
        if self._fault == "kill" and self._steps >= self._at:
            if not self.has_failed:
                tear()
            self.has_failed = True
            raise Killed
        if self._fault == "full" and self._at <= self._steps < self._at + 3:
            self.has_failed = True
            tear()
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("fault", ["kill", "full"])
def test_a_fault_at_each_durable_step_in_turn(fake, monkeypatch, fault):
    sound, sent = durable.disk, []
    fake.start(limits={"retry_delay": "0s"})
    for step in itertools.count(1):
        monkeypatch.setattr(durable, "disk", failing := FailingDisk(fault, step))
        sent.append(fake.send(f"m{step}", thread="t"))
        try:
            fake.wait(10)
        except* Killed:
            fake.kill()
            monkeypatch.setattr(durable, "disk", sound)
            fake.start().wait(10)
        if not failing.has_failed:  # The message's whole life had fewer steps.
            break

    assert step > 24
    closed = [(line["reply_to"], line["content"]) for line in fake.lines("reply", "failure")]
    assert closed == [(id, f"echo: {id}") for id in sent]
    assert [record.id for record in fake.services.queue.history.newest()] == sent[::-1]
    assert max(Counter(turn.message for turn in fake.turns).values()) == (2 if fault == "kill" else 1)
