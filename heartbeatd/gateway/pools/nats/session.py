"""One connection to NATS, with the stores that pools need. After any trouble it is closed, and a new one is made."""

import asyncio
import io
import logging
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib import import_module
from typing import Any, TypeVar

import msgspec
from nats.aio.client import Client, RawCredentials
from nats.aio.msg import Msg
from nats.errors import Error
from nats.js import api
from nats.js.errors import NotFoundError
from nats.js.kv import KeyValue
from nats.js.object_store import ObjectStore

from heartbeatd.base.errors import SettingsError
from heartbeatd.base.paths import expand
from heartbeatd.base.text import DAY
from heartbeatd.config.gateway import Nats
from heartbeatd.config.values import Secret
from heartbeatd.gateway import secrets
from heartbeatd.mail.message import new_id

log = logging.getLogger(__name__)
T = TypeVar("T")

TROUBLES = (Error, OSError, TimeoutError)
WORK, BUCKET = "HEARTBEAT_WORK", "heartbeat"
MOST_OFFERS = 64
PATIENCE = 5
_OBJECT = "Heartbeat-Object"
_LARGEST_OBJECT = 512 * 1024 * 1024
_FOR_AN_OBJECT = 120
_KEYS_KEPT = 30 * DAY
_OBJECTS_KEPT = 600


def options_of(settings: Nats) -> dict[str, Any]:
    """Reads the secrets."""
    servers = [secrets.reveal_url(Secret(url), "nats.servers") if "@" in url else str(url) for url in settings.servers]
    options: dict[str, Any] = {"servers": servers, "name": f"heartbeat-gateway on {settings.host_name}"}
    if settings.token is not None:
        options["token"] = secrets.reveal_token(settings.token, "nats.token")
    if settings.credentials is not None:
        given = secrets.reveal(settings.credentials, "nats.credentials")
        if "BEGIN NATS USER JWT" in given:
            import_module("nkeys")  # So that its absence is told now.
            options["user_credentials"] = RawCredentials(f"{given}\n")
        elif found := re.fullmatch(r"([^:\s]+):(.+)", given):
            options |= {"user": found[1], "password": secrets.reveal(Secret.parse({"value": found[2]}), "nats")}
        else:
            raise SettingsError(
                "cannot use nats.credentials in gateway.toml: it is neither a NATS credentials file nor USER:PASSWORD. "
                'To name a file, write "file:PATH"'
            )
    if settings.ca or any(url.startswith("tls:") for url in servers):
        try:
            options["tls"] = ssl.create_default_context(cafile=expand(settings.ca) if settings.ca else None)
        except OSError as error:
            raise SettingsError(f"cannot use nats.ca in gateway.toml: {settings.ca}: {error.strerror}") from None
    return options


class Session:
    """Make it with `connected`."""

    bucket: KeyValue
    _objects: ObjectStore

    def __init__(self) -> None:
        self.client = Client()
        self.streams = self.client.jetstream(timeout=PATIENCE)
        self.closed = asyncio.Event()
        self.last_error: Exception | None = None

    async def open_stores(self) -> None:
        """Makes what is missing, and leaves alone what an operator has tuned."""
        streams, copies = self.streams, {"replicas": 3 if self.client._server_info.get("cluster") else 1}
        try:
            await streams.stream_info(WORK)
        except NotFoundError:
            await streams.add_stream(
                name=WORK,
                subjects=["heartbeat.work.*.*"],
                retention=api.RetentionPolicy.WORK_QUEUE,
                max_msgs_per_subject=MOST_OFFERS,
                num_replicas=copies["replicas"],
            )
        try:
            self.bucket = await streams.key_value(BUCKET)
        except NotFoundError:
            self.bucket = await streams.create_key_value(bucket=BUCKET, ttl=_KEYS_KEPT, **copies)  # type: ignore[arg-type]
        try:
            self._objects = await streams.object_store(BUCKET)
        except NotFoundError:
            self._objects = await streams.create_object_store(BUCKET, ttl=_OBJECTS_KEPT, **copies)  # type: ignore[arg-type]

    async def pack(self, value: object) -> tuple[bytes, dict[str, str] | None]:
        """A message's body and headers."""
        data = msgspec.msgpack.encode(value, enc_hook=str)
        if len(data) <= self.client.max_payload // 2:
            return data, None
        async with asyncio.timeout(_FOR_AN_OBJECT):
            await self._objects.put(name := new_id(), data)
        return b"", {_OBJECT: name}

    async def unpack(self, message: Msg, kind: type[T]) -> T:
        """Raises ValueError for what is not of that kind."""
        data = message.data
        if name := (message.headers or {}).get(_OBJECT):
            if not re.fullmatch(r"[0-9a-f]{12}", name):
                raise ValueError("it names an object that is not ours")
            async with asyncio.timeout(_FOR_AN_OBJECT):
                if ((await self._objects.get_info(name)).size or 0) > _LARGEST_OBJECT:
                    raise ValueError("it is too large")
                # Without a file the library copies all that it has for each chunk, and lets no beat out meanwhile.
                await self._objects.get(name, writeinto=(file := io.BytesIO()))
                data = file.getvalue()
            with suppress(*TROUBLES):  # It expires anyway.
                await self._objects.delete(name)
        return decode(data, kind)


def decode(data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(data, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


@asynccontextmanager
async def connected(options: dict[str, Any]) -> AsyncIterator[Session]:
    session = Session()

    async def on_error(error: Exception) -> None:
        session.last_error = error
        log.debug("NATS: %s", secrets.explain(error))

    async def on_closed() -> None:
        session.closed.set()

    once = {"allow_reconnect": False, "max_reconnect_attempts": 1, "reconnect_time_wait": 0, "connect_timeout": 2}
    try:
        await session.client.connect(**options, **once, error_cb=on_error, closed_cb=on_closed)  # type: ignore[arg-type]
        yield session
    except TROUBLES as error:
        # The library says only that there are no servers, or that it waited. The cause came earlier.
        raise (session.last_error or error) from None
    finally:
        with suppress(Exception):  # It may never have been open.
            async with asyncio.timeout(1):
                await session.client.close()


def why(error: BaseException) -> str:
    if type(error).__name__ in ("NoRespondersError", "NoStreamResponseError", "ServiceUnavailableError"):
        return "JetStream does not answer. Is it enabled for this account (nats-server -js)?"
    return secrets.explain(error).removeprefix("nats: ")
