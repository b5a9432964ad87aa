"""Turns a run's events into steps that other processes can follow, and notes its commands and changed files."""

from msgspec.structs import replace

from heartbeatd.base.events import Event
from heartbeatd.base.text import clip, one_line
from heartbeatd.claude.ending import Cause
from heartbeatd.claude.events import Said, ToolCall, ToolEnded, ToolStarted
from heartbeatd.claude.tools import command_in, file_changed_by, summary_of
from heartbeatd.mail.events import Closed
from heartbeatd.mail.history import RunRecord
from heartbeatd.mail.ledger import PEOPLE
from heartbeatd.mail.progress import ProgressWriter, Step
from heartbeatd.supervisor.events import ApprovalAsked, Requeued, RunStarted
from heartbeatd.supervisor.plugin import Plugin, RunPlugin
from heartbeatd.supervisor.run import Run
from heartbeatd.supervisor.services import Services

_TEXT_SHOWN = 4000
_KEPT_IN_A_RECORD = 100  # Commands, and as many files.


class ProgressPlugin(Plugin):
    """Writes the last step of every entry, since a message can close without a run."""

    attends_chores = True

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._writer = ProgressWriter(services.paths.progress)
        services.events.subscribe(Closed, self._on_closed)

    def begin(self, run: Run) -> RunPlugin:
        return _Steps(run, self._writer)

    def _on_closed(self, event: Closed) -> None:
        record = event.record
        if record.runs or record.source == PEOPLE:
            self._writer.write(Step("finished", record.id, outcome=record.outcome, merged_into=record.merged_into))


class _Steps(RunPlugin):
    """The steps of one run."""

    def __init__(self, run: Run, writer: ProgressWriter) -> None:
        self._run = run
        self._writer = writer
        self._commands: dict[str, str] = {}  # By the call's id.
        self._files: dict[str, None] = {}

    def on_event(self, event: Event) -> None:
        if step := self._step_for(event):
            self._writer.write(step)
        match event:
            case ToolStarted(call) if command := command_in(call):
                self._commands[call.id] = clip(command, 500)
            case ToolEnded(call, failed=False) if path := file_changed_by(call, self._run.launch.workspace):
                self._files[path] = None

    async def finish(self, record: RunRecord) -> RunRecord:
        denied = {call.id for call in self._run.progress.denied}
        commands = [command for id, command in self._commands.items() if id not in denied]
        return replace(record, commands=_bounded(commands), files=_bounded(list(self._files)))

    def _step_for(self, event: Event) -> Step | None:
        run, id = self._run, self._run.entry.id
        match event:
            case RunStarted(entry):
                is_steered = bool(entry.runs) and entry.runs[-1].result == Cause.STEERED
                return Step(
                    "started",
                    id,
                    text=one_line(run.message.content),
                    source=entry.source,
                    route=str(run.message.route),
                    messages=run.record.messages,
                    steered=is_steered,
                )
            case Said(text):
                return Step("text", id, text=clip(text, _TEXT_SHOWN))
            case ToolStarted(call):
                return Step("tool", id, tool=call.tool, summary=self._summary(call))
            case ToolEnded(call, failed):
                return Step("tool_done", id, tool=call.tool, summary=self._summary(call), failed=failed)
            case ApprovalAsked(approval):
                return Step("approval", id, tool=approval.tool, summary=approval.input, approval=approval.id)
            case Requeued(ending):
                return Step("finished", id, outcome="requeued", text=one_line(ending.text or ending.cause))
        return None

    def _summary(self, call: ToolCall) -> str:
        return one_line(summary_of(call, self._run.launch.workspace))


def _bounded(items: list[str]) -> tuple[str, ...]:
    if (left_out := len(items) - _KEPT_IN_A_RECORD) <= 0:
        return tuple(items)
    return (f"({left_out:,} earlier ones are not listed)", *items[left_out:])
