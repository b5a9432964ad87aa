"""A session with no process behind it, for tests of what the supervisor decides.

A script stands in for Claude Code and the model. It gets the session, and returns an `Ending`, or a coroutine for one.
"""

import asyncio
import inspect
import time
import uuid
from types import SimpleNamespace

from heartbeatd.base.events import EventStream
from heartbeatd.claude import turn
from heartbeatd.claude.ending import Cause, Ending
from heartbeatd.claude.events import BetweenRequests, OwnToolCalled, PermissionAsked, Progress, Progressed
from heartbeatd.claude.permissions import PermissionRequest
from heartbeatd.claude.turn import State

TURN_SECONDS = 1
TOKENS = {"input": 100, "output": 10}


class FakeSession:
    """What the supervisor uses of `Session`. It calls its script a second into its turn."""

    is_intact = True
    advice_is_pending = False
    their_servers = SimpleNamespace(is_waiting=False, missing={})
    terminal = SimpleNamespace(text=lambda: "", show_to=lambda viewer: None)

    def __init__(self, paths, launch, script, start_seconds=0):
        self.id = str(uuid.uuid4())
        self.launch = launch
        self.launched = time.time()
        self.brief_folder = paths.runtime / self.id
        self.state = State.PARKED
        self.events = EventStream()
        self.progress = Progress(transcript=paths.state.parent / f"{self.id}.jsonl")
        self.brief = ""
        self.is_gone = False
        self._script = script
        self._ending = Ending(Cause.UNUSED)
        self._turn = None
        if start_seconds:
            self.state = State.STARTING
            asyncio.get_running_loop().call_later(start_seconds, lambda: self.ended or self._move_to(State.PARKED))

    @property
    def ended(self):
        return turn.has_ended(self.state)

    @property
    def is_parked(self):
        return self.state is State.PARKED

    def release(self, brief, files, stall, deadline):
        self.brief, self.deadline, self.state = brief, deadline, State.WORKING
        self._ending = Ending(Cause.INTERRUPTED)
        self.progress.transcript.touch()
        self._turn = asyncio.create_task(self._take_turn())

    def answer(self, request, allow, why_not=""):
        self._answer.set_result(allow)

    def go_on(self):
        self._answer.set_result(True)

    def halt(self):
        self._answer.set_result(False)

    def accept_reply(self):
        """Its replies are final at once."""

    def interrupt(self):
        if self._turn:
            self._turn.cancel()
        if not self.ended:
            self._move_to(State.INTERRUPTED)

    async def end(self):
        self.interrupt()
        self.is_gone = True
        return self._ending

    async def wait_until_gone(self):
        """It has no process to wait for."""

    def remove_traces(self):
        """It leaves none."""

    # For scripts.

    @property
    def message(self):
        """The text of the message in its brief. It is empty for a probe, a beat or a job."""
        return self.brief.rpartition("</message")[0].rpartition("<message")[2].partition("\n")[2].strip()

    def spend(self, **tokens):
        self.progress = self.progress._replace(model_answered=True, tokens=tokens)

    async def ask(self, command):
        """Ask leave to run a command, and say whether it was given."""
        self._answer = asyncio.get_running_loop().create_future()
        self.events.publish(PermissionAsked(PermissionRequest("ticket", "Bash", command, (f"Bash({command})",))))
        return await self._answer

    async def use(self, tool, **arguments):
        """Call one of the agent's own tools. Returns its answer, after "error: " if it failed."""
        assert tool in [each.name for each in self.launch.own_tools], f"this run was not offered {tool}"
        self.spend(**TOKENS)
        result = asyncio.get_running_loop().create_future()
        self.events.publish(OwnToolCalled(tool, arguments, lambda *answer: result.done() or result.set_result(answer)))
        text, failed = await result
        return f"error: {text}" if failed else text

    async def call_a_tool(self, seconds):
        """Say whether it may make its next request."""
        self.spend(**TOKENS)
        await asyncio.sleep(seconds)
        if not self.launch.is_steerable:
            return True
        self._answer = asyncio.get_running_loop().create_future()
        self.events.publish(BetweenRequests())
        return await self._answer

    async def _take_turn(self):
        await asyncio.sleep(TURN_SECONDS)
        ending = self._script(self)
        self._ending = await ending if inspect.isawaitable(ending) else ending
        if self._ending.cause is Cause.REPLIED and not self.progress.tokens:
            self.spend(**TOKENS)
        self._move_to(State.REPLIED if self._ending.cause is Cause.REPLIED else State.API_ERROR)

    def _move_to(self, state):
        self.state = state
        self.events.publish(Progressed())


def reply(text):
    return Ending(Cause.REPLIED, text)


def echo(session):
    return reply(f"echo: {session.message}")


def always(cause, text="it went wrong"):
    """A script in which every turn ends so, a probe's too."""
    return lambda session: Ending(cause, text)


def but_for_probes(script):
    return lambda session: reply("OK") if session.launch.is_probe else script(session)


def taking(seconds, script=echo):
    async def slow(session):
        await asyncio.sleep(seconds)
        return script(session)

    return slow


def working(tools, seconds=10):
    """A script that calls so many tools, one after another, before it echoes."""

    async def work(session):
        for _ in range(tools):
            if not await session.call_a_tool(seconds):
                return Ending(Cause.STEERED)
        return echo(session)

    return work


async def asks_to_touch(session):
    return reply("allowed" if await session.ask("touch made") else "denied")
