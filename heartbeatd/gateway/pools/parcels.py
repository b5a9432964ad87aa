"""Files on their way between a pool and its members. Each side gets copies in folders of its own.

Invariant: a copy is whole on disk before the message or line that names it, and a repeat writes the same file.
A path that comes from the other side is only ever text to replace, and the source of a safe name.
"""

import re
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.client.agent import Client
from heartbeatd.config.values import Size
from heartbeatd.gateway.files import Workspace, safe_name
from heartbeatd.gateway.inbound import saved
from heartbeatd.mail.failed import file_name
from heartbeatd.mail.message import Message
from heartbeatd.mail.outbox import Line
from heartbeatd.store import durable

_MOST_FILES = 20


def attachments_of(message: Message, pool: AgentPaths) -> dict[str, bytes]:
    """The files in the pool's `attachments/` that a message names."""
    folder, found = Workspace(pool.attachments, Size(1 << 30)), {}
    pattern = re.escape(f"{pool.attachments}/") + r"[^\s\]\"'`<>()]+"
    named = (path for text in (message.content, message.outside, message.extra) for path in re.findall(pattern, text))
    for path in list(dict.fromkeys(path.rstrip(".,;:") for path in named))[:_MOST_FILES]:
        with suppress(HeartbeatError):  # The member finds it missing, as any agent would.
            found[path] = folder.read(path).data
    return found


async def with_attachments(message: Message, files: dict[str, bytes], member: Client, limit: Size) -> Message:
    """Save them where the member can read them even from a sandbox, and name those copies instead."""
    copies: dict[str, str] = {}
    for number, (path, data) in enumerate(files.items()):
        name = safe_name(path)
        if any(copy.endswith(f"/{name}") for copy in copies.values()):
            name = f"{number}-{name}"
        try:
            copies[path] = str(await saved.keep(member, message.id, name, data, limit))
        except saved.NoRoom as error:
            copies[path] = f"(not saved: {error})"
    if not copies:
        return message
    pattern = re.compile("|".join(map(re.escape, sorted(copies, key=len, reverse=True))))
    texts = {part: getattr(message, part) for part in ("content", "outside", "extra")}
    return replace(message, **{part: pattern.sub(lambda it: copies[it[0]], text) for part, text in texts.items()})


def with_copies(line: Line, source: Workspace, pool: AgentPaths) -> Line:
    """The line with its files in the pool's `outgoing/`. It says so if the member may not send one."""
    copies, notes = [], []
    for name in line.files[:_MOST_FILES]:
        try:
            copies.append(_keep(pool, line, name, source.read(name).data))
        except HeartbeatError as error:
            notes.append(f"[{error}]")
    return replace(line, files=tuple(copies), content="\n".join([line.content, *notes]))


def files_of(line: Line, pool: AgentPaths) -> dict[str, bytes]:
    """Those copies, to send to another host."""
    found = {}
    for name in line.files:
        with suppress(HeartbeatError):
            found[name] = Workspace(pool.outgoing, Size(1 << 30)).read(name).data
    return found


def with_received(line: Line, files: dict[str, bytes], pool: AgentPaths) -> Line:
    """A line from another host names only files that came with it."""
    names = line.files[:_MOST_FILES]
    notes = [f"[The file {safe_name(name)} did not arrive]" for name in names if name not in files]
    copies = tuple(_keep(pool, line, name, files[name]) for name in names if name in files)
    return replace(line, files=copies, content="\n".join([line.content, *notes]))


def _keep(pool: AgentPaths, line: Line, name: str, data: bytes) -> str:
    path: Path = pool.outgoing / file_name(f"{line.id} {name}")[:16] / safe_name(name)
    durable.replace(path, data)
    return str(path)
