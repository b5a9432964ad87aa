"""What a progress message says."""

import time
from collections import deque
from contextlib import suppress
from datetime import datetime

from heartbeatd.base.text import one_line, span
from heartbeatd.mail.progress import Step

_STEPS_SHOWN = 5
_WIDTH = 100
_RUNNING, _DONE, _FAILED, _SAID = "▸", "✓", "✗", "·"


class RunView:
    """The last few steps of one run, and how long it has taken."""

    def __init__(self, started: Step) -> None:
        self.id = started.id
        self.has_ended = False
        self._began = time.monotonic() - _age_of(started)
        self._steps: deque[Step] = deque(maxlen=_STEPS_SHOWN)
        self._said: Step | None = None  # Held back until a tool follows, since the last text is the answer.

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def add(self, step: Step) -> None:
        if step.event == "text":
            self._said = step
        elif step.event == "tool":
            self._steps.extend([self._said, step] if self._said else [step])
            self._said = None
        elif step.event == "tool_done":
            for at, shown in enumerate(self._steps):
                if (shown.event, shown.tool, shown.summary) == ("tool", step.tool, step.summary):
                    self._steps[at] = step
                    break
        elif step.event == "started":  # It was steered.
            self._said = None

    def heading(self, needs_approval: bool) -> str:
        return f"{'Waiting for approval' if needs_approval else 'Working'}… {span(int(self.seconds))}"

    def lines(self, is_direct: bool) -> list[str]:
        """A group has readers who are not allowed to use the agent, so it gets only the names of tools."""
        if is_direct:
            return [_line(step, step.text or f"{step.tool} {step.summary}") for step in self._steps]
        return [_line(step, step.tool) for step in self._steps if step.tool]


def _line(step: Step, text: str) -> str:
    sign = {"text": _SAID, "tool": _RUNNING}.get(step.event, _FAILED if step.failed else _DONE)
    return f"{sign} {one_line(text, _WIDTH)}"


def _age_of(step: Step) -> float:
    """More than 0 for a run that began before the gateway did. `ts` is cut to whole seconds."""
    with suppress(ValueError):
        return max(0, time.time() - datetime.fromisoformat(step.ts).timestamp() - 1)
    return 0
