"""An agent's threads, one thread, and writing in it."""

import math
import re
from contextlib import suppress
from pathlib import Path

from heartbeatd.base.errors import UsageError
from heartbeatd.client import history, threads
from heartbeatd.client.agent import Client, runs_in
from heartbeatd.gateway.inbound import saved
from heartbeatd.gateway.web.activity import requests_of, steps_of
from heartbeatd.gateway.web.screen import Done, Download, NotFound, Page, Routes, Visit, path, thread_path
from heartbeatd.mail.failed import file_name
from heartbeatd.mail.message import WEB_PAGE, Message, new_id
from heartbeatd.store.files import TooLarge, open_checked

routes = Routes()

_MOST_FILES = 10


@routes.page("/agents/{agent}")
def without_slash(visit: Visit) -> Done:
    return Done(to=path("agents", visit.client.name, ""))


@routes.page("/agents/{agent}/")
def conversations(visit: Visit) -> Page:
    summaries, older = threads.summaries(visit.client, _before(visit))
    return Page(
        "conversations.html",
        summaries=summaries,
        older=older,
        requests=requests_of(visit.client, visit.status),
        running={run.id for run in runs_in(visit.status)},
    )


@routes.page("/agents/{agent}/threads/{thread}")
def thread(visit: Visit) -> Page:
    client, status, name = visit.client, visit.status, visit.query.get("name") or visit.parts["thread"]
    transcript = threads.transcript(client, name, _address_of(name), _before(visit))
    open_ids, route = {each.id for each in transcript.open}, f"{WEB_PAGE}:{_address_of(name)}"
    requests = requests_of(client, status)
    return Page(
        "thread.html",
        thread=name,
        transcript=transcript,
        runs=[run for run in runs_in(status) if run.id in open_ids],
        steps=steps_of(client, status) if open_ids else {},
        requests=[each for each in requests if each.approval.message in open_ids or each.approval.route == route],
        steers=any(each.settings.threads.busy == "steer" for each in _workers(visit)),
        longest=threads.LONGEST_SHOWN,
        attached=lambda message: _attached(client, message),
        key_of=file_name,
        branch_of=history.branch_of,
    )


@routes.action("/agents/{agent}/send")
def send(visit: Visit) -> Done:
    """With no thread in the form, it starts one."""
    client, text, id = visit.client, visit.form.get("text", "").strip(), new_id()
    thread = visit.form.get("thread") or f"web:{id}"
    if not text and not visit.uploads:
        raise UsageError("cannot send an empty message. Write something, or attach a file")
    if len(visit.uploads) > _MOST_FILES:
        raise UsageError(f"cannot send more than {_MOST_FILES} files with one message")
    limits = visit.settings.delivery
    if large := [each.name for each in visit.uploads if len(each.data) > limits.max_file]:
        raise UsageError(f"cannot send {large[0]}: it is larger than {limits.max_file} ([delivery] max_file)")
    with saved.arriving(id):
        for number, upload in enumerate(visit.uploads, 1):
            file = saved.save(client, id, f"{number}-{upload.name}", upload.data, limits.max_saved)
            text += f"\n[Attached file: {file}]"
        client.send(text.strip(), id=id, thread=thread, channel=WEB_PAGE, channelId=_address_of(thread))
    stays = visit.form.get("thread") and "before=" not in visit.form.get("back", "")
    return Done() if stays else Done(to=thread_path(client.name, thread))


@routes.page("/agents/{agent}/files/received")
def received_file(visit: Visit) -> Download:
    folder, name = saved.folder_for(visit.client, visit.query.get("message", "")), visit.query.get("name", "")
    limit, inside = visit.settings.delivery.max_saved, visit.client.paths.attachments.resolve() / folder.name
    with (
        suppress(OSError, ValueError, TooLarge),
        open_checked(folder / name, limit, "its folder", lambda real: real.parent == inside) as file,
    ):
        return Download(re.sub(r"^\d+-", "", name), file.read())
    raise NotFound("cannot find that file. Old attachments are removed to make room")


@routes.page("/agents/{agent}/files/sent/{key}")
def sent_file(visit: Visit) -> Download:
    """The address holds no path: only a file that the agent sent has a key."""
    for name in threads.sent_files(visit.client):
        if file_name(name) == visit.parts["key"]:
            return Download(*visit.agents[visit.client.name].workspace(visit.settings.delivery.max_file).read(name))
    raise NotFound("cannot find that file: no line in the outbox names it")


def _address_of(thread: str) -> str:
    """Each thread is a chat of its own, so that reminders come back to it."""
    return file_name(thread)[:12]


def _workers(visit: Visit) -> list[Client]:
    return [visit.agents[name].client for name in visit.client.members or [visit.client.name] if name in visit.agents]


def _before(visit: Visit) -> float:
    with suppress(ValueError):
        if not math.isnan(moment := float(visit.query.get("before", "inf"))) and moment >= 0:
            return moment
    raise NotFound("There is no page at this address.")


def _attached(client: Client, message: Message) -> list[tuple[str, Path]]:
    """Each file with the id that it was saved under, which a retry does not change."""
    ids = client.history.ids_of(message)
    return [(id, file) for id in ids for file in sorted(saved.folder_for(client, id).glob("*"))]
