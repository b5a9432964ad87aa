"""What the services have in common: their two kinds of failure, their interface, and HTTP."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec
from msgspec.structs import replace

from heartbeatd import __version__
from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import DAY, decode, mend, one_line
from heartbeatd.config.gateway import is_loopback
from heartbeatd.config.values import Size
from heartbeatd.gateway.files import Upload, Workspace, safe_name
from heartbeatd.gateway.outbound.deliveries import Delivery
from heartbeatd.gateway.secrets import explain, redact
from heartbeatd.mail.message import new_id
from heartbeatd.store import records

T = TypeVar("T")
Json = dict[str, Any]
# Sends one chunk, and returns how long its route should rest.
Chunk = Callable[[], Awaitable[float]]
SLOW = aiohttp.ClientTimeout(total=300, sock_connect=10, sock_read=120)
_LARGEST_ANSWER = Size(16 * 1024 * 1024)
_LONGEST_WAIT = DAY
_UNBELIEVABLE_WAIT = 30 * DAY
_LONGEST_AS_TEXT = 200_000  # More would flood a chat, so it goes as a file.


class Refused(HeartbeatError):
    """Trying again cannot help until a person has changed something."""

    def __init__(self, text: str, status: int = 0) -> None:
        super().__init__(text)
        self.status = status


class TryAgain(HeartbeatError):
    def __init__(self, text: str, after: object = 0) -> None:
        super().__init__(text)
        self.after = seconds_in(after)  # What the service asked for.


class PartRefused(Refused):
    """The rest of the delivery can go on. `part` is a delivery of what was refused, to be set aside."""

    rest_arrived = False  # Whether the same chunk carried more, which was taken.

    def __init__(self, cause: HeartbeatError, whole: Delivery, content: str = "", files: tuple[str, ...] = ()) -> None:
        super().__init__(explain(cause))
        self.part = replace(whole, id=new_id(), content=content, files=files, sent=0, error=explain(cause))


class DeadAddress(Refused):
    """A mail address gets nothing, and its owner cannot be told so."""


class Limited(HeartbeatError):
    """For `doctor`: the service works, but not in full."""


class Halted(Refused):
    """Connecting again would do harm."""


class Attachment(NamedTuple):
    name: str
    size: int  # As the service claims it.
    source: str


class ChatMessage(NamedTuple):
    id: str  # The same each time that the service repeats the message.
    channel: str
    address: str
    user: str
    author: str
    text: str
    is_from_bot: bool
    is_addressed: bool  # A direct message, a mention, or a reply to us.
    parent: str = ""  # The chat that its thread or topic is in.
    in_thread: bool = False  # One in which we go on listening once we have been addressed.
    opens_thread: bool = False  # It was written in the parent, and is answered in a new thread.
    is_reached_by_user: bool = False  # What is sent to the user's id arrives in this chat, which has another.
    outside: str = ""  # What it quotes or forwards.
    attachments: tuple[Attachment, ...] = ()
    quoted_attachments: tuple[Attachment, ...] = ()  # Those of the message that it replies to.
    our_words: str = ""  # The text that it replies to, if we wrote that.

    @property
    def route(self) -> str:
        return f"{self.channel}:{self.address}"

    @property
    def written_in(self) -> str:
        return f"{self.channel}:{self.parent}" if self.opens_thread else self.route


Receiver = Callable[[ChatMessage], Awaitable[bool]]


class Service(ABC):
    @abstractmethod
    def chunks(self, delivery: Delivery, workspace: Workspace | None) -> list[Chunk]:
        """Always the same for one delivery, since progress is kept as a count."""

    async def check(self) -> str:
        """For `doctor`: say what works, or raise. It sends no message."""
        return "the settings are usable; `heartbeatctl gateway test ROUTE` sends a line"


class ChatService(Service):
    @abstractmethod
    def render(self, markdown: str) -> list[str]: ...

    @abstractmethod
    async def send_text(self, address: str, text: str, nonce: str) -> float: ...

    @abstractmethod
    async def send_file(self, address: str, upload: Upload, nonce: str) -> float: ...

    @abstractmethod
    async def listen(self, receive: Receiver, on_working: Callable[[], None]) -> None:
        """Receive until the connection ends. Returning asks for a new one at once; raising, for one after a pause."""

    @abstractmethod
    async def download(self, attachment: Attachment, limit: Size) -> bytes: ...

    @abstractmethod
    async def typing(self, address: str, message: str) -> None: ...

    async def stop_typing(self, address: str, message: str) -> None:
        """Most services end it by themselves."""
        return

    def chunks(self, delivery: Delivery, workspace: Workspace | None) -> list[Chunk]:
        senders = partial(self.send_text, delivery.address), partial(self.send_file, delivery.address)
        return chunks_of(delivery, workspace, self.render, *senders)


def chunks_of(
    delivery: Delivery,
    workspace: Workspace | None,
    render: Callable[[str], list[str]],
    send_text: Callable[[str, str], Awaitable[float]],
    send_file: Callable[[Upload, str], Awaitable[float]],
) -> list[Chunk]:
    """The text and then the files, each chunk with a nonce of its own. A file is read only when its turn comes."""

    async def tell(name: str, why: str, nonce: str) -> None:
        """If this is refused too, the fault is the chat's and not the file's, and the delivery ends here."""
        for text in render(f"The file `{name}` was not sent: {why}"):
            await send_text(text, nonce)

    async def send_or_tell(upload: Upload, nonce: str, content: str = "", files: tuple[str, ...] = ()) -> float:
        try:
            return await send_file(upload, nonce)
        except Refused as error:
            await tell(upload.name, explain(error), nonce)
            raise PartRefused(error, delivery, content, files) from None

    async def send_named(name: str, nonce: str) -> float:
        assert workspace
        try:
            upload = workspace.read(name)
        except HeartbeatError as error:
            # The cause names paths and settings, which are for the operator.
            await tell(safe_name(name), "`heartbeatctl gateway status` says why", nonce)
            raise PartRefused(error, delivery, files=(name,)) from None
        return await send_or_tell(upload, nonce, files=(name,))

    steps: list[Callable[[str], Awaitable[float]]]
    if len(delivery.content) > _LONGEST_AS_TEXT:
        steps = [partial(send_or_tell, Upload("message.md", delivery.content.encode()), content=delivery.content)]
    else:
        steps = [partial(send_text, text) for text in render(delivery.markdown)]
    steps += [partial(send_named, name) for name in delivery.files]
    return [partial(step, f"{delivery.id}-{at}") for at, step in enumerate(steps)]


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def json(self) -> Any:
        return parse_json(self.body, Any) or {}

    @property
    def is_web_page(self) -> bool:
        return self.body.lstrip()[:20].lower().startswith((b"<!doctype html", b"<html"))

    def failure(self, who: str, cause: object = "", after: object = 0) -> Refused | TryAgain:
        """For an answer that is no success. `cause` and `after` may be whatever its body held."""
        cause = cause if isinstance(cause, str) else ""
        if self.status == 413:
            cause = f"it is too large ({cause})" if cause else "it is too large"
        elif self.is_web_page and not cause:
            cause = "a web page, where its API should be. Check the address, and any proxy"
        text = f"{who} answered {self.status}: {one_line(redact(cause or decode(self.body[:4000])))}".rstrip(": ")
        if self.status in (408, 425, 429) or self.status >= 500 or self.status < 300:
            return TryAgain(text, seconds_in(after) or retry_after(self.headers))
        return Refused(text, self.status)


def parse_json(body: bytes, kind: type[T]) -> T | None:
    """msgspec refuses a whole text for one lone surrogate or stray byte, as where a sender cut an emoji in two."""
    if (parsed := records.decode_line(body, kind)) is None:
        with suppress(ValueError, RecursionError):
            return records.decode_line(mend(json.dumps(json.loads(decode(body)), ensure_ascii=False)).encode(), kind)
    return parsed


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),  # With a limit, routes that hang could hold up the others.
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": f"heartbeatd/{__version__}"},
        timeout=aiohttp.ClientTimeout(total=30, sock_connect=10),
        json_serialize=lambda value: msgspec.json.encode(value).decode(),
    )


async def request(
    session: aiohttp.ClientSession, method: str, url: str, limit: Size = _LARGEST_ANSWER, **options: Any
) -> Answer:
    """Redirects are not followed unless asked for. Past `limit` the body is cut, at one byte too many."""
    async with session.request(method, url, **{"allow_redirects": False, "proxy": proxy_for(url), **options}) as answer:
        body = bytearray()
        while len(body) <= limit and (block := await answer.content.read(limit + 1 - len(body))):
            body += block
        return Answer(answer.status, answer.headers, bytes(body))


async def fetch(session: aiohttp.ClientSession, url: str, limit: Size, **options: Any) -> Answer:
    answer = await request(session, "GET", url, limit, allow_redirects=True, timeout=SLOW, **options)
    if answer.status != 200:
        raise answer.failure("the file's server", "no file")
    if len(answer.body) > limit:
        raise Refused(f"it is larger than {limit}")
    return answer


def form_with(field: str, upload: Upload, **fields: object) -> aiohttp.FormData:
    form = aiohttp.FormData({name: str(value) for name, value in fields.items()}, quote_fields=False)
    form.add_field(field, upload.data, filename=upload.name)
    return form


def proxy_for(url: str) -> str | None:
    """From the usual variables. aiohttp's own switch for them would also send passwords from ~/.netrc."""
    parts = urlsplit(url)
    return _proxy(parts.scheme.replace("ws", "http"), parts.hostname or "")


@cache
def _proxy(scheme: str, host: str) -> str | None:
    return None if is_loopback(host) or proxy_bypass(host) else getproxies().get(scheme)


def retry_after(headers: Mapping[str, str]) -> float:
    return seconds_in(headers.get("Retry-After") or headers.get("retry-after"))


def seconds_in(given: object) -> float:
    """A wait that a service asks for, as a number or a date. Nonsense is 0, which leaves it to our own back-off."""
    try:
        seconds = float(str(given))
    except ValueError:
        try:
            seconds = parsedate_to_datetime(str(given)).timestamp() - time.time()
        except (ValueError, OverflowError):
            return 0
    return min(seconds, _LONGEST_WAIT) if 0 < seconds < _UNBELIEVABLE_WAIT else 0


@contextmanager
def as_failures() -> Iterator[None]:
    """Whatever goes wrong on the network is worth another try."""
    try:
        yield
    except TimeoutError:
        raise TryAgain("no answer came in time") from None
    except (aiohttp.ClientError, OSError) as error:
        raise TryAgain(explain(error)) from None
