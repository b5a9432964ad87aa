"""What a session is doing, as its hooks and its transcript show it."""

from collections import Counter
from collections.abc import Mapping

from heartbeatd.base.events import EventStream
from heartbeatd.claude.context_use import percent_used
from heartbeatd.claude.events import Progress, ToolCall, ToolEnded, ToolStarted
from heartbeatd.claude.transcript import Transcript


class Activity:
    """Follows a session's tool calls and its use of the context."""

    def __init__(self, events: EventStream, transcript: Transcript, variables: Mapping[str, str]) -> None:
        self.context_window: dict[str, object] = {}  # As hooks report it.
        self._events = events
        self._transcript = transcript
        self._variables = variables
        self._tools: Counter[str] = Counter()
        self._running: dict[str, ToolCall] = {}

    def tool_started(self, call: ToolCall) -> None:
        self._tools[call.tool] += 1
        self._running[call.id] = call
        self._events.publish(ToolStarted(call))

    def tool_ended(self, id: str, failed: bool) -> None:
        """A hook and the transcript may both say so. Of a denied call only the transcript does."""
        if call := self._running.pop(id, None):
            self._events.publish(ToolEnded(call, failed))

    def progress(self, is_working: bool) -> Progress:
        transcript = self._transcript
        return Progress(
            model_answered=transcript.model_answered,
            is_mid_turn=is_working and transcript.is_mid_turn,
            tool=next((call.tool for call in reversed(self._running.values())), None),
            tools=dict(self._tools),
            recent_calls=tuple(transcript.recent_calls),
            denied=tuple(transcript.denied),
            last_text=transcript.last_text,
            context_used=self._percent(transcript.context_tokens),
            context_inherited=self._percent(transcript.past.context_tokens) if transcript.past.context_tokens else 0,
            tokens=transcript.tokens,
            cost=transcript.cost,
            transcript=transcript.path,
            version=transcript.version,
        )

    def _percent(self, tokens: int) -> int:
        return percent_used(tokens, self.context_window, self._variables, self._transcript.opening_tokens)
