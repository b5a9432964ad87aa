import os

import pytest

from support.discord import Discord
from support.double import Endpoint
from support.gateway import Gateway
from support.slack import Slack
from support.telegram import Telegram


def _serving(kind):
    with kind() as double:
        yield double
    assert double.violations == []


@pytest.fixture
def telegram():
    yield from _serving(Telegram)


@pytest.fixture
def discord():
    yield from _serving(Discord)


@pytest.fixture
def slack():
    yield from _serving(Slack)


@pytest.fixture
def endpoint():
    yield from _serving(Endpoint)


@pytest.fixture(params=["discord", "slack", "telegram"])
def chat(request):
    """Each chat service in turn, for the behaviour that all must have."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def bare_gateway(sandbox, quick):
    """Not started yet, and with no agent."""
    if quick:  # Reading the system's certificates is an eighth of a gateway's start, and no double needs them.
        sandbox.env["SSL_CERT_FILE"] = os.devnull
    yield (made := Gateway(sandbox))
    assert "Traceback" not in made.log


@pytest.fixture
def gateway(bare_gateway):
    """Not started yet. The agent `coder` exists, with no daemon."""
    bare_gateway.add_agent()
    return bare_gateway
