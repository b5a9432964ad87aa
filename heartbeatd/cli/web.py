"""`heartbeatctl web`: a link that signs a browser in to the web page."""

import os
import time
from argparse import ArgumentParser, Namespace
from contextlib import suppress

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.text import count
from heartbeatd.cli.common import agrees, say
from heartbeatd.config.gateway import load_gateway_settings
from heartbeatd.gateway import extra
from heartbeatd.gateway.health import Published, is_running
from heartbeatd.gateway.paths import UNIT, GatewayPaths
from heartbeatd.gateway.web.keys import LINK_LASTS, Keys
from heartbeatd.store import records

_TIME_TO_START = 20


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.add_argument("--print", action="store_true", help="only print the sign-in link, as the last line")
    parser.add_argument("--local", action="store_true", help="link to [http] listen, although [web] url is set")
    parser.add_argument("--yes", action="store_true", help="if the page is off, turn it on without asking")
    parser.add_argument("--revoke-all", action="store_true", help="sign every browser out, and void unused links")


def run(arguments: Namespace) -> None:
    if arguments.revoke_all:
        say(f"Signed out {count(Keys().revoke_all(), 'browser')}.")
        return
    paths = GatewayPaths()
    if not paths.settings.exists() or not load_gateway_settings().web.enabled:
        _turn_on(paths, arguments.yes)
    local, public = _served_at(paths) or _serve(paths), load_gateway_settings().web.url
    link = Keys().new_link(f"{public.rstrip('/')}/" if public and not arguments.local else local)
    opened = "Opened the page. If no browser came up, use this link" if not arguments.print and _open(link) else ""
    say(f"{opened or 'Open this link to sign in'}. It works once, within {LINK_LASTS // 60} minutes.")
    say(link)


def _turn_on(paths: GatewayPaths, is_agreed: bool) -> None:
    from heartbeatd.cli.gateway import write_settings
    from heartbeatd.setup import pools as settings_file
    from heartbeatd.setup.web import with_the_page

    question = "The web page is off. Turn it on, and run the gateway that serves it?"
    if not is_agreed and not agrees(question, by_default=True):
        raise HeartbeatError(
            "cannot open the web page: it is off. Run `heartbeatctl web --yes`, "
            f"or set enabled = true under [web] in {paths.settings}"
        )
    need_libraries()
    write_settings()
    settings_file.write(with_the_page(settings_file.read()))
    say(f"Turned the page on in {paths.settings}.")


def need_libraries() -> None:
    with extra.libraries():  # Better said here than in the journal.
        import aiohttp  # noqa: F401
        import jinja2  # noqa: F401


def _served_at(paths: GatewayPaths) -> str:
    with suppress(HeartbeatError, ProcessLookupError):
        if is_running(paths) and (published := records.load(paths.health, Published)):
            os.kill(published.pid, 0)  # While a gateway starts, the file is still that of the one before.
            return published.page
    return ""


def _serve(paths: GatewayPaths) -> str:
    from heartbeatd.cli.gateway import reload_gateway
    from heartbeatd.cli.init import start

    need_libraries()
    if not reload_gateway() and not is_running(paths):
        try:
            start(UNIT)
        except HeartbeatError as error:
            raise HeartbeatError(f"{error}\nWithout systemd, run `heartbeat-gateway`, and then this again") from None
    give_up = time.monotonic() + _TIME_TO_START
    while not (page := _served_at(paths)):
        if time.monotonic() > give_up:
            raise HeartbeatError(
                "cannot open the web page: the gateway does not serve it. "
                "See `heartbeatctl gateway status` and `journalctl --user -u heartbeat-gateway`"
            )
        time.sleep(0.05)
    return page


def _open(link: str) -> bool:
    """With no desktop, Python would start a browser in the terminal, and that would spend the link."""
    import webbrowser

    return any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")) and webbrowser.open(link)
