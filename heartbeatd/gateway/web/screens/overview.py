"""The overview: what needs a person, then each agent and pool, then the other hosts."""

from typing import NamedTuple

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.client.agent import Client, runs_in
from heartbeatd.client.fleet import read_fleet
from heartbeatd.gateway.outbound import deliveries
from heartbeatd.gateway.paths import GatewayPaths
from heartbeatd.gateway.status import report
from heartbeatd.gateway.web.activity import Request, requests_of, steps_of
from heartbeatd.gateway.web.screen import Done, NotFound, Page, Routes, Visit
from heartbeatd.mail import failed
from heartbeatd.mail.message import Message
from heartbeatd.mail.progress import Step
from heartbeatd.mail.status import RunStatus, Status
from heartbeatd.store import durable

routes = Routes()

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
    try:
        status = client.status()
        steps = steps_of(client, status)
        runs = [(run, steps[run.id][-1] if steps[run.id] else None) for run in runs_in(status)]
        newest = failed.newest(client.paths.failed, most_failures) if status.failed and most_failures else []
        return Card(client, status, runs, [Failure(each, at, _why(client, each.id, at)) for each, at in newest])
    except (HeartbeatError, OSError) as error:  # One agent's broken files must not hide the others.
        return Card(client, Status(agent=client.name, state="stopped", reason=describe(error)), [], [])


def _why(client: Client, id: str, at: float) -> str:
    found = (client.history.find_in(path, id, 0) for path in client.history.files(at)[:2])
    return next((record.reply for record in found if record), "")
