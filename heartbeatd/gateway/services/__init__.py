"""One module for each outside service. A module, and so its library, is imported only if it is configured."""

from importlib import import_module

from aiohttp import ClientSession

from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.gateway.services.base import Service


def make(channel: str, settings: GatewaySettings, session: ClientSession) -> Service:
    """Reads the service's secrets, and raises SettingsError if they cannot be used. It makes no request."""
    service: Service = getattr(import_module(f"{__name__}.{channel}"), channel.title())(settings, session)
    return service
