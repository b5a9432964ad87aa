"""One Claude Code process, from its launch to the end of its process tree. It serves one brief."""

import asyncio
import logging
import os
import signal
import time
from collections.abc import Mapping
from pathlib import Path

from heartbeatd.base.errors import describe
from heartbeatd.base.events import EventStream
from heartbeatd.base.paths import AgentPaths
from heartbeatd.claude.ending import Ending
from heartbeatd.claude.errors import CannotLaunch
from heartbeatd.claude.events import (
    BetweenRequests,
    OwnToolCalled,
    Progress,
)
from heartbeatd.claude.home import id_prefix, status_in
from heartbeatd.claude.hooks import Hooks, Payload, Unreadable
from heartbeatd.claude.launch import DEBUG_LOG, Launch, names_in
from heartbeatd.claude.mcp import ToolServer
from heartbeatd.claude.permissions import PermissionRequest
from heartbeatd.claude.terminal import Terminal
from heartbeatd.claude.their_servers import TheirServers
from heartbeatd.claude.tracker import Tracker
from heartbeatd.claude.turn import State, Trigger
from heartbeatd.store.fence import Fence
from heartbeatd.system.processes import Children

log = logging.getLogger(__name__)

_TOOLS_LISTED_WITHIN = 5
_EXIT_GRACE = 10.0  # A kill in the middle of a token refresh can spoil the login.
_REPLY_WAITS_FOR_EXIT = 1.0
# Claude Code names its status after its process id. That is the same in every sandbox, so each has a folder for it.
_PID_IN_A_SANDBOX = 2
_STATUSES = "statuses"


class Session:
    """It tells of itself through `events` and `progress`, and never calls its user."""

    def __init__(self, paths: AgentPaths, children: Children, launch: Launch) -> None:
        random = os.urandom(9).hex()
        self.id = f"{id_prefix(paths.key)}4{random[:3]}-8{random[3:6]}-{random[6:]}"
        self.launch = launch
        self.launched = time.time()
        self.events = EventStream()
        self._between_requests = ""  # The ticket of the hook that waits there.
        self._children = children
        self._lacks_tools = bool(launch.own_tools)
        self._parked_with_tools = False
        self._tool_server = ToolServer(launch.own_tools, self._on_tools_listed, self._on_own_tool)
        self._hooks = Hooks(paths.runtime / random, launch, self._on_hook)
        self.their_servers = TheirServers(launch, self._hooks.folder / DEBUG_LOG)
        self._tracker = Tracker(launch, self._hooks, self.events, self._own_status)
        try:
            self.terminal = Terminal()
        except OSError:
            self._hooks.close()
            raise
        try:
            self._child = children.start(
                self._confined(launch.argv(paths.name, self.id, self._hooks.settings, self._hooks.brief)),
                launch.env,
                launch.workspace,
                **dict.fromkeys(("stdin", "stdout", "stderr"), self.terminal.childs),
                preexec_fn=Terminal.become_controlling,
            )
        except (OSError, ValueError) as error:
            self.terminal.close()
            self._hooks.close()
            names_in(launch.workspace)  # The same errors come from a workspace that was shut a moment ago.
            raise CannotLaunch("binary", describe(error)) from None
        self._child.exited.add_done_callback(lambda exited: self._tracker.on_exit(exited.result()))

    @property
    def state(self) -> State:
        return self._tracker.state

    @property
    def ended(self) -> bool:
        return self._tracker.ended

    @property
    def is_parked(self) -> bool:
        return self.state is State.PARKED

    @property
    def is_intact(self) -> bool:
        """False once someone has deleted its folder, or it has lost the tools that it parked with."""
        return self._hooks.is_intact and (self._tool_server.is_connected or not self._parked_with_tools)

    @property
    def brief_folder(self) -> Path:
        return self._hooks.brief.parent

    @property
    def advice_is_pending(self) -> bool:
        return self._hooks.advice_is_pending

    @property
    def progress(self) -> Progress:
        return self._tracker.progress

    def release(self, brief: str, files: Mapping[str, str], stall: float, deadline: float) -> None:
        """`files` are written beside the brief."""
        self.terminal.wake()
        self._hooks.release(brief, files)
        self._tracker.released(stall, deadline)

    def answer(self, request: PermissionRequest, allow: bool, why_not: str = "") -> None:
        self._hooks.answer(request.ticket, allow, why_not)
        self._tracker.question_answered()

    def go_on(self) -> None:
        self._hooks.go_on(self._between_requests)

    def halt(self) -> None:
        """End the turn with its tools' results recorded, and no further request."""
        self._hooks.halt(self._between_requests)
        self._tracker.apply(Trigger.HALT)

    def advise(self, text: str) -> None:
        self._hooks.advise(text)

    def accept_reply(self) -> None:
        """Take a reply as final without waiting for the turn to settle."""
        if self.state in (State.SETTLING, State.BACKGROUND):
            self._tracker.apply(Trigger.IDLE)

    def interrupt(self) -> None:
        self._tracker.apply(Trigger.INTERRUPT)

    async def end(self) -> Ending:
        """End the process tree. Claude Code completes its transcript as it exits, so only then is all known.

        A reply waits for that only a moment: see `wait_until_gone`.
        """
        self._tracker.stop()
        self.their_servers.close()
        exit = self._how_it_exited()
        in_tool = self._tracker.is_in_tool
        self._tool_server.close()  # It waits for its end of that pipe to close.
        self.terminal.close()  # While it has a terminal, it takes a quarter of a second longer to exit.
        # Any other ending may bring a retry, which must not begin while this one can still act.
        wait = _REPLY_WAITS_FOR_EXIT if self.state is State.REPLIED else _EXIT_GRACE
        await self._children.end(self._child, self._tracker.was_released, _EXIT_GRACE, wait)
        self._hooks.close()
        return self._tracker.ending(in_tool, exit)

    async def wait_until_gone(self) -> None:
        await self._children.finish_ending(self._child)
        self._tracker.transcript.read()

    def remove_traces(self) -> None:
        for path in self.launch.home.traces(self.id):
            self.launch.home.remove_trace(path)

    def _confined(self, argv: list[str]) -> list[str]:
        """Of its own folder, a session in a sandbox can write only what its hooks need."""
        if not (walls := self.launch.walls):
            return argv
        from heartbeatd.system.bubblewrap import Mount

        folder = self._hooks.folder
        (folder / _STATUSES).mkdir()
        own = Mount("read", folder), Mount("write", self._hooks.drop)
        statuses = Mount("write", self.launch.home.statuses, folder / _STATUSES)
        return walls.with_mounts(*own, statuses).around(argv, self.launch.workspace, keeps_terminal=True)

    def _own_status(self) -> str:
        if self.launch.walls:
            folder = self._hooks.folder / _STATUSES
            return status_in(folder / f"{_PID_IN_A_SANDBOX}.json", Fence((folder,)))
        return status_in(self.launch.home.statuses / f"{self._child.pid}.json")

    def _on_hook(self, name: str, payload: Payload | Unreadable | None, ticket: str) -> None:
        if self.ended:
            return
        if name == "Mcp":
            self._tool_server.connect(self._hooks.drop / ticket)
        elif name == "PostToolBatch":
            self._on_tool_results(payload, ticket)
        elif not isinstance(payload, Payload):
            self._tracker.on_lost_hook(name, payload)
        elif payload.session_id == self.id:
            self._tracker.on_report(name, payload, ticket)
            if name == "SessionStart" and not payload.agent_id:
                self._on_start(payload)

    def _on_start(self, payload: Payload) -> None:
        path = Path(payload.transcript_path or os.devnull)
        if not self.launch.home.is_transcript_of(self.id, path):
            if self._tracker.transcript.path:
                return
            log.warning("Not reading %r: it is not this session's transcript in the sandbox", str(path)[:300])
            path = Path(os.devnull)
        self._tracker.transcript.path = path
        if self.state is State.STARTING:
            self.terminal.doze()
            if self.launch.fork:
                self._tracker.transcript.inherit(self.launch.fork.transcript)
        if self._lacks_tools:
            asyncio.get_running_loop().call_later(_TOOLS_LISTED_WITHIN, self._park_without_tools)
        self.their_servers.wait(self._park_if_ready)
        self._park_if_ready()

    def _on_tools_listed(self) -> None:
        """A session that is released before this makes its first request without them."""
        self._lacks_tools = False
        self._park_if_ready()

    def _park_if_ready(self) -> None:
        is_waiting = self._lacks_tools or self.their_servers.is_waiting
        if self.state is State.STARTING and self._tracker.transcript.path and not is_waiting:
            log.debug("A session has parked")
            self._parked_with_tools = self._tool_server.is_connected
            self._tracker.apply(Trigger.START)

    def _park_without_tools(self) -> None:
        if self.state is State.STARTING and self._lacks_tools:
            log.warning("Claude Code has not asked for the agent's own tools. Do its settings forbid MCP servers?")
            self._on_tools_listed()

    def _on_own_tool(self, call: OwnToolCalled) -> None:
        if self._tracker.was_released and not self.ended:
            self.events.publish(call)
        else:
            call.answer("No run is under way in this session", True)

    def _on_tool_results(self, payload: Payload | Unreadable | None, ticket: str) -> None:
        """A subagent is never halted: its whole work is one tool call, which must not be cut short."""
        if isinstance(payload, Payload) and payload.session_id == self.id and not payload.agent_id:
            self._between_requests = ticket
            self.events.publish(BetweenRequests())
        else:
            self._hooks.go_on(ticket)

    def _how_it_exited(self) -> str:
        if not self._child.exited.done():
            return "its start-up hook was interrupted"
        status = self._child.exited.result()
        if status < 0:
            return f"Claude Code was killed ({signal.strsignal(-status)})"
        return f"Claude Code exited with status {status}"
