"""The `chromium` on PATH, driven by Playwright, with pages that fail a test on any complaint."""

import asyncio
import shutil
import tempfile
from contextlib import contextmanager
from urllib.parse import urlsplit

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

SIZES = {"phone": {"width": 360, "height": 740}, "desktop": {"width": 1280, "height": 800}}
THEMES = ("light", "dark")
PATIENCE_MS = 90_000
_OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
_REPORT_VIOLATIONS = """addEventListener("securitypolicyviolation",
    event => console.error(`CSP: ${event.violatedDirective} refused ${event.blockedURI}`))"""


@contextmanager
def launch():
    """A browser with a throwaway HOME."""
    expect.set_options(timeout=PATIENCE_MS)
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
        env = {"HOME": home, "PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
        program = shutil.which("chromium") or shutil.which("chromium", path=env["PATH"])
        browser = playwright.chromium.launch(executable_path=program, args=_OFFLINE, env=env)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def running_loop(loop):
    """Playwright leaves its loop marked as running in this thread, where other tests want to run their own."""
    before = asyncio._get_running_loop()
    asyncio._set_running_loop(loop)
    try:
        yield
    finally:
        asyncio._set_running_loop(before)


class Visitor:
    """Opens pages of one site, and notes their console errors, CSP violations and requests to other origins."""

    def __init__(self, browser, base, cookies=()):
        self.browser, self.base, self.cookies = browser, base, list(cookies)
        self.complaints = []
        self._tolerated = []
        self._contexts = []

    def __call__(self, path="", width="desktop", theme="light", signed_in=True, **options):
        """A page at an address, or at a path below the site's: `visit("agents/coder", "phone", "dark")`."""
        context = self.browser.new_context(base_url=self.base, viewport=SIZES[width], color_scheme=theme, **options)
        self._contexts.append(context)
        context.set_default_timeout(PATIENCE_MS)
        context.add_init_script(_REPORT_VIOLATIONS)
        if signed_in:
            context.add_cookies(self.cookies)
        context.on("console", lambda said: said.type == "error" and self._note(f"{said.text} {said.location['url']}"))
        context.on("weberror", lambda raised: self._note(f"uncaught: {raised.error}"))
        context.on("request", self._check_origin)
        page = context.new_page()
        page.goto(path or self.base)
        return page

    def tolerate(self, *words):
        """Complaints with one of these in them are expected, such as "403" or "ERR_CONNECTION_REFUSED"."""
        self._tolerated += words

    def close(self):
        complaints = [each for each in self.complaints if not any(word in each for word in self._tolerated)]
        for context in self._contexts:
            context.close()
        assert not complaints, complaints

    def _note(self, complaint):
        self.complaints.append(complaint)

    def _check_origin(self, request):
        asked, own = urlsplit(request.url), urlsplit(self.base)
        if asked.scheme not in ("data", "blob") and asked[:2] != own[:2]:
            self._note(f"request to another origin: {request.url}")


def signed_in_cookies(browser, link):
    """Use a sign-in link up."""
    with browser.new_context() as context:
        context.new_page().goto(link)
        cookies = context.cookies()
        assert cookies, f"{link} gave no cookie"
        return cookies


def serious_findings(page):
    """What axe finds serious or critical on the page as it stands."""
    return [
        f"{finding['id']}: {finding['help']}: {node['html'][:200]}"
        for finding in Axe().run(page).response["violations"]
        if finding["impact"] in ("serious", "critical")
        for node in finding["nodes"]
    ]


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")
