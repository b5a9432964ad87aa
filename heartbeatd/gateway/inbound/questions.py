"""The questions of blocked tasks, as a chat sees and answers them."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import one_line
from heartbeatd.client.agent import Client
from heartbeatd.mail.pooled import unwrap
from heartbeatd.plugins.schedule.state import load_tasks
from heartbeatd.plugins.schedule.tasks import Task

# How the news of a task starts and ends. A long one is several messages in a chat.
_START = re.compile(r"Task (\S+) \(.*\) is blocked:")
_END = re.compile(r"heartbeatctl task answer \S+ (\S+) TEXT`?(?:\s+Or answer here.*)?\s*\Z")
_LOOKS_LIKE_AN_ID = re.compile(r"[0-9a-f]{8}")
_SHORTEST_PREFIX = 4  # A shorter word is more likely the start of the answer.


class _Found(NamedTuple):
    """A task that this chat may answer."""

    client: Client
    task: Task
    reports_here: bool


class Questions:
    """The tasks that report to one chat, and by their ids all those of the chat's own agent."""

    def __init__(self, own: Client, everyone: Iterable[Client], is_here: Callable[[str], bool]) -> None:
        self._found: list[_Found] = []
        members = own.members
        for client in everyone:
            if client is own or client.name in members:
                self._add(client, is_here, is_own=True)
            else:
                with suppress(HeartbeatError, OSError):  # Another agent's broken file is not this chat's trouble.
                    self._add(client, is_here, is_own=False)

    def is_open(self, id: str) -> bool:
        return any(each.task.id == id and each.task.status == "blocked" for each in self._found)

    def answer(self, given: str, sign: str) -> str:
        """`given` is the answer, perhaps after a task's id. Returns what to tell the chat."""
        word = "".join(given.split()[:1])
        id = word.strip("`:,").lower()
        named = [each for each in self._found if each.task.id == id]
        if not named and len(id) >= _SHORTEST_PREFIX:
            named = [each for each in self._found if each.task.id.startswith(id)]
        if not named and _LOOKS_LIKE_AN_ID.fullmatch(id):
            return f"There is no task {id} here. Write {sign}answer ID TEXT, with the id that the question gives."
        text = given.strip().removeprefix(word).strip() if named else given.strip()
        meant = named or [each for each in self._found if each.reports_here and each.task.status == "blocked"]
        if not meant:
            return f"No task is waiting for an answer here. For one that asked elsewhere, write {sign}answer ID TEXT."
        if len(meant) > 1 or not text:
            return "\n".join([f"Write {sign}answer ID TEXT for one of these:", *map(_listed, meant)])
        client, task, _ = meant[0]
        client.command("answer a task", id=task.id, text=text)
        if not client.settings.heartbeat.every:
            return f"Task {task.id} has your answer. It waits for `heartbeatctl beat {client.name}`."
        return f"Task {task.id} has your answer, and goes on with a heartbeat."

    def _add(self, client: Client, is_here: Callable[[str], bool], is_own: bool) -> None:
        tasks = load_tasks(client.paths).tasks
        notify = client.settings.notify or ""
        here = {route for route in {task.route or notify for task in tasks} if route and is_here(unwrap(route))}
        found = (_Found(client, task, (task.route or notify) in here) for task in tasks)
        self._found += [each for each in found if is_own or each.reports_here]


def task_asking_in(text: str) -> str:
    """The id of the task whose question this is, or ""."""
    found = _END.search(text) or _START.match(text)
    return found[1] if found else ""


def how_to_answer(alert: str, sign: str) -> str:
    """The line to add in a chat, if the alert is a task's."""
    found = _END.search(alert)
    return f"\nOr answer here: `{sign}answer {found[1]} TEXT`" if found else ""


def _listed(found: _Found) -> str:
    task = found.task
    # What was asked in another chat is not this one's business.
    return f"{task.id}: {one_line(task.result or task.title, 100)}" if found.reports_here else task.id
