"""`heartbeatctl gateway`: setting up and inspecting the gateway."""

import os
import signal
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from heartbeatd.base.errors import HeartbeatError, UsageError, the_one
from heartbeatd.base.paths import shipped
from heartbeatd.base.routes import Route
from heartbeatd.base.text import one_line
from heartbeatd.cli import common
from heartbeatd.cli.common import as_json, say, warn
from heartbeatd.config.gateway import load_gateway_settings
from heartbeatd.config.pools import the_only_one
from heartbeatd.gateway import extra
from heartbeatd.gateway.health import is_running
from heartbeatd.gateway.outbound import deliveries
from heartbeatd.gateway.paths import UNIT, GatewayPaths
from heartbeatd.gateway.status import report
from heartbeatd.setup import pools as pools_file
from heartbeatd.store import durable

_TEST_LINE = "This is a test from `heartbeatctl gateway test`. The route works."
_TOKEN_FILE = "~/.config/heartbeat/http.token"  # As the template has it.


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    actions = common.add_actions(
        parser,
        take_a_name=False,
        init="write commented settings and an HTTP token; overwrites nothing",
        test="send a line to a route",
        status="show what is failing, and what was set aside",
        retry="send what was set aside again",
        discard="delete what was set aside",
        failed="tell of a unit that has failed for good; systemd runs this",
    )
    actions["init"].add_argument("--start", action="store_true", help="also install, enable and start the unit")
    actions["test"].add_argument("route", metavar="ROUTE", help="like telegram:4711 or webhook:ops")
    common.add_json(actions["status"])
    for each in (actions["retry"], actions["discard"]):
        each.add_argument("ids", metavar="ID", nargs="*", help="a delivery's id or the start of it, or a route")
        each.add_argument("--all", action="store_true", help="everything that was set aside")
    actions["failed"].add_argument("unit", metavar="UNIT", help="like heartbeat@coder")


def run(arguments: Namespace) -> None:
    actions = {"init": _init, "test": _test, "status": _status, "retry": _retry, "discard": _discard, "failed": _failed}
    actions[arguments.action](arguments)


def write_settings() -> bool:
    """Commented settings and a token. Says whether it wrote them: a file of the user's own stays as it is."""
    paths = GatewayPaths()
    token = paths.settings.with_name("http.token")
    so_far = pools_file.read()
    # A file that `pool create` made has only pools, and gets the rest now.
    if not so_far.startswith(pools_file.OPENING) or "\n[http]" in so_far:
        return False
    durable.create(token, f"{os.urandom(32).hex()}\n".encode())
    pools_file.write(_template(token) + so_far.removeprefix(pools_file.OPENING))
    say("Created the gateway's settings. To add a service, take the # from its lines.")
    common.print_fields(("Settings", paths.settings), ("HTTP token", token))
    return True


def _init(arguments: Namespace) -> None:
    if not (is_written := write_settings()):
        say(f"{GatewayPaths().settings} exists already, and was left as it is.")
    load_gateway_settings()
    if is_written:
        reload_gateway()
    if not arguments.start:
        say("Start it with: heartbeatctl gateway init --start")
        return
    from heartbeatd.cli.init import start

    with extra.libraries():
        import aiohttp  # noqa: F401  # Better said here than in the journal.
    start(UNIT)
    say("Started. After a change: systemctl --user reload heartbeat-gateway")


def reload_gateway() -> bool:
    """Says whether it runs. A signal reaches one in the foreground too."""
    if (now := report(None)) and now.pid:
        with suppress(ProcessLookupError):
            os.kill(now.pid, signal.SIGHUP)
            say("The gateway reads its settings again.")
            return True
    return False


def _template(token: Path) -> str:
    text = shipped("etc/gateway.toml").read_text()
    if token != Path(_TOKEN_FILE).expanduser():
        text = text.replace(_TOKEN_FILE, str(token).replace("\\", "\\\\").replace('"', '\\"'))
    if name := the_only_one():  # Written out, so that a second agent changes nothing.
        text = text.replace('# agent = "coder"', 'agent = "coder"', 1).replace('"coder"', f'"{name}"')
    return text


def _test(arguments: Namespace) -> None:
    from heartbeatd.gateway.outbound import direct

    try:
        route = str(Route.parse(arguments.route))
    except ValueError as error:
        raise UsageError(f"cannot test: {error}") from None
    direct.send(deliveries.Delivery(route=route, content=_TEST_LINE))
    say(f"Sent a line to {route}.")


def _status(arguments: Namespace) -> None:
    if not (now := report(None)):
        raise HeartbeatError("cannot show the gateway: it has no settings. Run `heartbeatctl gateway init`")
    if arguments.json:
        common.print_json(as_json(now) | {"notes": now.notes})
        return
    common.print_fields(
        ("Gateway", f"running, process {now.pid}, v{now.version}" if now.running else "stopped"),
        ("Deliveries", f"{now.queued:,} waiting, {now.set_aside_count:,} set aside"),
    )
    set_aside, now.set_aside, now.set_aside_count = now.set_aside, [], 0
    for note in now.notes:
        say(note.removeprefix("gateway: "))
    for each in set_aside:
        say(f"\n{each.id}  {common.when(each.queued)}  {each.agent or 'gateway'} to {one_line(each.route)}")
        say(f"  {each.error}\n  {one_line(each.content)}".rstrip())
    if set_aside:
        say(f"\nThe whole texts are in {GatewayPaths().set_aside}\nheartbeatctl gateway retry ID, or: discard ID")


def _retry(arguments: Namespace) -> None:
    paths, ids = GatewayPaths(), _chosen(arguments)
    deliveries.retry(paths, ids)
    say(f"Queued {len(ids):,} again.")
    if ids and not is_running(paths):
        warn("The gateway is stopped, so nothing is sent yet. Start it: systemctl --user start heartbeat-gateway")


def _discard(arguments: Namespace) -> None:
    for id in (ids := _chosen(arguments)):
        durable.remove(deliveries.file_of(GatewayPaths().set_aside, id))
    say(f"Discarded {len(ids):,}.")


def _chosen(arguments: Namespace) -> list[str]:
    if arguments.all == bool(arguments.ids):
        raise UsageError(f"cannot {arguments.action}: give ids or --all. `heartbeatctl gateway status` lists the ids")
    folder = GatewayPaths().set_aside
    known = deliveries.ids_in(folder)
    chosen = known if arguments.all else []
    for given in arguments.ids:
        if ":" in given:
            found = [each.id for each in deliveries.readable(deliveries.newest_first(folder)) if each.route == given]
        else:
            found = [one] if (one := the_one(given, known)) else []
        if not found:
            raise HeartbeatError(
                f"cannot {arguments.action} {given}: nothing like it is set aside. See `heartbeatctl gateway status`"
            )
        chosen += found
    return list(dict.fromkeys(chosen))


def _failed(arguments: Namespace) -> None:
    from heartbeatd.gateway.outbound import direct

    for problem in direct.tell_of_failure(arguments.unit):
        warn(f"{problem}. The notice waits in the outbox")
