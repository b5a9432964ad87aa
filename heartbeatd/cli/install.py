"""`heartbeatctl install`: putting the user units in place; and `uninstall`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.cli.common import say, warn
from heartbeatd.system import units


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    if verb == "install":
        parser.epilog = "Your PATH and XDG folders are recorded in the units. Run it again when they change."


def run(arguments: Namespace) -> None:
    {"install": _install, "uninstall": _uninstall}[arguments.verb]()


def _install() -> None:
    for step in units.install():
        say(step)
    # Without a manager the files are still right for the next login, as when an image is being built.
    if _tell_manager(units.activate):
        say("Start an agent with: systemctl --user start heartbeat@coder")
    if not units.lingers():
        warn(units.lingering_warning())


def _uninstall() -> None:
    patterns = "heartbeat@*.service", "heartbeat-*.service", "heartbeat.targe[t]"  # A pattern may match nothing.
    reachable = _tell_manager(units.systemctl, "stop", *patterns)
    for path in units.uninstall():
        say(f"Removed {path}")
    if reachable:
        _tell_manager(units.systemctl, "daemon-reload")
    say("Settings, workspaces and messages are kept.")


def _tell_manager(action: Callable[..., object], *arguments: str) -> bool:
    try:
        action(*arguments)
    except HeartbeatError as error:
        warn(f"heartbeatctl: {error}")
        return False
    return True
