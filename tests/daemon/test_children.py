"""Commands that the daemon runs, such as hooks and gates."""

import asyncio
import os

import psutil

from heartbeatd.mail.message import new_id
from heartbeatd.system.processes import Children

STUBBORN = "trap 'touch asked' TERM; echo $$ >pid; while :; do sleep 0.05; done"


def test_a_command_that_is_cancelled_while_it_is_being_ended_leaves_nothing(tmp_path):
    async def until(name):
        while not (tmp_path / name).exists():
            await asyncio.sleep(0.01)

    async def cancel_twice():
        children, before = Children(new_id()), psutil.Process().num_fds()
        running = asyncio.create_task(children.run(["/bin/sh", "-c", STUBBORN], {"PATH": os.defpath}, tmp_path, 60))
        for sign in ("pid", "asked"):
            await until(sign)
            running.cancel()
        await asyncio.wait([running])
        return psutil.Process().num_fds() - before

    assert asyncio.run(cancel_twice()) <= 0
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))
