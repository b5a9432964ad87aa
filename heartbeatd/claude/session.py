"""One Claude Code process, from its launch to the end of its process tree. It serves one brief."""

import asyncio
import logging
import os
import signal
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from heartbeatd.base.errors import describe
from heartbeatd.claude import turn
from heartbeatd.claude.context_use import percent_used
from heartbeatd.claude.ending import Cause, Ending, explain
from heartbeatd.claude.home import remove_trace
from heartbeatd.claude.hooks import Hooks, Payload, Unreadable
from heartbeatd.claude.launch import CannotLaunch, Launch, names_in
from heartbeatd.claude.permissions import PermissionRequest, request_from
from heartbeatd.claude.terminal import Terminal
from heartbeatd.claude.transcript import Transcript
from heartbeatd.claude.turn import Clocks, Event, State
from heartbeatd.system.processes import Children

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.2
_LOOK_WHILE_SETTLING = 0.005
# Claude Code shows as idle just before it reports an error, and between a background task and the turn that it brings.
_IDLE_WITHOUT_STOP = 2.0
_IDLE_WITH_TASKS = 0.5
_EXIT_GRACE = 10.0  # A kill in the middle of a token refresh can spoil the login.
_REPLY_WAITS_FOR_EXIT = 1.0


def id_prefix(key: str) -> str:
    """All of an agent's session ids start alike, so its transcripts can be found without keeping a list."""
    return f"{key[:8]}-{key[8:12]}-"


class Session:
    def __init__(
        self, launch: Launch, name: str, key: str, runtime: Path, children: Children, on_change: Callable[[], None]
    ) -> None:
        random = os.urandom(9).hex()
        self.id = f"{id_prefix(key)}4{random[:3]}-8{random[3:6]}-{random[6:]}"
        self.launch = launch
        self.launched = time.time()
        self.state = State.STARTING
        self.tools: Counter[str] = Counter()
        self.tool: str | None = None
        self.on_change = on_change
        self.on_permission: Callable[[PermissionRequest], None] = lambda request: self.answer(request, False, "No.")
        self.on_compaction: Callable[[str], None] = lambda summary: None
        self.clocks: Clocks | None = None
        self._context_window: dict[str, object] = {}
        self._children = children
        self._reply: str | None = None
        self._api_error: tuple[str, str] | None = None
        self._prompts = self._stops = 0
        self._has_tasks = launch.has_background_tasks
        self._fault: Ending | None = None  # Why we ended it, if its hooks failed us.
        self._idle_since: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self.hooks = Hooks(runtime / random, launch, self._on_hook)
        self.transcript = Transcript(self.hooks.brief, self._tool_ended)
        self.terminal = Terminal()
        try:
            self.child = children.start(
                launch.argv(name, self.id, self.hooks.settings, self.hooks.brief),
                launch.env,
                launch.workspace,
                **dict.fromkeys(("stdin", "stdout", "stderr"), self.terminal.childs),
                preexec_fn=Terminal.become_controlling,
            )
        except (OSError, ValueError) as error:
            self.terminal.close()
            self.hooks.close()
            names_in(launch.workspace)  # The same errors come from a workspace that was shut a moment ago.
            raise CannotLaunch("binary", describe(error) if isinstance(error, OSError) else str(error)) from None
        self.child.exited.add_done_callback(self._on_exit)

    @property
    def ended(self) -> bool:
        return turn.has_ended(self.state)

    @property
    def is_parked(self) -> bool:
        return self.state is State.PARKED

    @property
    def context_used(self) -> int:
        transcript = self.transcript
        return percent_used(
            transcript.context_tokens, self._context_window, self.launch.variables, transcript.opening_tokens
        )

    def release(self, brief: str, stall: float, deadline: float) -> None:
        self.terminal.wake()
        self.hooks.release(brief)
        self.clocks = Clocks(stall, deadline, time.monotonic())
        self._apply(Event.RELEASE)
        self._await_their_hooks("SessionStart")

    def answer(self, request: PermissionRequest, allow: bool, why_not: str = "") -> None:
        self.hooks.answer(request.ticket, allow, why_not)
        if self.clocks:
            self.clocks.question_answered(time.monotonic())

    def accept_reply(self) -> None:
        """Take a reply as final without waiting for the turn to settle."""
        if self.state in (State.SETTLING, State.BACKGROUND):
            self._apply(Event.IDLE)

    def interrupt(self) -> None:
        self._apply(Event.INTERRUPT)

    async def end(self) -> Ending:
        """End the process tree. Claude Code completes its transcript as it exits, so only then is all known.

        A reply waits for that only a moment: see `wait_until_gone`.
        """
        if not self.hooks.is_intact and self._reply is None:
            self._fault = Ending(Cause.FOLDER_DELETED, f"{self.hooks.folder} was deleted while the session used it")
        self.interrupt()
        exit = self._how_it_exited()
        in_tool = bool(self.clocks and self.clocks.tools)
        self.terminal.close()  # While it has a terminal, it takes a quarter of a second longer to exit.
        # Any other ending may bring a retry, which must not begin while this one can still act.
        wait = _REPLY_WAITS_FOR_EXIT if self.state is State.REPLIED else _EXIT_GRACE
        await self._children.end(self.child, self.clocks is not None, _EXIT_GRACE, wait)
        self.hooks.close()
        self.transcript.read()
        return self._fault or explain(self.state, self._reply, self._api_error, self.transcript, in_tool, exit)

    async def wait_until_gone(self) -> None:
        await self._children.finish_ending(self.child)
        self.transcript.read()

    def remove_traces(self) -> None:
        for path in self.launch.home.traces(self.id):
            remove_trace(path)

    def _apply(self, event: Event) -> None:
        before, self.state = self.state, turn.advance(self.state, event)
        if self.state is not before:
            self._idle_since = None
            self._look_later()
            self.on_change()

    def _on_exit(self, _: object) -> None:
        if not self.ended:
            self.hooks.drain()
            self.transcript.read()
            if self.child.exited.result() and self.clocks and "Stop" in self.clocks.tools:
                self._apply(Event.WORK)  # The project's Stop hook had yet to accept the reply.
            self._end_by(Event.EXIT)

    def _await_their_hooks(self, event: str) -> None:
        """Like a tool call, a project's hook is no stall while it is within its own timeout."""
        if self.clocks and (timeout := self.launch.hook_timeout(event)):
            self.clocks.tool_started(event, timeout, time.monotonic())

    def _end_by(self, event: Event) -> None:
        if self.transcript.times_sent_back >= self._stops:
            self._apply(Event.WORK)  # The last reply was a draft.
        self._apply(event)

    def _on_hook(self, name: str, payload: Payload | Unreadable | None, ticket: str) -> None:
        if self.ended:
            return
        if not isinstance(payload, Payload):
            self._on_lost_hook(name, payload)
            return
        if payload.session_id != self.id:
            return
        if self.clocks and name not in ("StatusLine", "Notification"):
            self.clocks.progress(time.monotonic())
        if not payload.agent_id:
            self._context_window |= payload.context_window or {}
            self._on_own_hook(name, payload)
        self._on_tool_hook(name, payload, ticket)
        self.on_change()

    def _on_lost_hook(self, name: str, unreadable: Unreadable | None) -> None:
        if unreadable:
            why = f"the input of Claude Code's {name} hook cannot be read ({unreadable.why}). Upgrade heartbeatd"
            fault = Ending(Cause.UNREADABLE, why)
        else:
            fault = Ending(Cause.DISK, f"Claude Code's hooks cannot write to {self.hooks.folder.parent}")
        if name in ("SessionStart", "Stop", "PermissionRequest"):
            self._fault, self._reply = fault, None
            self.interrupt()
        elif name != "StatusLine":
            log.warning("Going on without a hook's report: %s", fault.text)

    def _on_own_hook(self, name: str, payload: Payload) -> None:
        """A subagent's Stop or error does not end the turn."""
        match name:
            case "SessionStart":
                self.transcript.path = Path(payload.transcript_path or os.devnull)
                if self.state is State.STARTING:
                    self.terminal.doze()
                self._apply(Event.START)
            case "Guard":
                self._apply(Event.GUARD)
            case "UserPromptSubmit":
                self._prompts += 1
                self._tool_ended("SessionStart")
                self._apply(Event.PROMPT)
            case "PreToolUse":
                self._reply = None
                self._apply(Event.WORK)
            case "Stop":
                self._stops += 1
                self._reply = payload.last_assistant_message or ""
                self._has_tasks |= bool(payload.background_tasks)
                self._apply(Event.STOP_WITH_TASKS if payload.background_tasks else Event.STOP)
                self._look_later()
            case "StopFailure":
                self._api_error = str(payload.error), payload.last_assistant_message or ""
                self._apply(Event.API_ERROR)
            case "Notification" if payload.notification_type == "idle_prompt" and self.state is not State.BACKGROUND:
                self._apply(Event.IDLE)
            case "PostCompact":
                self.on_compaction(payload.compact_summary)

    def _on_tool_hook(self, name: str, payload: Payload, ticket: str) -> None:
        if not self.clocks:
            return
        if "ToolUse" in name:
            self.transcript.read()  # So that the context's size is current whenever advice can be given.
        if name == "PreToolUse":
            self.tool = payload.tool_name
            self.tools[payload.tool_name] += 1
            timeout = self.launch.timeouts.of_call(payload.tool_name, payload.tool_input.get("timeout"))
            self.clocks.tool_started(payload.tool_use_id, timeout, time.monotonic())
        elif name in ("PostToolUse", "PostToolUseFailure"):
            self._tool_ended(payload.tool_use_id)
        elif name == "PermissionRequest":
            request = request_from(payload, ticket)  # First, so that the clocks run on if it cannot be read.
            self.clocks.question_asked(time.monotonic())
            self.on_permission(request)
        elif name == "Stop" and not payload.agent_id:
            if not payload.background_tasks:
                self.clocks.tools.clear()
            self._await_their_hooks("Stop")

    def _tool_ended(self, id: str) -> None:
        if self.clocks:
            self.clocks.tool_ended(id)
            self.tool = self.tool if self.clocks.tools else None

    def _look_later(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self.clocks and not self.ended:
            just_stopped = self.state is State.SETTLING and time.monotonic() - self.clocks.progressed < 1
            delay = _LOOK_WHILE_SETTLING if just_stopped else _LOOK_EVERY
            self._timer = asyncio.get_running_loop().call_later(delay, self._look)

    def _look(self) -> None:
        """Notice what no hook reports. Terminal output is not progress: the spinner turns all the while."""
        assert self.clocks
        self._look_later()  # First, so that no error below can stop the clocks.
        now = time.monotonic()
        idle = self._is_idle()
        self.hooks.drain()  # After looking, so that whatever came before the idleness is known.
        if self.transcript.read():
            self.clocks.progress(now)
            if self.transcript.times_sent_back >= self._stops:
                self._tool_ended("Stop")
            self.on_change()
        self._idle_since = (self._idle_since or now) if idle else None
        patience = _IDLE_WITH_TASKS * self._has_tasks if self.state is State.SETTLING else _IDLE_WITHOUT_STOP
        if not self.hooks.is_intact and self.state is not State.SETTLING:
            self._reply = None
            self.interrupt()
        elif self._idle_since and now - self._idle_since >= patience:
            self._apply(Event.IDLE)
        elif due := self.clocks.due(now):
            self._end_by(due)

    def _is_idle(self) -> bool:
        if self.launch.claude.mode == "print":
            return False  # It exits instead.
        if status := self.launch.home.status_of(self.child.pid):
            return status == "idle"
        return self.state is State.SETTLING and self.transcript.turns_ended >= self._prompts

    def _how_it_exited(self) -> str:
        if not self.child.exited.done():
            return "its start-up hook was interrupted"
        status = self.child.exited.result()
        if status < 0:
            return f"Claude Code was killed ({signal.strsignal(-status)})"
        return f"Claude Code exited with status {status}"
