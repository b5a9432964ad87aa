"""What a person can do from a chat at once, with no model: the commands, and how they are written."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.routes import Route
from heartbeatd.base.text import count, one_line, span
from heartbeatd.client.agent import Client, runs_in
from heartbeatd.gateway.inbound.questions import Questions, task_asking_in
from heartbeatd.mail.message import new_id
from heartbeatd.mail.pooled import Via, wrap
from heartbeatd.mail.status import Approval, live_status
from heartbeatd.plugins.handover import health
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.schedule.added import chat_of
from heartbeatd.plugins.schedule.state import listing, load_added, load_timetable

_COMMAND = re.compile(r"([/!]?)(status|cancel|stop|approve|deny|help|start)(?:\s+`?([^\s`]+)`?)?", re.IGNORECASE)
# With its sign it is a command whatever follows, so that a slip of the hand does not steer the agent.
_WITH_A_NAME = re.compile(r"[/!](model|cancel|stop|approve|deny|diff|merge)(?:\s+(.*))?", re.IGNORECASE | re.DOTALL)
_WITH_TEXT = re.compile(r"[/!](task|answer|new|jobs)(?:\s+(.*))?", re.IGNORECASE | re.DOTALL)
_HELP = """\
Write to {agent} here. These need no model:
{sign}status        what it is doing
{sign}cancel [ID]   cancel this chat's message; so does {sign}stop
{sign}new [TEXT]    start a new conversation
{sign}model [NAME]  show or choose this chat's model
{sign}approve [ID]  allow a permission request
{sign}deny [ID]     refuse one
{sign}jobs          list this chat's reminders and jobs
{sign}task TEXT     add a task, which reports here
{sign}answer [ID] TEXT  answer a task's question
{sign}diff [ID]     show what this chat's branch changes
{sign}merge [ID]    merge it
This chat is the route {route}"""


class Command(NamedTuple):
    """A chat message that the gateway may answer by itself."""

    verb: str
    id: str  # Of a message or a request, or a model's name.
    is_marked: bool  # By a leading / or !. Without one, "cancel" may be an answer to the agent's question.
    text: str = ""  # A task's title, an answer, or the start of a new conversation.


class Chat(NamedTuple):
    """A chat with its own agent, and all the agents that may have asked something in it."""

    route: Route
    client: Client
    everyone: Iterable[Client]
    answered_in: Route  # The route, or the thread that is opened in it.
    other_names: tuple[Route, ...] = ()  # Routes that lead here too.

    def as_answer(self, text: str, our_words: str) -> Command | None:
        """The answer that a reply to a blocked task's question is, if it is one."""
        with suppress(HeartbeatError, OSError):
            if text.strip() and (id := task_asking_in(our_words)) and self._questions().is_open(id):
                return Command("answer", "", is_marked=True, text=f"{id} {text}")
        return None

    def means(self, command: Command) -> bool:
        """Whether this is a command here, or just a word for the agent."""
        if command.is_marked:
            return True
        if command.verb in ("approve", "deny"):
            return bool(self.requests(command.id))
        if command.verb == "cancel":
            return not command.id and bool(self._own_message())
        return command.verb == "status" and not command.id

    def obey(self, command: Command) -> str:
        """It may block while the daemon answers. `approve` and `deny` are for `Approvals`."""
        try:
            if command.verb == "cancel":
                id = command.id or self._own_message()
                return self.client.command("cancel", id=id) if id else "Nothing from this chat is waiting or running."
            if command.verb == "status":
                return self._status()
            if command.verb == "jobs":
                return self._jobs()
            if command.verb in ("diff", "merge"):
                return self._review(command)
            if command.verb == "task" and command.text:
                return self._add_task(command.text)
            if command.verb == "answer":
                return self._questions().answer(command.text, sign_for(self.route))
        except HeartbeatError as error:
            return f"{str(error)[0].upper()}{str(error)[1:]}"
        except OSError as error:
            return f"Cannot do that: {describe(error)}"
        return _HELP.format(agent=self.client.name, route=self.route, sign=sign_for(self.route))

    def running_message(self) -> str:
        own = [run for run in runs_in(live_status(self.client.paths.status)) if self.holds(run.route)]
        # A pool may be at work in several threads of one chat.
        return min(own, key=lambda run: run.route != self.route).id if own else ""

    def _questions(self) -> Questions:
        return Questions(self.client, self.everyone, self.holds)

    def _jobs(self) -> str:
        names = [chat_of(name) for name in (self.route, self.answered_in, *self.other_names)]
        owners = [each for each in self.client.workers() if load_added(each.paths).owned_by(names)] or [self.client]
        return "\n".join(
            listing(load_added(each.paths).owned_by(names), load_timetable(each.paths), each.settings)
            for each in owners
        )

    def _review(self, command: Command) -> str:
        from heartbeatd.gateway.inbound.work import review_in_chat

        names = [self.route, self.answered_in, *self.other_names]
        return review_in_chat(self.client, names, command.verb, command.id, sign_for(self.route))

    def _add_task(self, title: str) -> str:
        client, route = self.client, str(self.answered_in)
        if client.is_pool:
            if not (members := client.workers()):
                return f"{client.name} has no member on this host that could keep a task. Send it as a message."
            route = wrap(Via(client.name), route)
            client = next((each for each in members if each.settings.heartbeat.every), members[0])
        id = client.command("add a task", id=new_id()[:8], title=title, route=route)
        if not client.settings.heartbeat.every:
            name = client.name
            return f"Added task {id}. The heartbeat of {name} is off, so it waits for `heartbeatctl beat {name}`."
        return f"Added task {id}. It runs with a heartbeat, and reports here."

    def _status(self) -> str:
        status = self.client.status()
        lines = [f"{status.agent} is {status.state}" + (f": {status.reason}" if status.reason else "")]
        if status.remedy:
            lines.append(status.remedy)
        if status.members:
            lines.append(f"Members: {', '.join(f'{each.name} {each.state}' for each in status.members)}")
        for work in runs_in(status):
            # What was asked in another chat is not this one's business.
            about = one_line(work.text, 80) if self.holds(work.route) else f"a {work.source} from elsewhere"
            who = f"{work.agent} is working" if work.agent else "Working"
            lines.append(f"{who} for {span(round(time.time() - work.started))} on {about} ({work.id})")
        for request in status.approvals:
            given = f": {one_line(request.input)}" if self.holds(request.route) else ""
            lines.append(f"Request {request.id} asks to use {request.tool}{given}")
        lines.append(f"{status.queued:,} waiting, {status.failed:,} failed; {count(status.today.runs, 'run')} today")
        return "\n".join([*lines, f"This chat is the route {self.route}", *self._card()])

    def _card(self) -> list[str]:
        """The daemon answers "status" with it, but from a chat that word never reaches the daemon."""
        client, settings = self.client, self.client.settings
        if client.is_pool or not Folder(settings.workspace_of(client.paths)).is_on(settings.persona):
            return []
        live = live_status(client.paths.status)
        context = live.context if live else None
        if context is None:
            context = health.last_context(client.ledger(), client.history)
        found = health.examine(client.paths, settings, context, (live and live.model) or "")
        return ["", *filter(None, health.card(found).splitlines())]

    def _own_message(self) -> str:
        """This chat's message that is running, else its newest that waits."""
        if running := self.running_message():
            return running
        with suppress(HeartbeatError, OSError):
            if own := [entry.id for entry in self.client.waiting() if self.holds(entry.message.route)]:
                return own[-1]
        return ""

    def requests(self, id: str) -> list[tuple[Client, Approval]]:
        """Those that were asked in this chat, and by its id any of this chat's agent."""
        statuses = ((client, live_status(client.paths.status)) for client in self.everyone)
        waiting = [(client, request) for client, status in statuses if status for request in status.approvals]
        return [
            (client, request)
            for client, request in waiting
            if request.id.startswith(id.lower())
            and (self.holds(request.route) or (client is self.client and request.id == id.lower()))
        ]

    def holds(self, route: str) -> bool:
        """A chat and the threads in it count as one place."""
        return any(
            route == name or route.startswith(f"{name}/") or name.startswith(f"{route}/")
            for name in (self.route, *self.other_names)
        )


def command_in(text: str) -> Command | None:
    if found := _WITH_TEXT.fullmatch(text.strip()):
        return Command(found[1].lower(), "", is_marked=True, text=found[2] or "")
    if found := _WITH_A_NAME.fullmatch(text.strip()):
        return Command(_verb_of(found[1]), one_line(found[2] or "").strip("`"), is_marked=True)
    found = _COMMAND.fullmatch(text.strip())
    return Command(_verb_of(found[2]), found[3] or "", bool(found[1])) if found else None


def _verb_of(word: str) -> str:
    return "cancel" if word.lower() == "stop" else word.lower()


def sign_for(route: Route) -> str:
    """Slack keeps whatever starts with a slash for itself."""
    return "!" if route.channel == "slack" else "/"
