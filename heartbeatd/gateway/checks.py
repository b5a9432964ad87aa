"""The gateway's part of `heartbeatctl doctor`. It changes nothing and sends no message."""

import asyncio
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from heartbeatd.base.errors import HeartbeatError, SettingsError, suggest
from heartbeatd.base.paths import agent_names
from heartbeatd.base.routes import Route
from heartbeatd.client.agent import Client
from heartbeatd.config.gateway import GatewaySettings, Voice, load_gateway_settings
from heartbeatd.config.pools import the_only_one
from heartbeatd.config.values import Secret
from heartbeatd.gateway import extra
from heartbeatd.gateway.access import routes_in, values_in
from heartbeatd.gateway.inbound.voice import objection_to
from heartbeatd.gateway.paths import GatewayPaths
from heartbeatd.gateway.secrets import explain
from heartbeatd.gateway.status import report
from heartbeatd.setup.doctor import Finding, modes_of, of_env_file
from heartbeatd.system.units import as_the_unit_sees_it


def of_routes(client: Client) -> Iterator[Finding]:
    """Whether something delivers each route in an agent's settings."""
    with suppress(SettingsError):  # Reported with the settings themselves.
        for route in dict.fromkeys(routes_in(client.settings)):
            text = f"nothing delivers to {route}: there is no gateway"
            found = Finding("problem", "route", text, "heartbeatctl gateway init --start")
            if GatewayPaths().settings.exists():
                found = _of_route(load_gateway_settings(), route)
            readers = client.paths.readers.glob("*.json")
            if found.level != "ok" and any(not path.stem.startswith("gateway") for path in readers):
                found = found._replace(level="warning", fix="nothing, if another reader of the outbox delivers it")
            yield found


def of_gateway() -> Iterator[Finding]:
    paths = GatewayPaths()
    if not (now := report(None)):
        return
    try:
        settings = load_gateway_settings()
    except SettingsError as error:
        yield Finding("problem", "settings", str(error), "correct that file")
        return
    yield Finding("ok", "settings", str(paths.settings))
    yield from of_env_file(paths.environment)
    yield from _of_choices(settings)
    secrets = [path for secret in values_in(settings, Secret) for path in secret.files(paths.settings)]
    yield modes_of([paths.state, paths.environment, *secrets])
    try:
        with extra.libraries(), as_the_unit_sees_it(paths.environment, forgiving=True):
            if settings.voice:
                yield _of_voice(settings.voice)
            if settings.channels or settings.listens or settings.nats:
                yield from asyncio.run(_of_services(settings, now.running))
    except SettingsError as error:
        yield Finding("problem", "libraries", str(error), "install that extra")
    if now.running:
        yield Finding("ok", "process", f"running as {now.pid}")
    for note in now.notes:
        text, *more = note.removeprefix("gateway: ").split("\n")
        yield Finding("warning", "process", text, more[-1].strip() if more else "")


def _of_route(settings: GatewaySettings, route: Route) -> Finding:
    if why := settings.objection_to(route):
        return Finding("problem", "route", f"nothing delivers to {route}: {why}", "correct the route, or gateway.toml")
    return Finding("ok", "route", route)


def _of_voice(voice: Voice) -> Finding:
    if why := objection_to(voice):
        return Finding("problem", "voice", why, "move it out of there, and correct gateway.toml")
    program = voice.command_for(Path())[0]
    if found := shutil.which(Path.home() / program if "/" in program else program):  # It runs in the home folder.
        return Finding("ok", "voice", str(found))
    text = f"the [voice] command {program} is not found, or is not executable"
    return Finding("problem", "voice", text, "install it, or give its whole path in gateway.toml")


def _of_choices(settings: GatewaySettings) -> Iterator[Finding]:
    names = [*agent_names(), *settings.pools]
    for key, name in dict.fromkeys(settings.agents()):
        if name and name not in names:
            text = f"{key} names {name}, which does not exist.{suggest(name, names)}"
            yield Finding("problem", "agent", text, f"correct it, or run: heartbeatctl init {name}")
        elif not name and not the_only_one():
            yield Finding("problem", "agent", f"{key} is not set, and there is no single agent", "set it")
    for channel, section in settings.chat_sections.items():
        if not section.allow:
            fix = "write to the bot; the gateway's log then gives your id"
            yield Finding("warning", channel, "allow is empty, so nobody is heard", fix)
        if section.progress is None:
            yield Finding("ok", channel, f'no live progress is shown. For that, set progress = "edit" in [{channel}]')
    chats = (Route.of(channel, chat) for channel, section in settings.chat_sections.items() for chat in section.chats)
    yield from (_of_route(settings, route) for route in dict.fromkeys((*routes_in(settings), *chats)))


async def _of_services(settings: GatewaySettings, is_running: bool) -> list[Finding]:
    from heartbeatd.gateway import services
    from heartbeatd.gateway.http.server import Credentials
    from heartbeatd.gateway.services.errors import Limited, as_failures
    from heartbeatd.gateway.services.transport import new_session

    async def check(name: str) -> Finding:
        try:
            if name == "http":
                Credentials.of(settings)
                return Finding("ok", name, "the token and the hooks' secrets are usable")
            if name == "nats" and settings.nats:
                from heartbeatd.gateway.pools.nats import check as nats

                return Finding("ok", name, await nats.check(settings.nats))
            with as_failures():
                return Finding("ok", name, await services.make(name, settings, session).check())
        except Limited as error:
            return Finding("warning", name, explain(error), f"see the guide to {name.title()}")
        except HeartbeatError as error:
            # The gateway may have variables and credentials that we lack.
            is_unknown = "credential:" in str(error) or (is_running and "variable is not set" in str(error))
            return Finding("warning" if is_unknown else "problem", name, explain(error), "check it in gateway.toml")

    async with new_session() as session:
        names = [*settings.channels, "http"] if settings.listens else settings.channels
        return await asyncio.gather(*map(check, [*names, "nats"] if settings.nats else names))
