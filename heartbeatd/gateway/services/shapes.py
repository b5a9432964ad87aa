"""Reading a service's JSON, in which any field may be missing, null or of another type than was promised."""

from contextlib import suppress
from typing import Any, TypeVar

from heartbeatd.base.text import mended_json
from heartbeatd.gateway.services.errors import TryAgain
from heartbeatd.store import records

T = TypeVar("T")
Json = dict[str, Any]


def parse_json(body: bytes, kind: type[T]) -> T | None:
    """msgspec refuses a whole text for one lone surrogate or stray byte, as where a sender cut an emoji in two."""
    if (parsed := records.decode_line(body, kind)) is None:
        with suppress(ValueError, RecursionError):
            return records.decode_line(mended_json(body).encode(), kind)
    return parsed


def fields(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def objects(value: object) -> list[Json]:
    return [each for each in items(value) if isinstance(each, dict)]


def text(value: object) -> str:
    return value if isinstance(value, str) else ""


def number(value: object) -> int:
    return value if isinstance(value, int) else 0


def required(answer: object, key: str, who: str) -> str:
    """A text that the answer must have."""
    if not (found := text(fields(answer).get(key))):
        raise TryAgain(f"{who}'s answer has no `{key}`, so it may not be from its API. Check api_url, and any proxy")
    return found


def lines(*parts: object) -> str:
    """Those that are text and not empty, one below the other."""
    return "\n".join(part for part in map(text, parts) if part.strip())
