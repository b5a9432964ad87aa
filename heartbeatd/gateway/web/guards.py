"""Who may ask: the checks of Host and Origin, and the headers that hold a browser to our own content."""

from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import web

from heartbeatd.base.text import one_line
from heartbeatd.config.gateway import GatewaySettings, Http
from heartbeatd.config.gateway_values import is_loopback
from heartbeatd.gateway.http.guards import HttpError

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",  # With no-referrer, a form's Origin would be "null".
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_USUAL_PORTS = {"http": 80, "https": 443}


def check_host(request: web.Request, settings: GatewaySettings) -> None:
    """Against a site that points its own name at us. Any port will do, since `ssh -L` may choose another."""
    ours = {(settings.http or Http()).listen.host.lower(), urlsplit(settings.web.url or "").hostname}
    if request.transport:
        ours.add(request.transport.get_extra_info("sockname")[0])
    with suppress(ValueError):
        name = urlsplit(f"//{request.host}").hostname
        if name and "@" not in request.host and (is_loopback(name) or name in ours):
            return
    text = f"cannot serve the page as {one_line(request.host, 80)}. If that is your proxy, set [web] url to its address"
    raise HttpError(403, text)


def check_origin(request: web.Request, settings: GatewaySettings) -> None:
    """Another site may link to a page, and nothing more. Another port of localhost is another site."""
    origin = request.headers.get("Origin")
    if origin is None:
        is_a_link = request.method != "POST" and request.headers.get("Sec-Fetch-Mode", "navigate") == "navigate"
        if is_a_link or request.headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none"):
            return
    else:
        with suppress(ValueError, KeyError):
            public = [_origin_of(settings.web.url)] if settings.web.url else []
            direct = _origin_of(f"http://{request.host}")
            is_by_proxy = any(direct[1] == name and not is_loopback(name) for _, name, _ in public)
            if _origin_of(origin) in (public if is_by_proxy else [*public, direct]):
                return
    raise HttpError(403, "cannot take a request from another site. Behind a proxy, set [web] url to its address")


def _origin_of(url: str) -> tuple[str, str, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname or "", parts.port or _USUAL_PORTS[parts.scheme]
