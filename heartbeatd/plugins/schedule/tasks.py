"""The task list and its transitions. No I/O."""

import re
from typing import Any, Literal

import msgspec

from heartbeatd.base.errors import HeartbeatError, UsageError, the_one
from heartbeatd.base.text import clip, one_line, quoted
from heartbeatd.mail.ledger import Entry
from heartbeatd.store.records import Versioned

PRIORITIES = {"low": -1, "normal": 0, "high": 1, "urgent": 2}
MOST_OPEN = 500
LONGEST_TITLE = 4000
_ENDED_KEPT = 200
_QUESTIONS_SHOWN = 5
_NOTES_KEPT = 6
_OUTCOME = re.compile(r"(?m)^[ \t*_`>#-]*TASK\\?_(DONE|BLOCKED|FAILED)(?:[*_`]*[ \t]*(?:[:.!–—-]|$))[ \t*_`]*")
_REPORTED = {"ok": "DONE", "alert": "BLOCKED", "could_not_check": "FAILED"}


class Task(msgspec.Struct):
    """Work that is left for a later run."""

    id: str
    title: str
    priority: int = 0  # Higher goes first.
    after: list[str] = []
    status: Literal["pending", "blocked", "done", "failed"] = "pending"
    attempts: int = 0
    created: float = 0
    changed: float = 0
    result: str = ""  # The summary, the question, or why it failed.
    notes: list[str] = []  # What earlier runs and the operator said.
    last_run: str = ""
    route: str = ""  # The chat that it was made from, and reports to.
    is_second_hand: bool = False  # A webhook's or another agent's work left it behind, so it may not delegate.

    @property
    def has_ended(self) -> bool:
        return self.status in ("done", "failed")

    def described(self) -> dict[str, Any]:
        """For an event's context."""
        return {"id": self.id, "title": self.title, "priority": self.priority, "result": self.result}


class Tasks(Versioned):
    """The task list, oldest first."""

    tasks: list[Task] = []
    unannounced: list[tuple[str, dict[str, Any]]] = []  # Events, kept here while the daemon is down.

    def get(self, id: str) -> Task | None:
        return next((task for task in self.tasks if task.id == id), None)

    def find(self, prefix: str) -> Task:
        if not (task := self.get(the_one(prefix, [task.id for task in self.tasks]) or "")):
            raise HeartbeatError(f"cannot find the task {prefix}: none has that id. See `heartbeatctl task list`")
        return task

    def questions(self) -> dict[str, str]:
        blocked = [task for task in self.tasks if task.status == "blocked"]
        return {task.id: one_line(task.result, 200) for task in blocked[:_QUESTIONS_SHOWN]}

    def pending(self) -> list[Task]:
        """Highest priority first, and then oldest first."""
        return sorted((task for task in self.tasks if task.status == "pending"), key=lambda task: -task.priority)

    def waits_for(self, task: Task) -> list[str]:
        return [other.id for other in self.tasks if other.id in task.after and other.status != "done"]

    def next(self) -> Task | None:
        return next((task for task in self.pending() if not self.waits_for(task)), None)

    def route_for(self, running: Entry) -> str:
        """For a task that is added during that run: the chat that the work began in, if it began in one."""
        if running.source == "task":
            parent = self.get(running.subject)
            return parent.route if parent else ""
        return running.message.route if running.message.may_be_from_a_chat else ""

    def add(
        self,
        id: str,
        title: str,
        priority: int,
        after: list[str],
        now: float,
        route: str = "",
        is_second_hand: bool = False,
    ) -> None:
        """A task can depend only on earlier ones, so there is never a cycle."""
        if self.get(id):
            return
        if not title.strip() or len(title) > LONGEST_TITLE:
            raise UsageError(f"cannot add the task: its title must have 1 to {LONGEST_TITLE:,} characters")
        if sum(not task.has_ended for task in self.tasks) >= MOST_OPEN:
            raise HeartbeatError(f"cannot add the task: {MOST_OPEN} are open already. Finish some first")
        earlier = [self.find(each).id for each in after]
        task = Task(
            id, title.strip(), priority, earlier, created=now, changed=now, route=route, is_second_hand=is_second_hand
        )
        needed = {id for each in (*self.tasks, task) if not each.has_ended for id in each.after}
        ended = sorted((each for each in self.tasks if each.has_ended), key=lambda each: each.changed)
        dropped = {each.id for each in ended[:-_ENDED_KEPT]} - needed
        self.tasks = [*(each for each in self.tasks if each.id not in dropped), task]
        self._announce("task:created", task)

    def finish(self, task: Task, result: str, now: float) -> None:
        if task.status != "done":
            task.status, task.result, task.changed = "done", result, now
            self._announce("task:completed", task)

    def answer(self, task: Task, answer: str, now: float) -> None:
        if task.status == "done":
            raise HeartbeatError(f"cannot answer {task.id}: that task is done. Add a new one")
        asked = f"You asked: {task.result}\n" if task.status == "blocked" else ""
        _note(task, f"{asked}I answered: {answer}", 2 * LONGEST_TITLE)
        task.status, task.result, task.attempts, task.changed = "pending", "", 0, now

    def remove(self, task: Task) -> None:
        """Not from under a task that waits for it, which would then run too early."""
        if waiting := [each.id for each in self.tasks if not each.has_ended and task.id in self.waits_for(each)]:
            raise HeartbeatError(f"cannot remove {task.id}: the task {waiting[0]} waits for it. Remove that one first")
        self.tasks.remove(task)

    def conclude(self, task: Task, run: str, reply: str, attempts: int, now: float, reported: str = "") -> None:
        """Apply a run's reply, once. One that states no outcome, or two, has not done the task."""
        if task.last_run == run or task.status != "pending":
            return
        task.last_run, task.attempts, task.changed = run, task.attempts + 1, now
        stated = {_REPORTED[reported]} if reported else set(_OUTCOME.findall(reply))
        text = clip(_OUTCOME.sub("", reply).strip(), LONGEST_TITLE)
        if stated == {"DONE"}:
            self.finish(task, text, now)
        elif stated == {"BLOCKED"}:
            task.status, task.result = "blocked", text or "(It asked no question.)"
        else:
            why = text if stated == {"FAILED"} else f"The run stated no outcome. It said: {text}"
            _note(task, f"An earlier run did not finish it. {why}", 1000)
            task.status = "failed" if task.attempts >= attempts else "pending"
            task.result = why

    def _announce(self, event: str, task: Task) -> None:
        self.unannounced = [*self.unannounced[-MOST_OPEN:], (event, task.described())]


def priority_of(given: str | int) -> int:
    text = str(given).strip().lower()
    if text not in PRIORITIES and not re.fullmatch(r"[-+]?[0-9]{1,9}", text):
        raise UsageError(f"cannot use {given!r} as a priority: give {', '.join(PRIORITIES)} or a whole number")
    return PRIORITIES[text] if text in PRIORITIES else int(text)


def request(task: Task, can_report: bool = False) -> str:
    or_report = (
        "In place of that line you can call `report`: `ok` if it is complete, `alert` if you need me, "
        "`could_not_check` if it failed, with the summary, question or reason as `text`."
    )
    notes = "\n\n".join(task.notes)
    parts = [
        f"Work on this task from your task list ({task.id}):\n{quoted('task', task.title)}",
        notes and f"What has happened with it so far:\n{quoted('notes', notes)}",
        "End your answer with a line that states the outcome. If it is complete, write `TASK_DONE: a short summary`; "
        "if you need me, `TASK_BLOCKED: your question`; otherwise `TASK_FAILED: the reason`. "
        "Without such a line the task is not done.",
        or_report if can_report else "",
    ]
    return "\n\n".join(filter(None, parts))


def news(task: Task, agent: str) -> str:
    """What to tell the operator after a run; nothing while it is still being tried."""
    name, answer = f"Task {task.id} ({one_line(task.title, 100)})", f"heartbeatctl task answer {agent} {task.id} TEXT"
    return {
        "done": f"{name} is done.\n{task.result}".strip(),
        "blocked": f"{name} is blocked:\n{task.result}\n\nAnswer with: `{answer}`",
        "failed": f"{name} has failed:\n{task.result}\n\nTo have it tried again: `{answer}`",
    }.get(task.status, "")


def _note(task: Task, text: str, characters: int) -> None:
    if (text := clip(text, characters)) not in task.notes[-1:]:
        task.notes = [*task.notes[1 - _NOTES_KEPT :], text]
