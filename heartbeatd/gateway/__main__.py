"""`heartbeat-gateway`: chat and webhooks for all of a user's agents, in the foreground."""

import argparse
import faulthandler
import sys

from heartbeatd import __version__
from heartbeatd.base.errors import exit_status_of
from heartbeatd.gateway import extra


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="heartbeat-gateway",
        description="Connect all of this user's agents to Discord, Slack, Telegram, webhooks and HTTP.",
        epilog="Usually systemd runs this: `heartbeatctl gateway init --start`. SIGHUP reloads gateway.toml. "
        "Exit status 78 means bad settings.",
    )
    parser.add_argument("--version", action="version", version=f"heartbeat-gateway {__version__}")
    return parser


def main() -> int:
    parser().parse_args()
    faulthandler.enable()  # The watchdog's SIGABRT then shows where the gateway hung.
    from heartbeatd.system.journal import error_prefix

    return exit_status_of(_run, error_prefix("heartbeat-gateway"))


def _run() -> None:
    with extra.libraries():
        from heartbeatd.gateway import server

        server.run()


if __name__ == "__main__":
    sys.exit(main())
