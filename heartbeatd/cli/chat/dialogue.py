"""What a line of a chat means, and what there is to show. It draws nothing."""

import re
from typing import Literal, NamedTuple

from heartbeatd.base.errors import HeartbeatError, describe, suggest
from heartbeatd.base.text import count
from heartbeatd.cli import steps
from heartbeatd.cli.common import format_fields, members_of
from heartbeatd.client.agent import Client, runs_in
from heartbeatd.client.conversation import Conversation
from heartbeatd.mail.outbox import Line
from heartbeatd.mail.status import Approval

POLL = 0.04
COMMANDS = {
    "/new": "start afresh; any text after it is the first message",
    "/model": "show the models, or with a name choose one",
    "/stop": "cancel the run, and this thread's waiting messages",
    "/cancel": "the same",
    "/approve": "allow what the agent asks for",
    "/deny": "refuse it",
    "/status": "show what the agent is doing",
    "/help": "show this",
    "/quit": "leave; a run goes on",
}
_KEYS = "Ctrl-C cancels the run, Ctrl-D leaves, and Alt-Enter starts a new line.\nType // to send a leading slash."
_COMMAND = re.compile(r"(/[\w?-]*)(?:\s+(.*))?", re.DOTALL)  # A path, such as /etc/hosts, is none.
_ANSWERS = {"y": "/approve", "yes": "/approve", "n": "/deny", "no": "/deny"}


class Shown(NamedTuple):
    """Something for the person to read. Its text is not made printable yet."""

    kind: Literal["typed", "reply", "step", "note", "notice", "question", "error"]
    text: str


class Dialogue:
    """A bare "yes" allows a tool only if `is_typed`: a line in a pipe was written before the question was seen."""

    def __init__(self, conversation: Conversation, is_typed: bool) -> None:
        self.conversation = conversation
        self.name = conversation.client.name
        self.model = ""
        self.asked: Approval | None = None  # The request that was shown last, while it waits.
        self.is_over = False
        self.had_trouble = False
        self._is_typed = is_typed
        self._narrator = steps.Narrator()
        self._obstacle = ""
        self._decided: set[str] = set()

    def take(self, line: str) -> list[Shown]:
        text = line.strip()
        if self.asked and self._is_typed:
            text = _ANSWERS.get(text.lower(), text)
        try:
            if command := _COMMAND.fullmatch(text):
                note = self._obey(command[1].lower(), command[2] or "")
                return [Shown("note", note)] if note else []
            if text:
                self.conversation.send(text[1:] if text.startswith("//") else line.rstrip(), self.model)
        except (HeartbeatError, OSError) as error:
            self.had_trouble = True
            return [Shown("error", describe(error))]
        return []

    def news(self) -> list[Shown]:
        shown, conversation = [], self.conversation
        for each in conversation.read():
            if isinstance(each, Line):
                shown += self._of_line(each)
            else:
                shown += [Shown("step", line) for line in self._narrator.lines_for(each)]
        obstacle = steps.obstacle(conversation.client, conversation.status) if conversation.open else ""
        if obstacle and obstacle != self._obstacle:
            shown.append(Shown("notice", obstacle))
        self._obstacle = obstacle
        return shown + self._next_question()

    def _of_line(self, line: Line) -> list[Shown]:
        if line.approval or line.merged_into:
            return []
        if line.kind == "reply":
            # An agent that sent its reply itself leaves only a mark in the closing line.
            record = self.conversation.client.wait(line.reply_to, 1) if line.action == "done" else None
            return [Shown("reply", (record.reply if record else line.content) or "(no reply)")]
        if line.kind == "failure" and line.reason != "cancelled":
            self.had_trouble = True
            return [Shown("error", line.content)]
        return [Shown("notice", line.content)]

    def _next_question(self) -> list[Shown]:
        waiting = [each for each in self.conversation.approvals if each.id not in self._decided]
        if self.asked in waiting:
            return []
        shown = [Shown("notice", "That request waits no longer.")] if self.asked else []
        self.asked = waiting[0] if waiting else None
        if self.asked:
            how = (
                "" if self._is_typed else f"\nAnswer with /approve or /deny, or `heartbeatctl approve {self.name} ID`."
            )
            shown.append(Shown("question", self.conversation.question_of(self.asked) + how))
        return shown

    def _obey(self, command: str, rest: str) -> str:
        match command:
            case "/new":
                self.conversation.send(rest, self.model, new=True)
            case "/model":
                return self._choose_model(rest)
            case "/stop" | "/cancel":
                if not self.conversation.open:
                    return "There is nothing to cancel."
                self.conversation.cancel()
            case "/approve" | "/deny":
                return self._decide(command[1:], rest)
            case "/status":
                return self._status()
            case "/help" | "/?":
                return "".join(f"{name:<10}{does}\n" for name, does in COMMANDS.items()) + _KEYS
            case "/quit" | "/exit":
                self.is_over = True
            case _:
                hint = suggest(command, COMMANDS)
                raise HeartbeatError(f"There is no command {command}, so nothing was sent.{hint} See /help.")
        return ""

    def _choose_model(self, model: str) -> str:
        claude = Client(self.name).settings.claude  # Read afresh, since they may have been edited.
        if not model:
            others = ", ".join(dict.fromkeys((claude.model, *claude.models)))
            return f"The model is {self.model or claude.model}. Allowed: {others}."
        if why := claude.objection_to(model):
            raise HeartbeatError(f"cannot change the model: {why}")
        self.model = "" if model == claude.model else model
        return f"The next messages go to {model}."

    def _decide(self, verb: str, id: str) -> str:
        if not self.asked:
            return "No request is waiting."
        if not self.asked.id.startswith(id):
            raise HeartbeatError(f"cannot {verb} {id}: the request that waits is {self.asked.id}")
        result = self.conversation.client.command(verb, id=self.asked.id)
        self._decided.add(self.asked.id)
        self.asked = None
        return result

    def _status(self) -> str:
        status = self.conversation.client.status()
        return format_fields(
            ("Agent", f"{self.name}, {status.state}"),
            ("Members", members_of(status) if status.members else ""),
            ("Reason", status.reason),
            ("Work", "\n".join(run.text for run in runs_in(status))),
            ("Thread", self.conversation.thread),
            ("Model", self.model or status.model),
            ("Queue", f"{status.queued:,} waiting"),
            ("Today", f"{count(status.today.runs, 'run')}, ${status.today.cost:.2f}"),
        )
