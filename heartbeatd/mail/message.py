"""A message, and how the text of an inbox line becomes one."""

import json
import os
import re
import time
from typing import Any

import msgspec

from heartbeatd.base.routes import Route
from heartbeatd.base.text import clip, mend
from heartbeatd.mail import pooled
from heartbeatd.mail.delegation import Delegation, delegation_in

MAX_CONTENT = 8 * 1024 * 1024
MAX_LINE = MAX_CONTENT + 64 * 1024
MAX_LABEL = 1024
SUMMARY = 4000
THREAD_AFTER = "after:"  # With an id: the thread that goes on from that message, which had none.
TOO_LARGE = "it is larger than the limit of 8 MiB, JSON escapes included. Put the text in a file and send its path"

WEB_PAGE = "web-page"  # The channel of what a person writes there.

_READ_BY_PEOPLE = ("discord", "slack", "telegram", "apprise", WEB_PAGE)
_OF_PROGRAMS = ("hook", "http", "webhook")
_LABELS = ("id", "channel", "channel_id", "author", "thread", "model", "ts", "retry_of")
_LABEL_BY_KEY = {name.replace("_", ""): name for name in _LABELS}


class Message(
    msgspec.Struct, frozen=True, omit_defaults=True, rename={"channel_id": "channelId", "recap": "poolRecap"}
):
    """What a sender asks of the agent, and where the reply goes."""

    id: str
    content: str
    received: float = 0
    channel: str = ""
    channel_id: str = ""
    author: str = ""
    thread: str = ""
    model: str = ""
    ts: str = ""
    retry_of: str = ""
    hops: int = 0
    outside: str = ""  # A third party's data, such as a webhook's payload.
    extra: str = ""  # The fields that we do not know, as JSON.
    new: bool = False  # It starts its thread afresh.
    delegation: Delegation | None = None  # On work that another agent handed over, and on its answers.
    recap: str = ""  # From a pool: what other members have done with it, or with its thread.

    @property
    def own_channel(self) -> str:
        """As its sender gave it, also if it came through a pool."""
        return pooled.unwrap(self.channel)

    @property
    def address(self) -> str:
        """The `channelId` of a line for its sender."""
        return self.channel_id or self.own_channel or "inbox"

    @property
    def route(self) -> Route:
        return Route.of(self.channel, self.address)

    @property
    def came_by_http(self) -> bool:
        """Only the id shows it: such a caller may name any channel."""
        return any(id.startswith("http:") for id in (self.id, self.retry_of))

    @property
    def is_for_an_agent(self) -> bool:
        """Its reply goes back to the agent that delegated the work."""
        return bool(self.delegation and self.delegation.id)

    @property
    def is_from_a_chat(self) -> bool:
        """Only then is a person known to see what is sent back."""
        return self.may_be_from_a_chat and self.own_channel.lower() in _READ_BY_PEOPLE

    @property
    def may_be_from_a_chat(self) -> bool:
        """Someone's own relay can read the outbox too."""
        is_a_programs = self.came_by_http or self.is_for_an_agent or self.own_channel.partition("-")[0] in _OF_PROGRAMS
        return bool(self.channel_id) and not is_a_programs

    @property
    def is_a_persons(self) -> bool:
        """Not a webhook's or another agent's. In a chat, outside data is what the person quoted or replied to."""
        is_a_hooks = self.author.startswith("hook:") or self.own_channel.partition("-")[0] in ("hook", "webhook")
        return not self.hops and not self.delegation and not is_a_hooks and (self.is_from_a_chat or not self.outside)

    @property
    def is_the_owners(self) -> bool:
        """From the terminal or the web page. Nobody else gets at another's conversation by naming it."""
        is_local = self.own_channel == WEB_PAGE or not (self.own_channel or self.channel_id)
        return is_local and self.is_a_persons and not self.came_by_http

    def id_with_same_trust(self, id: str) -> str:
        """For a message that stems from this one, and must be trusted no further."""
        return f"http:{id}" if self.came_by_http else id

    def described(self) -> dict[str, Any]:
        """For an event's context."""
        labels = {"channel": self.channel, "channelId": self.channel_id, "author": self.author, "thread": self.thread}
        return {"id": self.id, "content": clip(self.content, SUMMARY), **labels}

    def summary(self) -> "Message":
        """A copy that is small enough for the ledger and for history."""
        parts = {name: clip(getattr(self, name), SUMMARY) for name in ("content", "outside", "extra", "recap")}
        return msgspec.structs.replace(self, **parts)


def new_id() -> str:
    return os.urandom(6).hex()


def time_stamp(moment: float | None = None) -> str:
    """The `ts` of a line that is written at that moment, or now."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def parse(text: str, now: float) -> Message:
    """Never fails: what is not a JSON object is plain text."""
    given = _as_object(text)
    if given is None:
        return Message(new_id(), text, now)
    known: dict[str, Any] = {}
    unknown = {}
    # Our own spelling goes first, so that it wins when a line has two.
    for key, value in sorted(given.items(), key=lambda item: item[0] not in ("content", "id", "channel", "channelId")):
        name, understood = _field(re.sub(r"[\s_-]", "", key.lower()), value)
        if name and name not in known:
            known[name] = understood
        elif value is not None:
            unknown[key] = value
    if not known.get("thread") and known.pop("new", False):
        unknown["new"] = True  # It means something else to this sender.
    if "content" not in known:
        # It is somebody's data, in which these words mean something else.
        known.update(content=text, model="", hops=0, outside="", new=False, delegation=None, recap="")
    elif unknown:
        known["extra"] = _as_text(unknown)
    known.update(id=known.get("id") or new_id(), received=now)
    return Message(**known)


def parse_remains(text: str, now: float) -> Message:
    """Who sent a line that was too large to hold, judging by its two ends."""
    pairs = re.findall(r'(?<!\\)"\w+"\s*:\s*(?:"(?:[^"\\]|\\.){0,256}"|-?\d{1,64})', text) if text[:1] == "{" else []
    sender = parse("{" + ",".join(reversed(pairs)) + "}", now)
    return msgspec.structs.replace(sender, content=clip(text, 200), extra="")


def objection(message: Message) -> str:
    """Why the message cannot be accepted, or ""."""
    if len(message.content.encode()) > MAX_CONTENT:
        return TOO_LARGE
    long = [name for name in _LABELS if len(getattr(message, name)) > MAX_LABEL]
    return f"its {long[0]} is longer than {MAX_LABEL:,} characters" if long else ""


def _field(key: str, value: Any) -> tuple[str, Any]:
    if key in ("content", "outside") and value is not None:
        return key, _as_text(value)
    if key == "poolrecap" and isinstance(value, str):
        return "recap", mend(value)
    if key == "new" and value is True:
        return key, True
    if key == "hops" and type(value) is int:
        return key, min(max(value, 0), 1000)
    if key == "delegation" and (delegation := delegation_in(value)):
        return key, delegation
    if key in _LABEL_BY_KEY and type(value) in (str, int, float):
        # One character too many is kept, so that `objection` still sees it.
        return _LABEL_BY_KEY[key], _as_text(value)[: MAX_LABEL + 1]
    return "", None


def _as_text(value: Any) -> str:
    return mend(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _as_object(text: str) -> dict[str, Any] | None:
    # The standard parser, because msgspec rejects the lone surrogates that we want to repair.
    try:
        return dict(json.loads(text)) if text.startswith("{") else None
    except (ValueError, RecursionError):
        return None
