"""What a session's transcript says. The format is internal to Claude Code, so every part of it is optional."""

import logging
import os
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from heartbeatd.base.errors import describe
from heartbeatd.claude.events import Progress, ToolCall
from heartbeatd.claude.past import (
    LARGEST_CONFINED,
    LONGEST_LINE,
    TOKEN_KINDS,
    Past,
    context_size,
    lines_of,
    number,
    past_in,
    tokens_in_answer,
    tokens_in_totals,
)
from heartbeatd.store import records
from heartbeatd.store.fence import NO_FENCE, Fence

log = logging.getLogger(__name__)


class Block(msgspec.Struct):
    """A text, a tool call or a tool's result."""

    type: str = ""
    id: str = ""
    name: str = ""
    text: str = ""
    input: dict[str, Any] = {}
    tool_use_id: str = ""
    is_error: bool | None = False


class _Message(msgspec.Struct):
    """What the model or the user said."""

    id: str = ""
    content: str | list[Block] = ""
    usage: dict[str, Any] = {}


class _Attachment(msgspec.Struct):
    """Something that Claude Code added to the conversation, such as the brief."""

    type: str = ""
    filename: str = ""


class _Line(msgspec.Struct, rename="camel"):
    """The fields that we use, from any kind of line."""

    type: str = ""
    subtype: str = ""
    uuid: str | None = None
    version: Any = None
    content: Any = None
    message: _Message = msgspec.field(default_factory=_Message)
    attachment: _Attachment = msgspec.field(default_factory=_Attachment)
    is_api_error_message: bool = False
    error: Any = None
    quota_limits: dict[str, Any] | None = None
    hook_feedback: dict[str, Any] | None = None
    prevent_continuation: bool = False
    tool_denial_kind: str | None = None
    model_usage: dict[str, dict[str, Any]] = {}
    total_cost: float = msgspec.field(default=0, name="totalCostUSD")


class Transcript:
    """Reads a session's transcript as it grows."""

    def __init__(
        self,
        brief: Path,
        on_text: Callable[[str], None],
        on_tool_result: Callable[[str, bool], None],
        fence: Fence = NO_FENCE,
    ) -> None:
        self.path: Path | None = None
        self.past = Past()
        self.brief_arrived = False
        self.model_answered = False
        self.turns_ended = 0
        self.times_sent_back = 0  # By a project's Stop hook.
        self.refusal = ""  # Of the prompt, by a project's hook.
        self.api_error: tuple[str, str] | None = None  # The kind and the text, if that is the last thing said.
        self.resets_at = 0.0
        self.last_text = ""
        self.recent_calls: deque[ToolCall] = deque(maxlen=12)
        self.is_mid_turn = False  # The last answer called a tool.
        self.denied: list[ToolCall] = []
        self.context_tokens = 0
        self.opening_tokens = 0  # The context's size at the first answer.
        self.cost = 0.0
        self.version = ""  # Of Claude Code.
        self._brief = str(brief)
        self._on_text = on_text
        self._on_tool_result = on_tool_result
        self._fence = fence
        self._was_refused = False
        self._offset = 0
        self._calls: dict[str, ToolCall] = {}
        self._by_answer: dict[str, dict[str, int]] = {}
        self._totals: dict[str, int] = {}

    def inherit(self, earlier: Path) -> None:
        """For a fork: what it repeats of that transcript is not its own."""
        self.past = past_in(earlier, self._fence)
        self.opening_tokens, self.context_tokens = self.past.opening_tokens, self.past.context_tokens

    @property
    def tokens(self) -> dict[str, int]:
        """The totals that are written at exit include subagents. After a kill there are only the answers."""
        tokens = {}
        for kind in TOKEN_KINDS:
            in_totals = self._totals.get(kind, 0) - self.past.tokens.get(kind, 0)
            tokens[kind] = max(in_totals, sum(answer[kind] for answer in self._by_answer.values()))
        return tokens

    def read(self) -> bool:
        """Take in the new lines, and say whether the conversation moved on."""
        if not self.path or not os.path.isfile(self.path) or records.size_of(self.path) <= self._offset:
            return False
        try:
            file = self._fence.open(self.path, LARGEST_CONFINED)
        except OSError as error:
            if not self._was_refused:
                log.warning("Cannot read the transcript %s", describe(error))
            self._was_refused = True
            return False
        progressed = False
        with file:
            file.seek(self._offset)
            for raw in lines_of(file, self._fence):
                if not raw.endswith(b"\n") and not (self._fence and len(raw) == LONGEST_LINE):
                    break
                self._offset += len(raw)
                line = records.decode_line(raw, _Line)
                if line and line.uuid not in self.past.line_ids:
                    self._take(line)
                    progressed |= line.type in ("user", "assistant")
                elif not line and b'"type":"file"' in raw and records.encode_lines([self._brief]).strip() in raw:
                    self.brief_arrived = True
        return progressed

    def _take(self, line: _Line) -> None:
        blocks = [] if isinstance(line.message.content, str) else line.message.content
        if isinstance(line.version, str):
            self.version = line.version
        if line.type == "assistant":
            self._take_answer(line, blocks)
        elif line.type == "user":
            if line.hook_feedback and line.hook_feedback.get("event") == "Stop":
                self.times_sent_back += 1
            for block in blocks:
                self._take_result(line, block)
        elif line.type == "attachment":
            self.brief_arrived |= (line.attachment.type, line.attachment.filename) == ("file", self._brief)
        elif line.type == "system":
            if line.subtype == "turn_duration":
                self.turns_ended += 1
            if line.prevent_continuation and isinstance(line.content, str):
                self.refusal = line.content.partition("Original prompt:")[0].strip()
        elif line.type == "cost-state":
            self.cost = max(line.total_cost - self.past.cost, 0)
            self._totals = tokens_in_totals(line.model_usage)

    def _take_answer(self, line: _Line, blocks: list[Block]) -> None:
        text = "\n".join(block.text for block in blocks if block.type == "text")
        if line.is_api_error_message:
            self.api_error = str(line.error), text
            self.resets_at = number(line.quota_limits or {}, "resetsAt")
            return
        self.model_answered, self.api_error = True, None
        self.last_text = text or self.last_text
        calls = {block.id: ToolCall(block.id, block.name, block.input) for block in blocks if block.type == "tool_use"}
        self._calls |= calls
        self.recent_calls += calls.values()
        self.is_mid_turn = bool(calls)
        self._by_answer[line.message.id] = tokens = tokens_in_answer(line.message.usage)
        self.context_tokens = context_size(tokens) or self.context_tokens
        self.opening_tokens = self.opening_tokens or self.context_tokens
        if text.strip():
            self._on_text(text)

    def _take_result(self, line: _Line, block: Block) -> None:
        if call := self._calls.pop(block.tool_use_id, None):
            self._on_tool_result(call.id, bool(block.is_error))
            if line.tool_denial_kind:
                self.denied.append(call)
            elif not block.is_error and any(self._brief in str(value) for value in call.input.values()):
                self.brief_arrived = True


def progress_in(path: Path, forked_from: Path | None, fence: Fence = NO_FENCE) -> Progress:
    """What the transcript of a session that is over says of its usage."""
    transcript = Transcript(Path(), lambda text: None, lambda id, failed: None, fence)
    if forked_from:
        transcript.inherit(forked_from)
    transcript.path = path
    transcript.read()
    return Progress(tokens=transcript.tokens, cost=transcript.cost, transcript=path)
