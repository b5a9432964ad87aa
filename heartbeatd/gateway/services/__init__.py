"""One module for each outside service. A module, and so its library, is imported only if it is configured."""

from importlib import import_module
from typing import TYPE_CHECKING

from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.gateway.services.base import Service

if TYPE_CHECKING:
    from aiohttp import ClientSession

_MODULES = {
    "apprise": "apprise",
    "discord": "discord.service",
    "slack": "slack.service",
    "telegram": "telegram.service",
    "webhook": "webhook",
}


def make(channel: str, settings: GatewaySettings, session: "ClientSession") -> Service:
    """Reads the service's secrets, and raises SettingsError if they cannot be used. It makes no request."""
    module = import_module(f"{__name__}.{_MODULES[channel]}")
    service: Service = getattr(module, channel.title())(settings, session)
    return service
