"""Puts together what Telegram delivers in pieces: an album, and a text that was cut at 4,096 characters.

Invariant: a piece is in `telegram.json` before its update is confirmed, and stays until the whole has been heard.
"""

import re
import time
from collections.abc import Awaitable, Callable
from itertools import pairwise

from heartbeatd.gateway.inbound.commands import command_in
from heartbeatd.gateway.markup.chunks import units
from heartbeatd.gateway.paths import GatewayPaths, StateFile
from heartbeatd.gateway.services.shapes import Json
from heartbeatd.gateway.services.telegram.fields import address_of
from heartbeatd.store import records

_LIMIT = 4096
_SHORTEST_CUT = _LIMIT // 2  # An app may go back this far, to cut between paragraphs.
_TRIMMED = 16  # The white space at a cut is lost.
_QUIET = 2  # Seconds for which a further piece is awaited.
_SENT_WITHIN = 10  # Seconds between pieces by Telegram's clock, which tells messages apart after a stop.
_PASSED_KEPT = 200


class _Kept(records.Versioned):
    """What `telegram.json` holds."""

    waiting: dict[str, list[Json]] = {}  # Updates, by their chat and sender.
    passed: list[str] = []  # Telegram repeats what was not confirmed, and a last piece would pass for a message.


class Pieces:
    """Holds back the pieces of a message until it is whole."""

    def __init__(self, paths: GatewayPaths, pass_on: Callable[[list[Json]], Awaitable[None]]) -> None:
        self._pass_on = pass_on
        self._kept = StateFile(paths.telegram, _Kept, "An album or a long text may be missing")
        self._due = dict.fromkeys(self._kept.value.waiting, time.monotonic() + _QUIET)

    @property
    def are_waiting(self) -> bool:
        return bool(self._kept.value.waiting)

    async def add(self, update: Json) -> None:
        """Passes it on at once, unless more of it may follow."""
        message = update["message"]
        key = f"{address_of(message)} {message['from']['id']}"
        earlier = self._kept.value.waiting.get(key, [])
        if id_of(update) in (*self._kept.value.passed, *map(id_of, earlier)):
            return
        if earlier and not _continues(earlier[-1]["message"], message):
            await self._finish(key)
            earlier = []
        if not earlier and not _may_go_on(message):
            await self._pass_on([update])
            return
        self._kept.update(waiting=self._kept.value.waiting | {key: [*earlier, update]})
        self._due[key] = time.monotonic() + _QUIET
        if not _may_go_on(message):
            await self._finish(key)

    async def finish_quiet(self, asked_at: float) -> None:
        """Call when a poll that began at that time has left nothing at Telegram."""
        for key in [key for key, due in self._due.items() if due <= asked_at]:
            await self._finish(key)

    async def _finish(self, key: str) -> None:
        updates = self._kept.value.waiting[key]
        await self._pass_on(updates)
        others = {other: each for other, each in self._kept.value.waiting.items() if other != key}
        passed = [*self._kept.value.passed, *map(id_of, updates)]
        self._kept.update(waiting=others, passed=passed[-_PASSED_KEPT:])
        del self._due[key]


def id_of(update: Json) -> str:
    return f"{update['update_id']}-{update['message'].get('message_id', 0)}"


def joined(messages: list[Json]) -> list[Json]:
    """The pieces of a text as one message. Those of an album stay as they are."""
    if len(messages) == 1 or "media_group_id" in messages[0]:
        return messages
    text = messages[0]["text"]
    for before, after in pairwise(messages):
        # A piece that had no room for one more character was cut just there; any other, at white space.
        was_full = units(before["text"] + after["text"][:1]) > _LIMIT
        text += after["text"] if was_full else f"\n{after['text']}"
    entities = [entity for message in messages for entity in message.get("entities", ())]
    merged = {name: value for message in reversed(messages) for name, value in message.items()}
    return [merged | {"text": text, "entities": entities}]


def _may_go_on(message: Json) -> bool:
    return "media_group_id" in message or units(message.get("text", "")) >= _SHORTEST_CUT


def _continues(before: Json, message: Json) -> bool:
    if "media_group_id" in before or "media_group_id" in message:
        return before.get("media_group_id") == message.get("media_group_id")
    text = message.get("text", "")
    command = command_in(re.sub(r"^(/\w+)@\w+", r"\1", text))
    return (
        bool(text)
        and units(before["text"] + text) > _LIMIT - _TRIMMED  # Else it would have fitted in one.
        and abs(message.get("date", 0) - before.get("date", 0)) <= _SENT_WITHIN
        and _first_sender(before) == _first_sender(message)
        and not (command and command.is_marked)
    )


def _first_sender(message: Json) -> Json:
    origin = message.get("forward_origin", {})
    return {name: value for name, value in origin.items() if name not in ("date", "message_id")}
