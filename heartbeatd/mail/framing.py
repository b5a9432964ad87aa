"""Where one inbox message ends and the next begins.

The result depends only on the bytes so far and on how long the writer has been quiet, never on how the bytes arrived.
"""

import codecs
import re
from bisect import bisect_left
from collections.abc import Iterator
from enum import Enum, auto
from typing import BinaryIO, NamedTuple

import msgspec

from heartbeatd.base.text import decode
from heartbeatd.mail.message import MAX_LINE

QUIET = 2.0
QUIET_IF_UNFINISHED = 30.0
_REMAINS = 4096
_PADDING = " \t\r\n\0\x1a\ufeff\u00a0\u200b"


class Frame(NamedTuple):
    """The text of one message, and the offset at which it ends."""

    text: str  # "" for a blank line.
    end: int
    oversized: bool = False  # If so, `text` holds only its two ends.


class _JsonState(Enum):
    """How far some bytes are from being a JSON value."""

    COMPLETE = auto()
    UNFINISHED = auto()
    BROKEN = auto()


def frames(file: BinaryIO, quiet: float) -> Iterator[Frame]:
    """The frames from the file's position on. Stops before one that its writer may still be adding to."""
    while line := file.readline(MAX_LINE):
        if not (frame := _frame(file, line, quiet)):
            return
        yield frame


def _frame(file: BinaryIO, line: bytes, quiet: float) -> Frame | None:
    end = file.tell()
    if len(line) == MAX_LINE:
        return _skip(file, line, quiet, in_object=False)
    text = _text(line)
    if text.startswith("{") and _judge(line) is _JsonState.UNFINISHED:
        return _gather(file, line, quiet)
    if not line.endswith(b"\n") and quiet < (QUIET_IF_UNFINISHED if _ends_mid_character(line) else QUIET):
        return None
    return Frame(text, end)


def _gather(file: BinaryIO, first: bytes, quiet: float) -> Frame | None:
    """An object over several lines. If it never becomes one, its first line is plain text."""
    start = file.tell() - len(first)
    data = bytearray(first)
    ends = [len(data)]

    def decided(end: int) -> bool:
        return _judge(bytes(data[:end])) is not _JsonState.UNFINISHED

    # Judging only at each doubling, then bisecting, keeps a long object from costing its length squared.
    while len(data) < MAX_LINE and (line := file.readline(MAX_LINE - len(data))):
        data += line
        ends.append(len(data))
        if len(ends).bit_count() == 1 and decided(len(data)):
            break
    if decided(len(data)):
        whole = bytes(data[: ends[bisect_left(ends, True, key=decided)]])
        if not whole.endswith(b"\n") and quiet < QUIET:
            return None
        if _judge(whole) is _JsonState.COMPLETE:
            return Frame(_text(whole), file.seek(start + len(whole)))
    elif len(data) == MAX_LINE:
        return _skip(file, bytes(data), quiet, in_object=True)
    elif quiet < QUIET_IF_UNFINISHED:
        return None
    return Frame(_text(first), file.seek(start + len(first)))


def _skip(file: BinaryIO, start: bytes, quiet: float, in_object: bool) -> Frame | None:
    """Pass over the rest of an oversized message without holding it."""
    last = start[-_REMAINS:]
    while True:
        ended = last.endswith(b"\n")
        if ended and (not in_object or last.rstrip().endswith(b"\n}")):
            break
        before = file.tell()
        if not (piece := file.readline(1 << 20)):
            if quiet < QUIET:
                return None
            break
        if ended and piece[:1] not in b' \t"}]':
            file.seek(before)
            break
        last = (last + piece[-_REMAINS:])[-_REMAINS:]
    return Frame(f"{_text(start[:_REMAINS])} … {_text(last)}", file.tell(), oversized=True)


def _judge(data: bytes) -> _JsonState:
    # Only the structure matters here, and msgspec would call a lone surrogate or half a number malformed.
    text = re.sub(r"\\u[dD]", r"\\u0", _decoded(data))
    if re.search(r"(\d[.eE]|[-+])\Z", text[-2:]):
        text += "0"
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except msgspec.DecodeError as error:
        return _JsonState.UNFINISHED if "truncated" in str(error) else _JsonState.BROKEN
    except RecursionError:
        return _JsonState.BROKEN
    return _JsonState.COMPLETE


def _text(data: bytes) -> str:
    return _decoded(data).rstrip(_PADDING)


def _decoded(data: bytes) -> str:
    """Keeps the final newline: inside a string it is what tells broken JSON from unfinished JSON."""
    start = data[:64].lstrip(b"\0")
    if data.startswith(codecs.BOM_UTF16_LE) or start.count(0) > len(start) // 3:
        # PowerShell appends UTF-16. Cut at the newline byte, each line starts with the last one's other half.
        other_half = b"\0" if data.endswith(b"\n") else b""
        data = codecs.BOM_UTF16_LE + data.removeprefix(b"\0") + other_half
    return decode(data).lstrip(_PADDING)


def _ends_mid_character(line: bytes) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    decoder.decode(line[-3:])
    return bool(decoder.getstate()[0])
