"""Every secret is read through this module, which can therefore take it out of any text."""

import logging
import re
from contextlib import suppress
from urllib.parse import quote, unquote, urlsplit

from heartbeatd.base.errors import HeartbeatError, SettingsError
from heartbeatd.base.text import one_line
from heartbeatd.config.values import Secret
from heartbeatd.gateway.paths import GatewayPaths

_known: set[str] = set()
_SHORTEST = 4  # Hiding anything shorter would wreck the text around it.


def reveal(secret: Secret, key: str) -> str:
    try:
        value = secret.reveal(GatewayPaths().environment).strip()
    except HeartbeatError as error:
        raise SettingsError(f"cannot use {key} in gateway.toml: {error}") from None
    if not value:
        raise SettingsError(f"cannot use {key} in gateway.toml: it is empty")
    _remember(value)
    return value


def reveal_token(secret: Secret, key: str) -> str:
    if not re.fullmatch(r"[!-~]+", token := reveal(secret, key)):
        raise SettingsError(f"cannot use {key} in gateway.toml: a token has only ASCII and no spaces. Copy it again")
    return token


def reveal_url(secret: Secret, key: str) -> str:
    """Libraries quote parts of a URL too, so each part that is no plain word is also hidden."""
    url = reveal(secret, key)
    with suppress(ValueError):
        parts = urlsplit(url)
        _remember(parts.password or "")
        shown = parts.hostname if "." in (parts.hostname or "") else None
        for piece in re.split(r"[/:@?&=#]", url):
            if piece != shown and len(piece) >= 8 and not re.fullmatch(r"[a-z]{8,11}", piece):
                _remember(piece)
    return url


def redact(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, "[secret]")
    return text


def explain(error: BaseException) -> str:
    """An exception as one line that is safe to keep and to show."""
    return one_line(redact(str(error)) or type(error).__name__, 500)


def keep_out_of_the_log() -> None:
    for handler in logging.getLogger().handlers:
        handler.addFilter(_redact_entry)


def _remember(value: str) -> None:
    if len(value) >= _SHORTEST:
        _known.update((value, quote(value, safe=""), unquote(value)))


def _redact_entry(record: logging.LogRecord) -> bool:
    record.msg = redact(logging.Formatter().format(record))  # With its traceback.
    record.args = record.exc_info = record.exc_text = record.stack_info = None
    return True
