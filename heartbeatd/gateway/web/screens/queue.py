"""An agent's queue, and the commands that act on its work."""

from contextlib import suppress
from itertools import islice

from heartbeatd.base.errors import HeartbeatError, UsageError
from heartbeatd.client.agent import runs_in
from heartbeatd.gateway.web.activity import requests_of, steps_of
from heartbeatd.gateway.web.screen import Done, Page, Routes, Visit
from heartbeatd.mail import failed
from heartbeatd.mail.message import new_id

routes = Routes()

_LISTED = 50
_FAILURES_LISTED = 20


@routes.page("/agents/{agent}/queue")
def queue(visit: Visit) -> Page:
    client, status = visit.client, visit.status
    running = {run.id for run in runs_in(status)}
    return Page(
        "queue.html",
        requests=requests_of(client, status),
        runs=runs_in(status),
        steps=steps_of(client, status),
        waiting=list(islice((each for each in client.waiting() if each.id not in running), _LISTED)),
        failures=failed.newest(client.paths.failed, _FAILURES_LISTED),
    )


@routes.action("/agents/{agent}/pause")
def pause(visit: Visit) -> Done:
    visit.client.command("pause")
    return Done(f"Paused {visit.client.name}. A run under way finishes, and messages wait.")


@routes.action("/agents/{agent}/resume")
def resume(visit: Visit) -> Done:
    visit.client.command("resume")
    return Done(f"Resumed {visit.client.name}.")


@routes.action("/agents/{agent}/approve")
def approve(visit: Visit) -> Done:
    visit.client.command("approve", id=_id(visit))
    return Done("Approved.")


@routes.action("/agents/{agent}/deny")
def deny(visit: Visit) -> Done:
    visit.client.command("deny", id=_id(visit))
    return Done("Denied.")


@routes.action("/agents/{agent}/cancel")
def cancel(visit: Visit) -> Done:
    """A failed message is dismissed by it."""
    client, id = visit.client, _id(visit)
    with suppress(HeartbeatError):
        return Done(client.command("cancel", id=id))
    client.wait(id, 0.3)  # The daemon may not have read it from the inbox yet.
    return Done(client.command("cancel", id=id))


@routes.action("/agents/{agent}/retry")
def retry(visit: Visit) -> Done:
    visit.client.command("retry", id=_id(visit), new_id=new_id())
    return Done("Sent again.")


def _id(visit: Visit) -> str:
    if not (id := visit.form.get("id", "")):
        raise UsageError("cannot do that: the form names no id. Load the page again")
    return id
