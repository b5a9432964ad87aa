"""The log: structured entries under systemd, plain lines anywhere else."""

import logging
import os
import socket
import struct
import sys

from heartbeatd.base.text import clip, printable

_SOCKET = "/run/systemd/journal/socket"
_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3, logging.CRITICAL: 2}
_FIELDS = {"message_id": "HEARTBEAT_MESSAGE", "run_id": "HEARTBEAT_RUN", "cause": "HEARTBEAT_CAUSE"}


def goes_to_journal() -> bool:
    """The variable alone is not enough: a terminal that a service started inherits it."""
    status = os.fstat(sys.stderr.fileno())
    return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"


def error_prefix(program: str) -> str:
    """For a last word on stderr. Unlike a datagram, it is still matched to its unit after the process has gone."""
    return f"<3>{program}" if goes_to_journal() else program


def start_logging(program: str, agent: str = "") -> None:
    if goes_to_journal():
        handler: logging.Handler = _Journal({"SYSLOG_IDENTIFIER": program, "HEARTBEAT_AGENT": agent})
        handler.setFormatter(_PrintableFormatter())
    else:
        handler = logging.StreamHandler()
        handler.setFormatter(_PrintableFormatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    set_level("info")


def set_level(level: str) -> None:
    logging.getLogger("heartbeatd").setLevel(level.upper())


class _PrintableFormatter(logging.Formatter):
    """Keeps users' text from acting on a terminal or forging an entry."""

    def format(self, record: logging.LogRecord) -> str:
        # Indented, a line break in someone's id cannot pass for a new entry.
        return printable(clip(super().format(record), 16_000)).replace("\n", "\n    ")


class _Journal(logging.Handler):
    """Sends each entry, with its fields, to journald's socket."""

    def __init__(self, fields: dict[str, str]) -> None:
        super().__init__()
        self._fields = fields
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.settimeout(1)

    def emit(self, record: logging.LogRecord) -> None:
        priority, text = _PRIORITIES.get(record.levelno, 6), self.format(record)
        fields = {"MESSAGE": text, "PRIORITY": str(priority), **self._fields}
        fields |= {field: printable(str(getattr(record, name, ""))) for name, field in _FIELDS.items()}
        values = ((name.encode(), value.encode()) for name, value in fields.items() if value)
        entry = b"".join(b"%b\n%b%b\n" % (name, struct.pack("<Q", len(value)), value) for name, value in values)
        try:
            self._socket.sendto(entry, _SOCKET)
        except OSError:
            print(f"<{priority}>{text}", file=sys.stderr)
