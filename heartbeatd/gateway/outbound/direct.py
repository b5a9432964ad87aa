"""Sending from `heartbeatctl`: a test line, and the notice that a unit has failed for good."""

import asyncio
import time
from contextlib import suppress

from heartbeatd.base.errors import HeartbeatError, SettingsError, describe
from heartbeatd.base.paths import agent_names
from heartbeatd.client.agent import Client
from heartbeatd.config.gateway import GatewaySettings, load_gateway_settings
from heartbeatd.config.salvage import salvaged_settings
from heartbeatd.gateway import extra
from heartbeatd.gateway.health import is_running
from heartbeatd.gateway.outbound import deliveries
from heartbeatd.gateway.outbound.deliveries import Delivery, file_of
from heartbeatd.gateway.paths import UNIT, GatewayPaths
from heartbeatd.gateway.secrets import explain
from heartbeatd.mail import outbox
from heartbeatd.store import durable, records
from heartbeatd.system import units
from heartbeatd.system.units import as_the_unit_sees_it

_TIME_FOR_THE_GATEWAY = 30


def send(delivery: Delivery) -> None:
    """Once, with no queue, so that the service's answer comes straight back."""
    settings, paths = load_gateway_settings(), GatewayPaths()
    try:
        if why := settings.objection_to(delivery.route):
            raise HeartbeatError(why)
        with extra.libraries(), as_the_unit_sees_it(paths.environment, forgiving=True):
            asyncio.run(_send(settings, delivery))
    except SettingsError:
        if not is_running(paths):
            raise
        _send_through_gateway(paths, delivery)  # It may have secrets that we lack, such as credentials.
    except HeartbeatError as error:
        raise HeartbeatError(f"cannot send to {delivery.route}: {explain(error)}") from None


def tell_of_failure(unit: str) -> list[str]:
    """Tell the `notify` route of the unit's agent, or of every agent if it is the gateway. Returns what went wrong."""
    unit = f"{unit.removesuffix('.service')}.service"
    listing = units.systemctl("show", unit, "--property=ActiveState,Result,ExecMainStatus")
    shown = dict(line.split("=", 1) for line in listing.splitlines())
    if shown["ActiveState"] != "failed":  # From systemd 254 on, OnFailure= also runs before each restart.
        return []
    cause = "its settings are wrong" if shown["ExecMainStatus"] == "78" else f"the result is {shown['Result']}"
    text = f"{unit} has failed and will not restart by itself: {cause}. See `journalctl --user -u {unit}`."
    problems, told = [], set()
    for name in agent_names() if unit == UNIT else [unit.partition("@")[2].removesuffix(".service")]:
        client = Client(name)
        client.settings = salvaged_settings(client.paths)
        route: str | None = client.settings.notify
        if route and route not in told and GatewayPaths().settings.exists() and not is_running(GatewayPaths()):
            try:
                send(Delivery(route=route, content=text, agent=name))
                told.add(route)
            except HeartbeatError as error:
                problems.append(str(error))
        line = outbox.announce(None if route in told else route, "notice", text)
        try:
            durable.append(client.io_dir / "outbox.jsonl", records.encode_lines([line]), patience=1)
        except OSError as error:  # The other agents' routes are still told.
            problems.append(f"cannot write to the outbox of {name}: {describe(error)}")
    return problems


async def _send(settings: GatewaySettings, delivery: Delivery) -> None:
    from heartbeatd.gateway import services
    from heartbeatd.gateway.services.transport import new_session

    async with new_session() as session:
        await services.make(delivery.channel, settings, session).send_at_once(delivery)


def _send_through_gateway(paths: GatewayPaths, delivery: Delivery) -> None:
    deliveries.save(paths.incoming, delivery)
    give_up, error = time.monotonic() + _TIME_FOR_THE_GATEWAY, ""
    while not error:
        # In the order in which it moves, so that it cannot slip between two looks.
        for folder in (paths.incoming, paths.queue, paths.set_aside):
            with suppress(records.Damaged):
                if found := records.load(file_of(folder, delivery.id), Delivery):
                    break
        else:
            return
        error = found.error
        if not error and time.monotonic() > give_up:
            error = "the gateway has not sent it yet"
        time.sleep(0.05)
    raise HeartbeatError(f"cannot send to {delivery.route}: {error}. See `heartbeatctl gateway status`")
