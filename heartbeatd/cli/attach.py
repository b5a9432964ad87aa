"""`heartbeatctl attach`: the live session's screen, in this terminal."""

import os
import re
import select
import socket
import sys
import termios
import tty
from argparse import ArgumentParser, Namespace
from contextlib import suppress

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.cli.common import add_name, say
from heartbeatd.client.agent import Client
from heartbeatd.mail.status import live_status

# Claude Code may switch the terminal to a keyboard protocol that spells Ctrl-] and Ctrl-C as sequences.
_DETACH = re.compile(rb"\x1d|\x1b\[93;5u|\x1b\[27;5;93~")
_QUIT = re.compile(rb"[\x03q]|\x1b\[99;5u|\x1b\[27;5;99~")
_ENTER = b"\x1b[?1049h"
# Undoes each mode that it may have set: keyboard protocols, mouse, focus, paste, synchronised output, hidden cursor.
_LEAVE = b"\x1b[<99u\x1b[>4m\x1b[?1000;1002;1003;1004;1006;2004;2026;2031l\x1b[0m\x1b[r\x1b[?25h\x1b[?1049l"


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = "Ctrl-] detaches; without --write so do q and Ctrl-C. The agent carries on either way."
    add_name(parser)
    parser.add_argument("--write", action="store_true", help="pass your keys to Claude Code")


def run(arguments: Namespace) -> None:
    client = Client.existing(arguments.name)
    status = live_status(client.paths.status)
    if not status or not status.runtime:
        start = f"systemctl --user start {client.paths.unit}"
        raise HeartbeatError(f"cannot attach to {client.name}: it is stopped. Run `{start}`")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise HeartbeatError(f"cannot attach to {client.name}: this is not a terminal. Over ssh, use `ssh -t`")
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(f"/proc/self/fd/{os.open(status.runtime, os.O_PATH)}/attach")
        columns, rows = os.get_terminal_size()
        connection.sendall(f"{rows or 24} {columns or 80} {'write' if arguments.write else 'read'}\n".encode())
        say(f"Attached to {client.name}{'' if arguments.write else ', read-only'}. Ctrl-] detaches.")
        saved = termios.tcgetattr(0)
        try:
            tty.setraw(0)
            _show(_ENTER)
            detached = _relay(connection, arguments.write)
        finally:
            _show(_LEAVE)
            termios.tcsetattr(0, termios.TCSAFLUSH, saved)
    say("Detached." if detached else "The connection ended: the agent stopped, or this terminal fell too far behind.")


def _relay(connection: socket.socket, may_type: bool) -> bool:
    """Says whether it was the user who ended it."""
    with suppress(ConnectionError):
        while True:
            ready, _, _ = select.select([0, connection.fileno()], [], [])
            if 0 in ready:
                keys = os.read(0, 1024)
                if not keys or _DETACH.search(keys) or (not may_type and _QUIT.fullmatch(keys)):
                    return True
                if may_type:
                    connection.sendall(keys)
            if connection.fileno() in ready:
                if not (output := connection.recv(1 << 16)):
                    break
                _show(output)
    return False


def _show(output: bytes) -> None:
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()
