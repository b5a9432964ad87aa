"""An agent's memory: searching it, adding to it, and correcting or forgetting an entry."""

import re

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import mend
from heartbeatd.gateway.web.bounds import excerpt
from heartbeatd.gateway.web.screen import Done, NotFound, Page, Routes, Visit, path
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.memory.recall import Memory

routes = Routes()

_SIZE = 20
_MOST_FACTS = 40
_FACT = ("subject", "relation", "object")


@routes.page("/agents/{agent}/memory")
def search(visit: Visit) -> Page:
    client, query = visit.agent_for("memory"), mend(visit.query.get("q", "")).strip()[:1024]
    memory = Memory(client.paths, client.settings)
    # With no embedder, which would take seconds to start and 200 MiB to run.
    results = memory.search_with(None, query, _SIZE) if query else memory.newest(_SIZE)
    return Page(
        "memory.html",
        query=query,
        results=results,
        is_full=len(results.hits) == _SIZE,
        facts=memory.about(query)[-_MOST_FACTS:] if query and not results.unreadable else [],
        has_persona=Folder.of(client.paths, client.settings).is_on(client.settings.persona),
        has_embedding=bool(client.settings.persona.embedding),
        excerpt=excerpt,
    )


@routes.page("/agents/{agent}/memory/{id}")
def entry(visit: Visit) -> Page:
    memory = _memory(visit)
    try:
        found = memory.to_correct(visit.parts["id"])
    except HeartbeatError as error:
        raise NotFound(str(error)) from None
    return Page("memory_entry.html", entry=found, words=_own_words(found.text))


@routes.action("/agents/{agent}/memory/add")
def add(visit: Visit) -> Done:
    fact = [visit.form.get(part, "").strip() for part in _FACT]
    id = _memory(visit).add(visit.form.get("text", ""), pinned="pin" in visit.form, facts=[fact] if any(fact) else [])
    return Done(f"Added the entry {id}.")


@routes.action("/agents/{agent}/memory/{id}/correct")
def correct(visit: Visit) -> Done:
    id = _memory(visit).add(visit.form.get("text", ""), corrects=visit.parts["id"])
    return Done(f"Corrected. The new entry is {id}.", path("agents", visit.client.name, "memory"))


@routes.action("/agents/{agent}/memory/{id}/forget")
def forget(visit: Visit) -> Done:
    return Done(f"Forgot {_memory(visit).forget(visit.parts['id']).id}.", path("agents", visit.client.name, "memory"))


def _memory(visit: Visit) -> Memory:
    client = visit.agent_for("memory")
    return Memory(client.paths, client.settings)


def _own_words(text: str) -> str:
    """Without what adding an entry puts around them, which a correction gets anew."""
    return re.sub(r"\A(?:[-*+] )?(?:\d{4}-\d\d-\d\d: )?| \(corrects [0-9a-f]+\)| 📌", "", text)
