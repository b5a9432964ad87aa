"""The real daemon of the agent that is named, with sessions that have no process. A message's text says what they do.

`hold NAME` waits until the file `released-NAME` is in the folder that is also named; `ask` asks for permission;
`send FILE` sends a file; `read PATH` answers with that file; `remind` schedules a reminder; `fail` crashes; `brief`
answers with the brief; `take SECONDS` takes that long. Each run is noted in `runs` in that folder.
"""

import asyncio
import re
import sys
from pathlib import Path

from heartbeatd.claude.ending import Cause, Ending
from heartbeatd.daemon import loops
from heartbeatd.daemon.main import run
from support import fake_session
from support.fake_session import FakeSession, reply

NAME, FOLDER = sys.argv[1], Path(sys.argv[2])


async def script(session):
    if session.launch.is_probe and not (FOLDER / f"{NAME}-logged-out").exists():
        return reply("OK")
    if (FOLDER / f"{NAME}-logged-out").exists():
        return Ending(Cause.LOGIN, "not logged in")
    text = session.message
    with (FOLDER / "runs").open("a") as runs:
        runs.write(f"{NAME} {text[:40]!r}\n")
    verb, _, rest = text.partition(" ")
    while verb == "hold" and not (FOLDER / f"released-{rest}").exists():
        if not await session.call_a_tool(0.1):
            return Ending(Cause.STEERED)
    match verb:
        case "ask":
            return await fake_session.asks_to_touch(session)
        case "send":
            (session.launch.workspace / rest).write_text(f"made by {NAME}")
            return reply(await session.use("send", files=[rest]))
        case "read":
            path = Path(re.search(r"/[^\s\]]+", rest)[0])
            return reply(f"{path}: {path.read_text()}")
        case "remind":
            return reply(await session.use("schedule", **{"prompt": "Say it is time", "in": "1s"}))
        case "fail":
            return Ending(Cause.CRASH, "it went wrong")
        case "brief":
            return reply(session.brief)
        case "take":
            await asyncio.sleep(float(rest))
    return reply(f"echo: {text[:40]}" if text else "It is time")


fake_session.TURN_SECONDS = 0
loops.Session = lambda paths, children, launch: FakeSession(paths, launch, script)
run(NAME, {})
