"""Follows a session's turn by its hooks, its transcript and the clocks, and moves it through the table in `turn`."""

import asyncio
import logging
import time
from collections.abc import Callable

from heartbeatd.base.events import EventStream
from heartbeatd.claude import turn
from heartbeatd.claude.activity import Activity
from heartbeatd.claude.ending import Cause, Ending, explain
from heartbeatd.claude.events import (
    Compacted,
    PermissionAsked,
    Progress,
    Progressed,
    Said,
    ToolCall,
)
from heartbeatd.claude.hooks import Hooks, Payload, Unreadable
from heartbeatd.claude.launch import Launch
from heartbeatd.claude.permissions import request_from
from heartbeatd.claude.transcript import Transcript
from heartbeatd.claude.turn import Clocks, State, Trigger

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.2
_LOOK_WHILE_SETTLING = 0.005
# Claude Code shows as idle just before it reports an error, and between a background task and the turn that it brings.
_IDLE_WITHOUT_STOP = 2.0
_IDLE_WITH_TASKS = 0.5
_ABOUT_TO_END = (State.SETTLING, State.HALTING)


class Tracker:
    """All that is known of one session's turn. `status` gives what Claude Code says of itself, such as `idle`."""

    def __init__(self, launch: Launch, hooks: Hooks, events: EventStream, status: Callable[[], str]) -> None:
        self.state = State.STARTING
        self.transcript = Transcript(
            hooks.brief, lambda text: events.publish(Said(text)), self._tool_ended, launch.home.fence
        )
        self._launch = launch
        self._hooks = hooks
        self._events = events
        self._status = status
        self._activity = Activity(events, self.transcript, launch.variables)
        self._clocks: Clocks | None = None
        self._reply: str | None = None
        self._api_error: tuple[str, str] | None = None
        self._fault: Ending | None = None  # Why we ended it, if its hooks failed us.
        self._prompts = self._stops = 0
        self._has_tasks = launch.has_background_tasks
        self._has_news = False
        self._idle_since: float | None = None
        self._timer: asyncio.TimerHandle | None = None

    @property
    def ended(self) -> bool:
        return turn.has_ended(self.state)

    @property
    def was_released(self) -> bool:
        return self._clocks is not None

    @property
    def is_in_tool(self) -> bool:
        return bool(self._clocks and self._clocks.tools)

    @property
    def progress(self) -> Progress:
        return self._activity.progress(is_working=self.state is State.WORKING)

    def released(self, stall: float, deadline: float) -> None:
        self._clocks = Clocks(stall, deadline, time.monotonic())
        self.apply(Trigger.RELEASE)
        self._await_their_hooks("SessionStart")

    def question_answered(self) -> None:
        if self._clocks:
            self._clocks.question_answered(time.monotonic())

    def stop(self) -> None:
        if not self._hooks.is_intact and self._reply is None:
            self._fault = Ending(Cause.FOLDER_DELETED, f"{self._hooks.folder} was deleted while the session used it")
        self.apply(Trigger.INTERRUPT)

    def ending(self, in_tool: bool, exit: str) -> Ending:
        """Once the process is gone. The arguments say how things stood when it was stopped."""
        self.transcript.read()
        return self._fault or explain(self.state, self._reply, self._api_error, self.transcript, in_tool, exit)

    def apply(self, trigger: Trigger) -> None:
        before, self.state = self.state, turn.advance(self.state, trigger)
        if self.state is not before:
            self._idle_since = None
            self._look_later()
            self._tell_of_progress()

    def on_exit(self, status: int) -> None:
        if not self.ended:
            self._hooks.drain()
            self.transcript.read()
            if status and self._clocks and "Stop" in self._clocks.tools:
                self.apply(Trigger.WORK)  # The project's Stop hook had yet to accept the reply.
            self._end_by(Trigger.EXIT)

    def on_report(self, name: str, payload: Payload, ticket: str) -> None:
        if self._clocks and name not in ("StatusLine", "Notification"):
            self._clocks.progress(time.monotonic())
        if not payload.agent_id:
            self._activity.context_window |= payload.context_window or {}
            self._on_own_hook(name, payload)
        self._on_tool_hook(name, payload, ticket)
        self._tell_of_progress()

    def on_lost_hook(self, name: str, unreadable: Unreadable | None) -> None:
        if unreadable:
            why = f"the input of Claude Code's {name} hook cannot be read ({unreadable.why}). Upgrade heartbeatd"
            fault = Ending(Cause.UNREADABLE, why)
        else:
            fault = Ending(Cause.DISK, f"Claude Code's hooks cannot write to {self._hooks.folder.parent}")
        if name in ("SessionStart", "Stop", "PermissionRequest"):
            self._fault, self._reply = fault, None
            self.apply(Trigger.INTERRUPT)
        elif name != "StatusLine":
            log.warning("Going on without a hook's report: %s", fault.text)

    def _on_own_hook(self, name: str, payload: Payload) -> None:
        """A subagent's Stop or error does not end the turn."""
        match name:
            case "Guard":
                self.apply(Trigger.GUARD)
            case "UserPromptSubmit":
                self._prompts += 1
                self._tool_ended("SessionStart")
                self.apply(Trigger.PROMPT)
            case "PreToolUse":
                self._reply = None
                self.apply(Trigger.WORK)
            case "Stop":
                self._stops += 1
                self._reply = payload.last_assistant_message or ""
                self._has_tasks |= bool(payload.background_tasks)
                self.apply(Trigger.STOP_WITH_TASKS if payload.background_tasks else Trigger.STOP)
                self._look_later()
            case "StopFailure":
                self._api_error = str(payload.error), payload.last_assistant_message or ""
                self.apply(Trigger.API_ERROR)
            case "Notification" if payload.notification_type == "idle_prompt" and self.state is not State.BACKGROUND:
                self.apply(Trigger.IDLE)
            case "PostCompact":
                self._events.publish(Compacted(payload.compact_summary))

    def _on_tool_hook(self, name: str, payload: Payload, ticket: str) -> None:
        if not self._clocks:
            return
        if "ToolUse" in name:
            self.transcript.read()  # So that the context's size is current whenever advice can be given.
        if name == "PreToolUse":
            timeout = self._launch.timeouts.of_call(payload.tool_name, payload.tool_input.get("timeout"))
            self._clocks.tool_started(payload.tool_use_id, timeout, time.monotonic())
            self._activity.tool_started(ToolCall(payload.tool_use_id, payload.tool_name, payload.tool_input))
        elif name in ("PostToolUse", "PostToolUseFailure"):
            self._tool_ended(payload.tool_use_id, failed=name == "PostToolUseFailure")
        elif name == "PermissionRequest":
            request = request_from(payload, ticket)  # First, so that the clocks run on if it cannot be read.
            self._clocks.question_asked(time.monotonic())
            self._events.publish(PermissionAsked(request))
        elif name == "Stop" and not payload.agent_id:
            if not payload.background_tasks:
                self._clocks.tools.clear()
            self._await_their_hooks("Stop")

    def _tool_ended(self, id: str, failed: bool = False) -> None:
        self._activity.tool_ended(id, failed)
        if self._clocks:
            self._clocks.tool_ended(id)

    def _await_their_hooks(self, event: str) -> None:
        """Like a tool call, a project's hook is no stall while it is within its own timeout."""
        if self._clocks and (timeout := self._launch.hook_timeout(event)):
            self._clocks.tool_started(event, timeout, time.monotonic())

    def _end_by(self, trigger: Trigger) -> None:
        if self.transcript.times_sent_back >= self._stops:
            self.apply(Trigger.WORK)  # The last reply was a draft.
        self.apply(trigger)

    def _tell_of_progress(self) -> None:
        """Later, so that a listener never sees a hook's report half applied."""

        def tell() -> None:
            self._has_news = False
            self._events.publish(Progressed())

        if not self._has_news:
            self._has_news = True
            asyncio.get_running_loop().call_soon(tell)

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
        if self.transcript.read():
            self._clocks.progress(now)
            if self.transcript.times_sent_back >= self._stops:
                self._tool_ended("Stop")
            self._tell_of_progress()
        self._idle_since = (self._idle_since or now) if idle else None
        patience = _IDLE_WITHOUT_STOP
        if self.state in _ABOUT_TO_END:
            patience = _IDLE_WITH_TASKS if self._has_tasks else 0
        if not self._hooks.is_intact and self.state is not State.SETTLING:
            self._reply = None
            self.apply(Trigger.INTERRUPT)
        elif self._idle_since and now - self._idle_since >= patience:
            self.apply(Trigger.IDLE)
        elif due := self._clocks.due(now):
            self._end_by(due)

    def _is_idle(self) -> bool:
        if self._launch.claude.mode == "print":
            return False  # It exits instead.
        if status := self._status():
            return status == "idle"
        return self.state in _ABOUT_TO_END and self.transcript.turns_ended >= self._prompts
