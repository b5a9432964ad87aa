"""Turning bytes as people save them into text, and text into something that is safe to show."""

import codecs
import os
import re
from functools import cache

DAY = 86400
_GAP = " […] "
# These two are slow to compile, and most text never needs them.
_ACTIVE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
_SURROGATE = "[\ud800-\udfff]"
_PIECE = 1 << 16


def decode(data: bytes) -> str:
    """Never fails: a byte that is not UTF-8 is read as Windows-1252, its likeliest origin."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    text = data.decode("utf-8", "surrogateescape").removeprefix("\ufeff")
    if text.isascii() or not re.search(_SURROGATE, text):
        return text
    # In pieces, because no other thread runs during one call.
    return "".join(text[at : at + _PIECE].translate(_windows_1252()) for at in range(0, len(text), _PIECE))


@cache
def _windows_1252() -> dict[int, int]:
    escaped = {0xDC00 + byte: ord(bytes([byte]).decode("cp1252", "replace")) for byte in range(128, 256)}
    return {byte: byte for byte in range(128)} | escaped


def mend(text: str) -> str:
    """Replace lone surrogates, which JSON escapes and argv can hold but UTF-8 cannot."""
    return text if text.isascii() else re.sub(_SURROGATE, "\ufffd", text)


def mended_json(data: bytes) -> str:
    """JSON that msgspec will read, though it held a lone surrogate or bytes that are not UTF-8."""
    import json  # Every command loads this module.

    return mend(json.dumps(json.loads(decode(data)), ensure_ascii=False))


def printable(text: str) -> str:
    """Spell out every character that would act on a terminal. Newlines and tabs stay."""
    if text.replace("\n", "").isprintable():
        return text
    return re.sub(_ACTIVE, lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def clip(text: str, characters: int) -> str:
    return text if len(text) <= characters else text[: characters - 1] + "…"


def one_line(text: str, characters: int = 200) -> str:
    return clip(printable(" ".join(text[: characters * 8].split())), characters)


def head(text: str, size: int) -> str:
    """The longest start of `text` that fits in `size` bytes."""
    return text[:size].encode()[:size].decode(errors="ignore")


def tail(text: str, size: int) -> str:
    """The longest end of `text` that fits in `size` bytes."""
    return text[-size:].encode()[-size:].decode(errors="ignore") if size > 0 else ""


def shortened(text: str, size: int) -> str:
    """At most `size` bytes. It keeps the end too, since that is where a question to be answered "yes" stands."""
    if len(text) <= size and len(text.encode()) <= size:
        return text
    half = (size - len(_GAP.encode())) // 2
    return f"{head(text, half)}{_GAP}{tail(text, half)}"


def quoted(kind: str, text: str) -> str:
    """Between tags that the text cannot guess, so that it cannot close them."""
    tag = f"{kind}-{os.urandom(3).hex()}"
    return f"<{tag}>\n{text}\n</{tag}>"


def without_tags(text: str) -> str:
    """For comparing texts that `quoted` had a hand in."""
    return re.sub(r"(?m)^</?[\w-]+-[0-9a-f]{6}>$", "", text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(seconds: float) -> str:
    """A length of time in at most two units, such as "1h30m"."""
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    parts: list[str] = []
    left = round(seconds)
    for unit, size in (("d", DAY), ("h", 3600), ("m", 60), ("s", 1)):
        amount, left = divmod(left, size)
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return "".join(parts[:2])


def compact(number: float) -> str:
    for unit, each in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= each * 0.9995:
            return f"{number / each:.3g}{unit}"
    return f"{number:g}"
