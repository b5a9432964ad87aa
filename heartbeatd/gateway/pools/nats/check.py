"""NATS for `heartbeatctl doctor`. It makes no store and publishes no beat."""

from contextlib import suppress

from nats.js.errors import NotFoundError

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.config.gateway import Nats
from heartbeatd.gateway.pools.nats.link import check_the_name
from heartbeatd.gateway.pools.nats.session import BUCKET, TROUBLES, connected, options_of, why


async def check(settings: Nats) -> str:
    try:
        async with connected(options_of(settings)) as session:
            await session.streams.account_info()
            with suppress(NotFoundError):
                session.bucket = await session.streams.key_value(BUCKET)
                await check_the_name(session, settings.host_name)
            version = session.client.connected_server_version
            return f"nats-server {version.major}.{version.minor}.{version.patch} answers {settings.host_name}"
    except TROUBLES as error:
        raise HeartbeatError(f"cannot use NATS: {why(error)}") from None
