"""The proxy, in this process, between real clients and servers on loopback. The test stands in for the door."""

import asyncio
import json
import os
import socket
import ssl
import threading
from base64 import b64encode
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPSConnection

import pytest

from heartbeatd.plugins.sandbox.proxy.main import Proxy
from heartbeatd.plugins.sandbox.proxy.rules import DOOR, PLACEHOLDERS
from support import web

KEY = "the-real-key-0123456789"
PATIENCE = 30


class RunningProxy:
    def __init__(self, stack, folder):
        self._stack, self._path = stack, str(folder / "s")

    def start(self, *hosts, **env):
        keep = self._stack.enter_context
        self._daemon, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        thread = threading.Thread(target=asyncio.run, args=(Proxy(keep(theirs)).run(),), daemon=True)
        keep(self._daemon).settimeout(PATIENCE)
        self._stack.callback(thread.join, PATIENCE)
        self._stack.callback(self._daemon.shutdown, socket.SHUT_WR)
        thread.start()
        with ExitStack() as passed:
            doors, door = (passed.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)) for _ in "12")
            doors.bind(self._path)
            doors.listen()
            socket.send_fds(self._daemon, [json.dumps({"env": env, "hosts": hosts}).encode()], [doors.fileno()])
            listener = passed.enter_context(socket.create_server(("127.0.0.1", 0)))
            life, alive = os.pipe()
            passed.callback(os.close, life)
            self._stack.callback(os.close, alive)
            door.connect(self._path)
            socket.send_fds(door, [b"."], [listener.fileno(), life])
            self.port = listener.getsockname()[1]
        return self

    def refusal(self):
        return json.loads(self._daemon.recv(4096))

    def client(self, tunnel_to=None, trusting=None):
        options = {"context": ssl.create_default_context(cafile=trusting)} if trusting else {}
        made = (HTTPSConnection if trusting else HTTPConnection)("127.0.0.1", self.port, timeout=PATIENCE, **options)
        if tunnel_to:
            made.set_tunnel(tunnel_to)
        return self._stack.enter_context(closing(made))

    def get(self, url, **headers):
        return ask(self.client(), url, headers=headers)


def ask(client, url, body=None, headers=None):
    client.request("POST" if body else "GET", url, body, headers or {})
    answer = client.getresponse()
    return answer.status, answer.read().decode()


@pytest.fixture
def stack():
    with ExitStack() as made:
        yield made


@pytest.fixture
def proxy(stack, tmp_path_factory):
    return RunningProxy(stack, tmp_path_factory.mktemp("proxy"))


@pytest.fixture
def site(stack):
    return stack.enter_context(web.site())


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return web.make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(autouse=True)
def resolver(monkeypatch):
    """A name has these addresses, one for each look-up. No name server is asked."""
    answers, real = {}, socket.getaddrinfo

    def look_up(host, *more, **options):
        if host != "127.0.0.1" and not answers.get(host):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return real(answers[host].pop(0) if host in answers else host, *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return answers


def test_a_listed_host_is_reached_plainly_and_by_a_tunnel(proxy, site, stack, certificate):
    secure = stack.enter_context(web.tls_before(site.port, certificate))
    proxy.start(site.address, secure.address)
    assert proxy.get(f"http://{site.address}/a?b=c", Host="another.example") == (200, "the page")
    assert (site.asked[0].path, site.asked[0].headers["host"]) == ("/a?b=c", site.address)
    assert proxy.get(f"http://localhost:{site.port}") == (200, "the page")
    assert ask(proxy.client(secure.address, certificate), "/") == (200, "the page")


def test_a_refusal_says_why_and_what_to_add_and_asks_no_name_server(proxy, site, resolver):
    resolver["git.example.com"] = ["127.0.0.1"]
    proxy.start("*.example.org")
    status, text = proxy.get("http://git.example.com/")
    assert status == 403
    assert 'not among the allowed hosts. To allow it, the operator can add "git.example.com" to [sandbox]' in text
    assert proxy.refusal() == ["git.example.com:80", "it is not among the allowed hosts", "git.example.com"]
    with pytest.raises(OSError, match=f'403 The sandbox refused .* add "{site.address}"'):
        ask(proxy.client(site.address), "/")
    assert resolver["git.example.com"]
    assert not site.asked


@pytest.mark.parametrize("name", ["localhost", "git.example.org"])
def test_a_listed_name_that_leads_to_loopback_is_refused(proxy, site, resolver, name):
    resolver["git.example.org"] = ["127.0.0.1"] * 2
    status, text = proxy.start("localhost", "*.example.org").get(f"http://{name}:{site.port}/")
    assert status == 403
    assert "resolves to 127.0.0.1, a loopback or private address" in text
    assert proxy.refusal()[2] == site.address
    with pytest.raises(OSError, match="403"):
        ask(proxy.client(f"{name}:{site.port}"), "/")
    assert not site.asked


def test_the_address_that_was_checked_is_the_one_dialled(proxy, site, resolver):
    resolver["git.example.org"] = ["127.0.0.1", "127.0.0.2"]
    proxy.start("git.example.org", site.address)
    assert proxy.get(f"http://git.example.org:{site.port}/") == (200, "the page")
    assert "resolves to 127.0.0.2" in proxy.get(f"http://git.example.org:{site.port}/")[1]


def test_what_fails_is_answered_with_the_cause(proxy, stack):
    deaf = stack.enter_context(socket.socket())
    deaf.bind(("127.0.0.1", 0))
    address = f"127.0.0.1:{deaf.getsockname()[1]}"
    rude = stack.enter_context(web.site(lambda request: request.wfile.write(b"nonsense\r\n\r\n")))
    proxy.start(address, rude.address, "unknown.example")
    refused = f"The sandbox's proxy cannot reach {address}: Connection refused.\n"
    assert proxy.get(f"http://{address}/") == (502, refused)
    assert "Name or service not known" in proxy.get("http://unknown.example/")[1]
    assert "no proper HTTP answer" in proxy.get(f"http://{rude.address}/")[1]
    assert proxy.get("ftp://unknown.example/")[0] == 400


def test_the_user_s_own_proxy_is_used_with_its_password(proxy, site, stack, certificate):
    theirs, exempt = stack.enter_context(web.users_proxy()), stack.enter_context(web.site())
    secure = stack.enter_context(web.tls_before(site.port, certificate))
    variables = dict.fromkeys(("HTTP_PROXY", "https_proxy"), f"http://me:p%40ss@{theirs.address}")
    proxy.start("only-it-knows.example", secure.address, exempt.address, NO_PROXY=exempt.address, **variables)
    assert proxy.get("http://only-it-knows.example/a") == (200, "from the user's proxy")
    assert ask(proxy.client(secure.address, certificate), "/") == (200, "the page")
    assert proxy.get(f"http://{exempt.address}/") == (200, "the page")
    assert proxy.get("http://not-listed.example/")[0] == 403
    assert [each.path for each in theirs.asked] == ["http://only-it-knows.example/a", secure.address]
    assert {each.headers["proxy-authorization"] for each in theirs.asked} == {f"Basic {b64encode(b'me:p@ss').decode()}"}
    assert not any("proxy-authorization" in each.headers for each in (*site.asked, *exempt.asked))


@pytest.mark.parametrize("name", PLACEHOLDERS)
def test_only_the_model_s_endpoint_is_given_the_key(proxy, site, stack, name):
    other = stack.enter_context(web.site())
    proxy.start(other.address, ANTHROPIC_BASE_URL=f"http://{site.address}/base/", **{name: KEY})
    client, headers = proxy.client(), {"x-api-key": PLACEHOLDERS[name], "Authorization": f"Bearer {PLACEHOLDERS[name]}"}
    for url in (f"http://{DOOR}/v1/messages", f"http://{other.address}/v1/messages", "/v1/messages"):
        assert ask(client, url, b"{}", headers | {"Host": other.address})[0] == 200
    assert ask(proxy.client(str(DOOR)), "/v1/messages", b"{}", headers)[0] == 200
    given = [(each.path, each.headers["x-api-key"], each.headers["authorization"]) for each in site.asked]
    assert given == [("/base/v1/messages", KEY, f"Bearer {KEY}")] * 3
    assert other.asked[0].headers["x-api-key"] == PLACEHOLDERS[name]
    assert KEY not in str(other.asked)
    assert ask(client, "/../outside-the-base", b"{}", headers)[0] == 403


def test_a_key_that_the_endpoint_quotes_is_starred_out(proxy, stack):
    endpoint = stack.enter_context(web.site(lambda asked: asked.say(f"bad {asked.headers['x-api-key']}".encode(), 401)))
    proxy.start(ANTHROPIC_BASE_URL=f"http://{endpoint.address}", ANTHROPIC_API_KEY=KEY)
    assert proxy.get("/", **{"x-api-key": PLACEHOLDERS["ANTHROPIC_API_KEY"]}) == (401, f"bad {'*' * len(KEY)}")


def test_an_endpoint_whose_certificate_is_not_trusted_gets_nothing(proxy, site, stack, certificate):
    secure = stack.enter_context(web.tls_before(site.port, certificate))
    status, text = proxy.start(ANTHROPIC_BASE_URL=f"https://{secure.address}", ANTHROPIC_API_KEY=KEY).get("/")
    assert (status, site.asked) == (502, [])
    assert "its certificate is not trusted" in text


@pytest.fixture(params=["plain", "tunnel", "model", "model with TLS"])
def way(request, proxy, site, stack, certificate):
    """A client, and what it asks for in order to reach the site."""
    if request.param in ("plain", "tunnel"):
        proxy.start(site.address)
        return (
            (proxy.client(), f"http://{site.address}/")
            if request.param == "plain"
            else (proxy.client(site.address), "/")
        )
    secure = stack.enter_context(web.tls_before(site.port, certificate))
    url = f"https://{secure.address}" if "TLS" in request.param else f"http://{site.address}"
    return proxy.start(ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY=KEY, SSL_CERT_FILE=str(certificate)).client(), "/"


def test_each_piece_of_a_stream_arrives_before_the_next_is_written_and_a_hang_up_is_passed_on(way, site):
    (client, url), was_read, hung_up = way, threading.Semaphore(0), threading.Event()
    pieces = [b"data: one\n\n", b"data: " + KEY[:5].encode(), b"x"]

    def stream(request):
        head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
        for data in (head, *(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces)):
            request.wfile.write(data)
            was_read.acquire(timeout=2 * PATIENCE)
        request.rfile.read()
        hung_up.set()

    site.answer = stream
    client.request("POST", url, b"{}")
    with client.getresponse() as answer:
        for piece in pieces:
            was_read.release()
            assert answer.read1() == piece
    was_read.release()
    client.close()
    assert hung_up.wait(PATIENCE)


def test_large_bodies_pass_whole_on_one_kept_connection(way, site):
    (client, url), large = way, os.urandom(4 << 20).hex().encode()
    site.answer = lambda request: request.say(site.asked[-1].body)
    assert ask(client, url, large) == (200, large.decode())
    first = client.sock
    assert ask(client, url, iter([large, b"end"]), {"Expect": "100-continue"}) == (200, f"{large.decode()}end")
    assert client.sock is first
    assert len({each.client_port for each in site.asked}) == 1


def test_a_kept_connection_that_the_server_closes_is_made_again(proxy, site):
    def answer_and_close(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nuntil the end")
        request.close_connection = True

    site.answer, client = answer_and_close, proxy.start(site.address).client()
    assert [ask(client, f"http://{site.address}/") for _ in "12"] == [(200, "until the end")] * 2
