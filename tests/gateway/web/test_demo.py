import re
import shlex
import subprocess
from itertools import cycle, product
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.agent import processes_in
from support.browser import SIZES, THEMES, Visitor, scrolls_sideways, serious_findings, signed_in_cookies
from support.demo import BUSIEST, base_of, demo
from support.screens import one_of_each, patterns


@pytest.mark.timeout(600)  # Four daemons, and axe on every screen.
def test_the_demo_shows_every_screen_answers_a_visitor_and_leaves_nothing(browser, tmp_path, quick):
    with demo(tmp_path) as (process, printed):
        for_another = shlex.split(next(line for line in printed if line.endswith("web --print")))
        another = subprocess.run(for_another, env={}, capture_output=True, text=True, check=True).stdout.split()[-1]
        assert signed_in_cookies(browser, another)
        visit = Visitor(browser, base_of(printed[-1]), signed_in_cookies(browser, printed[-1]))
        page = visit()
        expect(page.get_by_text("sh deploy.sh production v1.4.2").first).to_be_visible()
        expect(page.get_by_text("Compare the three search engines").first).to_be_visible()

        screens = one_of_each(page.request, visit.base, *BUSIEST)
        assert [each for each in patterns() if each not in screens and "/files/" not in each] == ["/agents/{agent}"]
        assert _faults_on(screens.values(), visit, quick) == []

        page.get_by_role("button", name="Approve").click()
        expect(page.get_by_role("button", name="Approve")).to_have_count(0)
        page.goto("agents/deployer/threads/releases")
        expect(page.get_by_text("as far as a demo goes").first).to_be_visible()

        page.goto("agents/researcher/")  # Its long run gives way to a new thread.
        page.locator("textarea").fill("And on a small server?")
        page.get_by_role("button", name=re.compile("^(Send|Steer)")).click()
        expect(page.locator("blockquote", has_text="And on a small server?")).to_be_visible()
        visit.close()

        home = Path(for_another[2].removeprefix("HOME="))
        assert processes_in(home)
        process.terminate()
        assert process.wait() == 0
        assert processes_in(home) == []
        assert list(tmp_path.iterdir()) == []


def _faults_on(addresses, visit, quick):
    """With --quick the looks take turns, so that each screen is seen in one."""
    looks = list(product(SIZES, THEMES))
    page, faults = visit("account"), []
    for address, (width, theme) in zip(addresses, cycle(looks)) if quick else product(addresses, looks):
        page.set_viewport_size(SIZES[width])
        page.emulate_media(color_scheme=theme)
        page.goto(address)
        found = serious_findings(page) + ["it scrolls sideways"] * scrolls_sideways(page)
        faults += [f"{address}, {width}, {theme}: {each}" for each in found]
    page.close()
    return faults
