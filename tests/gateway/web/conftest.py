"""One browser and one world serve all the tests here.

def test_a_reply_is_shown(world, visit):
    world.agent("coder").ask("hi")
    page = visit("agents/coder", "phone", "dark")
    expect(page.get_by_text("echo: hi")).to_be_visible()
    assert serious_findings(page) == []
"""

import asyncio
import os

import pytest

from heartbeatd.testing import Sandbox, ScriptedModel
from support.browser import SIZES, Visitor, launch, running_loop, signed_in_cookies
from support.world import World


@pytest.fixture(scope="package")
def world(tmp_path_factory):
    """Its gateway is running. It has no agent until a test asks for one."""
    with ScriptedModel() as model, Sandbox(tmp_path_factory.mktemp("web"), model) as sandbox:
        sandbox.env |= {"HF_HUB_OFFLINE": "1", "SSL_CERT_FILE": os.devnull}
        made = World(sandbox)
        made.gateway.start()
        yield made
        assert "Traceback" not in made.gateway.log


@pytest.fixture(scope="package")
def chromium():
    with launch() as launched:
        loop = asyncio.get_running_loop()
        with running_loop(None):
            yield launched, loop


@pytest.fixture
def browser(chromium):
    launched, loop = chromium
    with running_loop(loop):
        yield launched


@pytest.fixture(scope="package")
def cookies():
    """Of the browser that is signed in. A test that signs it out clears them, and the next one signs in anew."""
    return []


@pytest.fixture
def visit(browser, world, cookies):
    """Opens a signed-in page. A console error, a CSP violation or a request to another origin fails the test."""
    cookies[:] = cookies or signed_in_cookies(browser, world.link())
    visitor = Visitor(browser, world.base, cookies)
    yield visitor
    visitor.close()


@pytest.fixture(params=SIZES)
def width(request):
    """Phone, then desktop."""
    return request.param
