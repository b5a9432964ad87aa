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
from heartbeatd.claude import turn
from heartbeatd.claude.activity import Activity
from heartbeatd.claude.ending import Cause, Ending, explain
from heartbeatd.claude.events import (
    BetweenRequests,
    Compacted,
    OwnToolCalled,
    PermissionAsked,
    Progress,
    Progressed,
    Said,
    ToolCall,
)
from heartbeatd.claude.home import remove_trace
from heartbeatd.claude.hooks import Hooks, Payload, Unreadable
from heartbeatd.claude.launch import DEBUG_LOG, CannotLaunch, Launch, names_in
from heartbeatd.claude.mcp import ToolServer
from heartbeatd.claude.permissions import PermissionRequest, request_from
from heartbeatd.claude.terminal import Terminal
from heartbeatd.claude.their_servers import TheirServers
from heartbeatd.claude.transcript import Transcript
from heartbeatd.claude.turn import Clocks, State, Trigger
from heartbeatd.system.processes import Children

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.2
_LOOK_WHILE_SETTLING = 0.005
# Claude Code shows as idle just before it reports an error, and between a background task and the turn that it brings.
_IDLE_WITHOUT_STOP = 2.0
_IDLE_WITH_TASKS = 0.5
_TOOLS_LISTED_WITHIN = 5
_EXIT_GRACE = 10.0  # A kill in the middle of a token refresh can spoil the login.
_REPLY_WAITS_FOR_EXIT = 1.0
_ABOUT_TO_END = (State.SETTLING, State.HALTING)


def id_prefix(key: str) -> str:
    """All of an agent's session ids start alike, so its transcripts can be found without keeping a list."""
    return f"{key[:8]}-{key[8:12]}-"


class Session:
    """It tells of itself through `events` and `progress`, and never calls its user."""

    def __init__(self, paths: AgentPaths, children: Children, launch: Launch) -> None:
        random = os.urandom(9).hex()
        self.id = f"{id_prefix(paths.key)}4{random[:3]}-8{random[3:6]}-{random[6:]}"
        self.launch = launch
        self.launched = time.time()
        self.state = State.STARTING
        self.events = EventStream()
        self._between_requests = ""  # The ticket of the hook that waits there.
        self._has_news = False
        self._clocks: Clocks | None = None
        self._children = children
        self._reply: str | None = None
        self._api_error: tuple[str, str] | None = None
        self._prompts = self._stops = 0
        self._has_tasks = launch.has_background_tasks
        self._fault: Ending | None = None  # Why we ended it, if its hooks failed us.
        self._idle_since: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._lacks_tools = bool(launch.own_tools)
        self._tool_server = ToolServer(launch.own_tools, self._on_tools_listed, self._on_own_tool)
        self._hooks = Hooks(paths.runtime / random, launch, self._on_hook)
        self.their_servers = TheirServers(launch, self._hooks.folder / DEBUG_LOG)
        self._transcript = Transcript(self._hooks.brief, lambda text: self.events.publish(Said(text)), self._tool_ended)
        self._activity = Activity(self.events, self._transcript, launch.variables)
        self.terminal = Terminal()
        try:
            self._child = children.start(
                launch.argv(paths.name, self.id, self._hooks.settings, self._hooks.brief),
                launch.env,
                launch.workspace,
                **dict.fromkeys(("stdin", "stdout", "stderr"), self.terminal.childs),
                preexec_fn=Terminal.become_controlling,
            )
        except (OSError, ValueError) as error:
            self.terminal.close()
            self._hooks.close()
            names_in(launch.workspace)  # The same errors come from a workspace that was shut a moment ago.
            raise CannotLaunch("binary", describe(error) if isinstance(error, OSError) else str(error)) from None
        self._child.exited.add_done_callback(self._on_exit)

    @property
    def ended(self) -> bool:
        return turn.has_ended(self.state)

    @property
    def is_parked(self) -> bool:
        return self.state is State.PARKED

    @property
    def is_intact(self) -> bool:
        """False once someone has deleted its folder."""
        return self._hooks.is_intact

    @property
    def brief_folder(self) -> Path:
        return self._hooks.brief.parent

    @property
    def advice_is_pending(self) -> bool:
        return self._hooks.advice_is_pending

    @property
    def progress(self) -> Progress:
        return self._activity.progress(is_working=self.state is State.WORKING)

    def release(self, brief: str, files: Mapping[str, str], stall: float, deadline: float) -> None:
        """`files` are written beside the brief."""
        self.terminal.wake()
        self._hooks.release(brief, files)
        self._clocks = Clocks(stall, deadline, time.monotonic())
        self._apply(Trigger.RELEASE)
        self._await_their_hooks("SessionStart")

    def answer(self, request: PermissionRequest, allow: bool, why_not: str = "") -> None:
        self._hooks.answer(request.ticket, allow, why_not)
        if self._clocks:
            self._clocks.question_answered(time.monotonic())

    def go_on(self) -> None:
        self._hooks.go_on(self._between_requests)

    def halt(self) -> None:
        """End the turn with its tools' results recorded, and no further request."""
        self._hooks.halt(self._between_requests)
        self._apply(Trigger.HALT)

    def advise(self, text: str) -> None:
        self._hooks.advise(text)

    def accept_reply(self) -> None:
        """Take a reply as final without waiting for the turn to settle."""
        if self.state in (State.SETTLING, State.BACKGROUND):
            self._apply(Trigger.IDLE)

    def interrupt(self) -> None:
        self._apply(Trigger.INTERRUPT)

    async def end(self) -> Ending:
        """End the process tree. Claude Code completes its transcript as it exits, so only then is all known.

        A reply waits for that only a moment: see `wait_until_gone`.
        """
        if not self._hooks.is_intact and self._reply is None:
            self._fault = Ending(Cause.FOLDER_DELETED, f"{self._hooks.folder} was deleted while the session used it")
        self.interrupt()
        self.their_servers.close()
        exit = self._how_it_exited()
        in_tool = bool(self._clocks and self._clocks.tools)
        self._tool_server.close()  # It waits for its end of that pipe to close.
        self.terminal.close()  # While it has a terminal, it takes a quarter of a second longer to exit.
        # Any other ending may bring a retry, which must not begin while this one can still act.
        wait = _REPLY_WAITS_FOR_EXIT if self.state is State.REPLIED else _EXIT_GRACE
        await self._children.end(self._child, self._clocks is not None, _EXIT_GRACE, wait)
        self._hooks.close()
        self._transcript.read()
        return self._fault or explain(self.state, self._reply, self._api_error, self._transcript, in_tool, exit)

    async def wait_until_gone(self) -> None:
        await self._children.finish_ending(self._child)
        self._transcript.read()

    def remove_traces(self) -> None:
        for path in self.launch.home.traces(self.id):
            remove_trace(path)

    def _apply(self, trigger: Trigger) -> None:
        before, self.state = self.state, turn.advance(self.state, trigger)
        if self.state is not before:
            self._idle_since = None
            self._look_later()
            self._tell_of_progress()

    def _tell_of_progress(self) -> None:
        """Later, so that a listener never sees a hook's report half applied."""

        def tell() -> None:
            self._has_news = False
            self.events.publish(Progressed())

        if not self._has_news:
            self._has_news = True
            asyncio.get_running_loop().call_soon(tell)

    def _on_exit(self, _: object) -> None:
        if not self.ended:
            self._hooks.drain()
            self._transcript.read()
            if self._child.exited.result() and self._clocks and "Stop" in self._clocks.tools:
                self._apply(Trigger.WORK)  # The project's Stop hook had yet to accept the reply.
            self._end_by(Trigger.EXIT)

    def _await_their_hooks(self, event: str) -> None:
        """Like a tool call, a project's hook is no stall while it is within its own timeout."""
        if self._clocks and (timeout := self.launch.hook_timeout(event)):
            self._clocks.tool_started(event, timeout, time.monotonic())

    def _end_by(self, trigger: Trigger) -> None:
        if self._transcript.times_sent_back >= self._stops:
            self._apply(Trigger.WORK)  # The last reply was a draft.
        self._apply(trigger)

    def _on_hook(self, name: str, payload: Payload | Unreadable | None, ticket: str) -> None:
        if self.ended:
            return
        if name == "Mcp":
            self._tool_server.connect(self._hooks.folder / ticket)
        elif name == "PostToolBatch":
            self._on_tool_results(payload, ticket)
        elif not isinstance(payload, Payload):
            self._on_lost_hook(name, payload)
        elif payload.session_id == self.id:
            self._on_report(name, payload, ticket)

    def _on_tools_listed(self) -> None:
        """A session that is released before this makes its first request without them."""
        self._lacks_tools = False
        self._park_if_ready()

    def _park_if_ready(self) -> None:
        if self._transcript.path and not self._lacks_tools and not self.their_servers.is_waiting:
            self._apply(Trigger.START)

    def _park_without_tools(self) -> None:
        if self.state is State.STARTING and self._lacks_tools:
            log.warning("Claude Code has not asked for the agent's own tools. Do its settings forbid MCP servers?")
            self._on_tools_listed()

    def _on_own_tool(self, call: OwnToolCalled) -> None:
        if self._clocks and not self.ended:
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

    def _on_report(self, name: str, payload: Payload, ticket: str) -> None:
        if self._clocks and name not in ("StatusLine", "Notification"):
            self._clocks.progress(time.monotonic())
        if not payload.agent_id:
            self._activity.context_window |= payload.context_window or {}
            self._on_own_hook(name, payload)
        self._on_tool_hook(name, payload, ticket)
        self._tell_of_progress()

    def _on_lost_hook(self, name: str, unreadable: Unreadable | None) -> None:
        if unreadable:
            why = f"the input of Claude Code's {name} hook cannot be read ({unreadable.why}). Upgrade heartbeatd"
            fault = Ending(Cause.UNREADABLE, why)
        else:
            fault = Ending(Cause.DISK, f"Claude Code's hooks cannot write to {self._hooks.folder.parent}")
        if name in ("SessionStart", "Stop", "PermissionRequest"):
            self._fault, self._reply = fault, None
            self.interrupt()
        elif name != "StatusLine":
            log.warning("Going on without a hook's report: %s", fault.text)

    def _on_own_hook(self, name: str, payload: Payload) -> None:
        """A subagent's Stop or error does not end the turn."""
        match name:
            case "SessionStart":
                self._transcript.path = Path(payload.transcript_path or os.devnull)
                if self.state is State.STARTING:
                    self.terminal.doze()
                    if self.launch.fork:
                        self._transcript.inherit(self.launch.fork.transcript)
                if self._lacks_tools:
                    asyncio.get_running_loop().call_later(_TOOLS_LISTED_WITHIN, self._park_without_tools)
                self.their_servers.wait(self._park_if_ready)
                self._park_if_ready()
            case "Guard":
                self._apply(Trigger.GUARD)
            case "UserPromptSubmit":
                self._prompts += 1
                self._tool_ended("SessionStart")
                self._apply(Trigger.PROMPT)
            case "PreToolUse":
                self._reply = None
                self._apply(Trigger.WORK)
            case "Stop":
                self._stops += 1
                self._reply = payload.last_assistant_message or ""
                self._has_tasks |= bool(payload.background_tasks)
                self._apply(Trigger.STOP_WITH_TASKS if payload.background_tasks else Trigger.STOP)
                self._look_later()
            case "StopFailure":
                self._api_error = str(payload.error), payload.last_assistant_message or ""
                self._apply(Trigger.API_ERROR)
            case "Notification" if payload.notification_type == "idle_prompt" and self.state is not State.BACKGROUND:
                self._apply(Trigger.IDLE)
            case "PostCompact":
                self.events.publish(Compacted(payload.compact_summary))

    def _on_tool_hook(self, name: str, payload: Payload, ticket: str) -> None:
        if not self._clocks:
            return
        if "ToolUse" in name:
            self._transcript.read()  # So that the context's size is current whenever advice can be given.
        if name == "PreToolUse":
            timeout = self.launch.timeouts.of_call(payload.tool_name, payload.tool_input.get("timeout"))
            self._clocks.tool_started(payload.tool_use_id, timeout, time.monotonic())
            self._activity.tool_started(ToolCall(payload.tool_use_id, payload.tool_name, payload.tool_input))
        elif name in ("PostToolUse", "PostToolUseFailure"):
            self._tool_ended(payload.tool_use_id, failed=name == "PostToolUseFailure")
        elif name == "PermissionRequest":
            request = request_from(payload, ticket)  # First, so that the clocks run on if it cannot be read.
            self._clocks.question_asked(time.monotonic())
            self.events.publish(PermissionAsked(request))
        elif name == "Stop" and not payload.agent_id:
            if not payload.background_tasks:
                self._clocks.tools.clear()
            self._await_their_hooks("Stop")

    def _tool_ended(self, id: str, failed: bool = False) -> None:
        self._activity.tool_ended(id, failed)
        if self._clocks:
            self._clocks.tool_ended(id)

    def _look_later(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._clocks and not self.ended:
            just_stopped = self.state in _ABOUT_TO_END and time.monotonic() - self._clocks.progressed < 1
            delay = _LOOK_WHILE_SETTLING if just_stopped else _LOOK_EVERY
            self._timer = asyncio.get_running_loop().call_later(delay, self._look)

    def _look(self) -> None:
        """Notice what no hook reports. Terminal output is not progress: the spinner turns all the while."""
        assert self._clocks
        self._look_later()  # First, so that no error below can stop the clocks.
        now = time.monotonic()
        idle = self._is_idle()
        self._hooks.drain()  # After looking, so that whatever came before the idleness is known.
        if self._transcript.read():
            self._clocks.progress(now)
            if self._transcript.times_sent_back >= self._stops:
                self._tool_ended("Stop")
            self._tell_of_progress()
        self._idle_since = (self._idle_since or now) if idle else None
        patience = _IDLE_WITHOUT_STOP
        if self.state in _ABOUT_TO_END:
            patience = _IDLE_WITH_TASKS if self._has_tasks else 0
        if not self._hooks.is_intact and self.state is not State.SETTLING:
            self._reply = None
            self.interrupt()
        elif self._idle_since and now - self._idle_since >= patience:
            self._apply(Trigger.IDLE)
        elif due := self._clocks.due(now):
            self._end_by(due)

    def _is_idle(self) -> bool:
        if self.launch.claude.mode == "print":
            return False  # It exits instead.
        if status := self.launch.home.status_of(self._child.pid):
            return status == "idle"
        return self.state in _ABOUT_TO_END and self._transcript.turns_ended >= self._prompts

    def _how_it_exited(self) -> str:
        if not self._child.exited.done():
            return "its start-up hook was interrupted"
        status = self._child.exited.result()
        if status < 0:
            return f"Claude Code was killed ({signal.strsignal(-status)})"
        return f"Claude Code exited with status {status}"
