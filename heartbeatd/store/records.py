"""Versioned state files, and files of JSON lines.

Invariant: a file that cannot be understood is never taken for an empty one. It raises `Damaged`, and its owner sets it
aside. A file from a newer release is left exactly as it is.
"""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from heartbeatd.base.errors import HeartbeatError, SettingsError
from heartbeatd.base.routes import Route
from heartbeatd.store import durable
from heartbeatd.store.files import open_to_read

FORMAT = 1
T = TypeVar("T")


class Damaged(HeartbeatError):
    """A state file cannot be understood."""


class Versioned(msgspec.Struct, kw_only=True):
    """The contents of a state file, which say what format they are in."""

    format: int = FORMAT


class _Version(msgspec.Struct):
    """Just the format, which is read before the rest."""

    format: int


def _as_text(value: object) -> str:
    """msgspec takes no subclass of str. Only a route is let through: a secret is one too."""
    if not isinstance(value, Route):
        raise TypeError(f"cannot store a {type(value).__name__}")
    return str(value)


encoder = msgspec.json.Encoder(enc_hook=_as_text)


def load(path: Path, kind: type[T]) -> T | None:
    """The contents of a file of a `Versioned` kind, or None if there is no such file."""
    try:
        with open_to_read(path) as file:
            data = file.read()
    except FileNotFoundError:
        return None
    try:
        if (version := msgspec.json.decode(data, type=_Version).format) > FORMAT:
            raise SettingsError(
                f"cannot read {path}: a newer heartbeatd wrote it (format {version}; this one knows {FORMAT}). "
                "Upgrade heartbeatd; nothing was changed"
            )
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Damaged(f"cannot read {path}: it is damaged ({error}). The daemon sets it aside when it runs") from None


def save(path: Path, state: Versioned) -> None:
    durable.replace(path, encode_lines([state]))


def copy(state: T) -> T:
    return msgspec.json.decode(encoder.encode(state), type=type(state))


def set_aside(path: Path, folder: Path) -> Path:
    """Keep a copy of a damaged file. The original stays until its owner replaces it, so a crash hides nothing."""
    copy = folder / f"{path.name}.{time.strftime('%Y%m%dT%H%M%S', time.localtime(path.stat().st_mtime))}"
    durable.replace(copy, path.read_bytes())
    return copy


def encode_lines(records: Iterable[object]) -> bytes:
    # Many readers split on these three as well as on the newline, so they are escaped.
    lines = encoder.encode_lines(records).replace(b"\xc2\x85", b"\\u0085")
    return lines.replace(b"\xe2\x80\xa8", b"\\u2028").replace(b"\xe2\x80\xa9", b"\\u2029")


def decode_line(line: bytes, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(line, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def read_lines(path: Path, kind: type[T], offset: int = 0) -> Iterator[T]:
    """The records from `offset` on, passing over torn and foreign lines."""
    with suppress(FileNotFoundError), open_to_read(path) as file:
        file.seek(offset)
        for line in file:
            if (record := decode_line(line, kind)) is not None:
                yield record


def lines_backwards(path: Path, containing: bytes = b"", down_to: int = 0) -> Iterator[bytes]:
    """The lines that hold these bytes, last first, without reading further back than the caller asks."""
    with suppress(FileNotFoundError), open_to_read(path) as file:
        position, partial = file.seek(0, os.SEEK_END), b""
        while position and position + len(partial) >= down_to:
            size = min(position, max(1 << 18, len(partial)))
            position = file.seek(position - size)
            block = file.read(size) + partial
            partial, _, whole = block.partition(b"\n") if position else (b"", b"", block)
            if containing in whole:
                yield from (line for line in reversed(whole.split(b"\n")) if line and containing in line)


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
