"""`heartbeatd NAME`: one agent, in the foreground."""

import argparse
import faulthandler
import os
import sys
from typing import Any

from heartbeatd import __version__
from heartbeatd.base.errors import exit_status_of
from heartbeatd.base.libraries import load_without


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="heartbeatd",
        description="Run one agent in the foreground: each line of its inbox gets a fresh Claude Code session, and "
        "the reply goes to its outbox. A new name sets itself up.",
        epilog="Usually systemd runs this: `heartbeatctl install`, then `systemctl --user start heartbeat@NAME`. "
        "SIGHUP reloads the settings. Exit status 78 means bad settings.",
    )
    parser.add_argument("name", metavar="NAME", help="the agent")
    parser.add_argument("--model", metavar="M", help="overrides [claude] model")
    parser.add_argument("--prompt", metavar="P", help="overrides [claude] prompt, the standing instruction")
    parser.add_argument("--version", action="version", version=f"heartbeatd {__version__}")
    return parser


def overrides_from(arguments: argparse.Namespace) -> dict[str, Any]:
    """The two options and WATCHDOG_TIMEOUT are how claude-heartbeat was configured."""
    claude = {key: value for key in ("model", "prompt") if (value := getattr(arguments, key)) is not None}
    seconds = os.environ.get("WATCHDOG_TIMEOUT", "").strip()
    return {
        "claude": claude,
        "limits": {"stall": f"{seconds}s" if seconds[-1].isdigit() else seconds} if seconds else {},
    }


def main() -> int:
    load_without("shutil", "bz2", "lzma")  # The daemon makes no archives.
    arguments = parser().parse_args()
    faulthandler.enable()  # The watchdog's SIGABRT then shows where the daemon hung.
    # asyncio loads TLS if it can, for 3 MiB. The daemon opens no connection.
    sys.modules.setdefault("ssl", None)  # type: ignore[arg-type]
    load_without("msgspec", "typing_extensions")

    from heartbeatd.daemon.main import run
    from heartbeatd.system.journal import error_prefix

    return exit_status_of(lambda: run(arguments.name, overrides_from(arguments)), error_prefix("heartbeatd"))


if __name__ == "__main__":
    sys.exit(main())
