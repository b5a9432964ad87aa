"""Chromium behind a TLS proxy, through a restart, and on a pool and what went wrong."""

import http.client
import json
import ssl
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from heartbeatd.mail import failed
from heartbeatd.mail.history import History, Record
from heartbeatd.mail.message import Message
from support.browser import Visitor, scrolls_sideways, serious_findings
from support.gateway import HTTP
from support.web import make_certificate


@contextmanager
def proxy(gateway, certificate):
    """Maps /my/agents/ to /ui/. Like a bare nginx, it tells the gateway nothing of the address or of TLS."""

    class Relay(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith("/my/agents/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if b"Too large" in body:
                return self.send_error(413)
            headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
            with (
                suppress(OSError, http.client.HTTPException),
                closing(http.client.HTTPConnection("127.0.0.1", gateway.port)) as upstream,
            ):
                upstream.request(self.command, self.path.replace("/my/agents/", "/ui/", 1), body, headers)
                answer = upstream.getresponse()
                self.send_response_only(answer.status)
                for name, value in answer.getheaders():
                    if name != "Transfer-Encoding":
                        self.send_header(name, value)
                self.end_headers()
                while data := answer.read1():
                    self.wfile.write(data)
            return None

        do_POST = do_GET

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.handle_error = lambda *_: None  # Chromium drops a first handshake with an unknown certificate.
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"https://localhost:{server.server_port}/my/agents/"
        finally:
            server.shutdown()


def test_behind_a_tls_proxy_under_a_path_through_a_restart_until_signed_out(gateway, browser, tmp_path, quick):
    with proxy(gateway, make_certificate(tmp_path)) as url, closing(Visitor(browser, url)) as visit:
        gateway.start(http=HTTP, web={"enabled": True, "url": url})
        visit.tolerate("ERR_EMPTY_RESPONSE", "ERR_CONNECTION", "401", "413")
        link = gateway.sandbox.ctl("web", "--print").stdout.splitlines()[-1]
        page = visit(link, "phone", signed_in=False, ignore_https_errors=True)
        [cookie] = page.context.cookies()
        assert (page.url, cookie["path"], cookie["secure"], cookie["httpOnly"]) == (url, "/my/agents", True, True)
        page.get_by_role("link", name="coder").click()
        page.get_by_label("Message", exact=True).fill("Too large")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("Your proxy refused this")
        page.get_by_label("Message", exact=True).fill("Through the proxy")
        page.keyboard.press("Enter")
        expect(page.get_by_role("log")).to_contain_text("Through the proxy")
        [sent] = gateway.inbox(1)

        gateway.stop()
        expect(page.get_by_text("Connection lost")).to_be_visible()
        gateway.sandbox.append("coder", json.dumps({"content": "Meanwhile", "thread": sent["thread"]}) + "\n")
        gateway.start()
        expect(page.get_by_role("log")).to_contain_text("Meanwhile")
        expect(page.get_by_text("Connection lost")).to_have_count(0)

        tabs = [page.context.new_page() for _ in range(1 if quick else 6)]  # A browser allows six connections.
        for tab in tabs:
            tab.goto(f"{url}account")
        tab.get_by_role("button", name="Revoke all").click()
        for each in (page, tab):
            expect(each.get_by_role("heading", name="Signed out")).to_be_visible()
        tab.goto(gateway.sandbox.ctl("web", "--print").stdout.splitlines()[-1])
        tab.get_by_role("link", name="Account").click()
        tab.get_by_role("button", name="Sign out").click()
        expect(tab.get_by_role("heading", name="Signed out")).to_be_visible()
        assert not list(gateway.state.glob("web/browsers/*")) and serious_findings(tab) == []


@pytest.mark.variation
def test_the_overview_has_failures_undelivered_lines_pools_and_hosts(world, visit, width):
    gateway, member = world.gateway, world.agent("member")
    message = Message(f"lost-{width}", f"Lost on a {width}", time.time())
    History(member.state / "history").append(
        [Record(message.id, time.time(), "message", "gave_up", message, "No luck")]
    )
    failed.keep(member.state / "failed", message, cancelled=False)
    member.ctl("resume")  # It counts them again.
    gateway.reload(**gateway.settings | {"pools": {"crew": {"agents": ["member"]}}})
    aside = {"format": 1, "id": "0123456789ab", "route": "webhook:gone", "content": "Never arrived", "error": "410"}
    (gateway.state / "set-aside").mkdir(exist_ok=True)
    (gateway.state / "set-aside/0123456789ab.json").write_text(json.dumps(aside))
    host = {"name": "build-2", "seen": time.time(), "is_silent": False, "version": "1", "pools": {}}
    host["agents"] = [{"agent": "far", "state": "busy"}]
    fleet = {"format": 1, "host": "here", "written": time.time(), "others": [host]}
    (gateway.state / "fleet.json").write_text(json.dumps(fleet))

    page = visit("", width, "dark")
    expect(page.get_by_role("region", name="Other hosts")).to_contain_text("build-2")
    failure = page.get_by_role("listitem").filter(has_text="member has 1 failed message")
    expect(failure).to_contain_text("No luck")
    assert serious_findings(page) == [] and not scrolls_sideways(page)
    failure.get_by_role("button", name="Retry").click()
    world.wait_for(lambda: f"echo: Lost on a {width}" in member.texts("reply"))
    page.get_by_role("listitem").filter(has_text="Never arrived").get_by_role("button", name="Discard").click()
    expect(page.get_by_text("Never arrived")).to_have_count(0)

    page.get_by_role("link", name="crew", exact=True).click()
    page.get_by_label("Message", exact=True).fill("For anyone")
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("log")).to_contain_text("echo: For anyone")
