"""The jobs that the agent or `job add` made, and whose they are. No I/O."""

import math
from collections.abc import Collection

import msgspec

from heartbeatd.base.errors import HeartbeatError, UsageError, suggest
from heartbeatd.base.routes import Route
from heartbeatd.base.text import DAY, one_line, span
from heartbeatd.config.agent import Settings
from heartbeatd.mail.message import Message
from heartbeatd.mail.pooled import unwrap
from heartbeatd.plugins.schedule.schedule import next_slot
from heartbeatd.plugins.schedule.when import When, in_words
from heartbeatd.store.records import Versioned

ADDED = "added:"  # What their keys start with.
_HTTP_CALLER = "http "  # What such an owner starts with.
_LONGEST_NAME = 64
_LONGEST_WORDS = 16_000
_ROUTE_STAYS_OPEN = 7 * DAY


class AddedJob(msgspec.Struct, frozen=True, omit_defaults=True):
    """It has a `prompt` for the model, or a `text` to send as it is."""

    id: str
    name: str  # Two chats may use the same.
    when: When
    created: float
    prompt: str = ""
    text: str = ""
    owner: str = ""  # The chat that asked, or "" for the operator.
    route: str = ""  # Or "" for the agent's `notify`.
    last_resort: str = ""  # The route if there is no `notify` either.
    thread: str = ""

    @property
    def key(self) -> str:
        return f"{ADDED}{self.id}"

    @property
    def words(self) -> str:
        return self.prompt or self.text

    @property
    def chat(self) -> str:
        """The route of the chat that asked for it, if one did."""
        return self.route if self.owner and not self.owner.startswith(_HTTP_CALLER) else ""

    def destination(self, settings: Settings) -> str:
        return self.route or settings.notify or self.last_resort

    def first_run(self, settings: Settings) -> float:
        return next_slot(self.when.schedule(settings.zone), self.created)

    def timing(self, due: float, settings: Settings, now: float) -> str:
        """When it runs, in words."""
        left = f"in {span(due - now)}" if due > now else "which is due"
        moment = f"on {in_words(due, settings)}, {left}" if due < math.inf else "never"
        return f"once, {moment}" if self.when.at else f"{self.when.asked}, next {moment}"

    def check(self, settings: Settings) -> None:
        if bool(self.prompt.strip()) == bool(self.text.strip()):
            raise UsageError("cannot add the job: give exactly one of prompt and text")
        if len(self.words) > _LONGEST_WORDS:
            raise UsageError(f"cannot add the job: its prompt or text is over {_LONGEST_WORDS:,} characters long")
        if not self.name or self.name != one_line(self.name, _LONGEST_NAME):
            raise UsageError(f"cannot add the job: its name must be one line of 1 to {_LONGEST_NAME} characters")
        if self.first_run(settings) == math.inf:
            now = in_words(self.created, settings)
            raise UsageError(f"cannot add the job: that time is in the past. It is now {now}. Give a later time")


class Receipt(msgspec.Struct, frozen=True):
    """A run asked for this job. It outlasts the job, which may be over before the run is tried again."""

    message: str
    run: str
    job: AddedJob


class AddedJobs(Versioned):
    """What `jobs.json` holds."""

    jobs: list[AddedJob] = []
    receipts: list[Receipt] = []
    ended_routes: dict[str, float] = {}  # Of the operator's jobs that are over, whose alerts may be under way.

    def get(self, key: str) -> AddedJob | None:
        return next((job for job in self.jobs if job.key == key), None)

    def owned_by(self, owners: Collection[str]) -> list[AddedJob]:
        return [job for job in self.jobs if job.owner in owners]

    def find(self, name: str) -> AddedJob | None:
        """For the operator: by its id, or by its name, where the operator's own goes first."""
        found = [job for job in self.jobs if name in (job.id, job.name)]
        found = [job for job in found if not job.owner] or found
        if len(found) > 1:
            ids = ", ".join(f"{job.id} ({job.owner})" for job in found)
            raise HeartbeatError(f"cannot tell which job is meant by {name}: give one of the ids {ids}")
        return found[0] if found else None

    def add(self, job: AddedJob) -> None:
        if any(other.name == job.name for other in self.owned_by([job.owner])):
            raise HeartbeatError(f"cannot add the job: there is one named {job.name}. Remove it, or give another name")
        self.jobs.append(job)

    def remove(self, job: AddedJob) -> None:
        self.jobs = [other for other in self.jobs if other.id != job.id]
        self.receipts = [receipt for receipt in self.receipts if receipt.job.id != job.id]

    def finish(self, job: AddedJob, now: float) -> None:
        self.jobs = [other for other in self.jobs if other.id != job.id]
        self.ended_routes = {route: at for route, at in self.ended_routes.items() if at > now - _ROUTE_STAYS_OPEN}
        if job.route and not job.owner:
            self.ended_routes[job.route] = now

    def operators_routes(self, now: float) -> set[Route]:
        """Those that `job add --notify` named. They count as routes in the agent's settings do."""
        ended = (route for route, at in self.ended_routes.items() if at > now - _ROUTE_STAYS_OPEN)
        return {Route(route) for route in (*ended, *(job.route for job in self.owned_by([""]))) if route}


def no_such_job(verb: str, name: str, names: Collection[str]) -> str:
    return f"cannot {verb} the job {name}: the agent has none of that name.{suggest(name, names)}"


def chat_of(route: str) -> str:
    """In Slack each new message opens a thread, so the threads of a channel are one chat."""
    route = unwrap(route)
    return route.partition("/")[0] if route.startswith("slack:") else str(route)


def owners_for(message: Message) -> list[str]:
    """The names of its sender's chat, today's first. An HTTP caller may name any route, and is still not that chat."""
    if message.came_by_http:
        return [f"{_HTTP_CALLER}{message.route}"]
    if message.channel == "telegram" and message.thread.startswith("telegram:"):  # A supergroup's id as a group.
        return [chat_of(message.route), message.thread]
    return [chat_of(message.route)]
