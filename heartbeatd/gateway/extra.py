"""The gateway's libraries are an extra, so their absence is a user's mistake and not a crash."""

from collections.abc import Iterator
from contextlib import contextmanager

from heartbeatd.base.errors import SettingsError


@contextmanager
def libraries() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        extra = "nats" if error.name in ("nats", "nkeys") else "gateway"
        raise SettingsError(
            f"cannot run the gateway: its library {error.name} is not installed. Install heartbeatd again with its "
            f"{extra} extra: in its folder, run `pipx install --force '.[{extra}]'`, or the same with pip or uv"
        ) from None
