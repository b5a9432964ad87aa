"""The overview: what needs a person, then each agent and pool, then the other hosts."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.client.agent import Client, runs_in
from heartbeatd.client.fleet import read_fleet
from heartbeatd.client.work import to_review
from heartbeatd.gateway.outbound import deliveries
from heartbeatd.gateway.paths import GatewayPaths
from heartbeatd.gateway.status import report
from heartbeatd.gateway.web.activity import Request, requests_of, steps_of
from heartbeatd.gateway.web.screen import Done, NotFound, Page, Routes, Visit, status_of
from heartbeatd.mail import failed
from heartbeatd.mail.message import Message
from heartbeatd.mail.progress import Step
from heartbeatd.mail.status import RunStatus, Status
from heartbeatd.plugins.schedule.schedule import BEAT
from heartbeatd.plugins.schedule.state import load_timetable
from heartbeatd.plugins.worktrees.state import Work
from heartbeatd.store import durable

routes = Routes()
T = TypeVar("T")

_FAILURES_OF_EACH = 3
_FAILURES_IN_ALL = 12


class Failure(NamedTuple):
    """A message that was given up or refused."""

    message: Message
    at: float
    why: str


class Card(NamedTuple):
    """One agent or pool."""

    client: Client
    status: Status
    runs: list[tuple[RunStatus, Step | None]]  # Each with its latest step.
    failures: list[Failure]
    alerts: dict[str, str]  # The open ones, by the name of the beat or job.
    branches: list[Work]  # Those that wait for review.
    problems: list[str]  # What could not be read.


@routes.page("/")
def overview(visit: Visit) -> Page:
    cards, room = [], _FAILURES_IN_ALL
    for client in visit.clients:
        cards.append(card := _card(client, min(room, _FAILURES_OF_EACH)))
        room -= len(card.failures)
    requests: dict[str, Request] = {}
    for card in sorted(cards, key=lambda each: each.client.is_pool):  # A member's request is its pool's too.
        requests |= {each.approval.id: each for each in requests_of(card.client, card.status)}
    spent = {card.client.name: card.status.today.cost for card in cards if not card.client.is_pool}
    pools = {card.client.name: card.client for card in cards if card.client.is_pool}
    return Page(
        "overview.html",
        cards=cards,
        requests=sorted(requests.values(), key=lambda each: each.approval.until),
        spent=spent,
        pools_spent={name: sum(spent.get(each, 0) for each in client.members) for name, client in pools.items()},
        gateway=report(None),
        fleet=read_fleet(),
    )


@routes.action("/deliveries/retry")
def retry_delivery(visit: Visit) -> Done:
    deliveries.retry(GatewayPaths(), [_set_aside(visit)])
    return Done("Sending it again.")


@routes.action("/deliveries/discard")
def discard_delivery(visit: Visit) -> Done:
    durable.remove(deliveries.file_of(GatewayPaths().set_aside, _set_aside(visit)))
    return Done("Discarded.")


def _set_aside(visit: Visit) -> str:
    if (id := visit.form.get("id", "")) not in deliveries.ids_in(GatewayPaths().set_aside):
        raise NotFound("cannot find that delivery: it has been retried or discarded already")
    return id


def _card(client: Client, most_failures: int) -> Card:
    """A file that cannot be read hides neither the other agents nor the rest of this one."""
    problems: list[str] = []

    def read(part: Callable[[], T], otherwise: T) -> T:
        try:
            return part()
        except (HeartbeatError, OSError) as error:
            problems.append(describe(error))
            return otherwise

    status = read(lambda: status_of(client), Status(agent=client.name, state="stopped"))
    steps: dict[str, list[Step]] = read(lambda: steps_of(client, status), {})
    runs = [(run, steps[run.id][-1] if steps.get(run.id) else None) for run in runs_in(status)]
    return Card(
        client,
        status,
        runs,
        failures=read(lambda: _failures(client, most_failures), []) if status.failed and most_failures else [],
        alerts=read(lambda: _alerts(client), {}),
        branches=read(lambda: to_review(client), []),
        problems=[each for each in problems if each != status.reason],
    )


def _failures(client: Client, most: int) -> list[Failure]:
    return [Failure(each, at, _why(client, each.id, at)) for each, at in failed.newest(client.paths.failed, most)]


def _alerts(client: Client) -> dict[str, str]:
    """Only of what will run again, since nothing else could give the all-clear."""
    timetable = load_timetable(client.paths)
    texts = {key: timetable.open_text(key) for key, each in timetable.progress.items() if each.next or key == BEAT}
    return {"heartbeat" if key == BEAT else timetable.name_of(key): text for key, text in texts.items() if text}


def _why(client: Client, id: str, at: float) -> str:
    found = (client.history.find_in(path, id, 0) for path in client.history.files(at)[:2])
    return next((record.reply for record in found if record), "")
