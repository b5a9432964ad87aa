"""The gateway's libraries are an extra, so their absence is a user's mistake and not a crash."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from heartbeatd.errors import SettingsError


@contextmanager
def libraries() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise SettingsError(
            f"cannot run the gateway: its library {error.name} is not installed. Install the gateway extra: "
            f"{sys.executable} -m pip install 'heartbeatd[gateway]', "
            "or with pipx: pipx install --force 'heartbeatd[gateway]'"
        ) from None
