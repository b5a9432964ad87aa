"""Reading a service's JSON, in which any field may be missing, null or of another type than was promised."""

from typing import Any

from heartbeatd.gateway.services.base import Json, TryAgain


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
