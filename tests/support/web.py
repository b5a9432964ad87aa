"""Servers on loopback that keep what they are asked: a site, a user's own proxy, and TLS in front of any port."""

import select
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import BaseRequestHandler
from typing import NamedTuple


class Asked(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes
    client_port: int


class _Site(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_GET(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.asked.append(Asked(self.command, self.path, headers, self._body(), self.client_address[1]))
        self.server.answer(self)

    def do_POST(self):
        self.do_GET()

    def do_CONNECT(self):
        self.do_GET()

    def say(self, body, status=200):
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        pieces = []
        while size := int(self.rfile.readline(), 16):
            pieces.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(pieces)

    def log_message(self, *_):
        pass


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        return listening.getsockname()[1]


@contextmanager
def serving_with(handler, **attributes):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        vars(server).update(attributes, port=server.server_port, address=f"127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def site(answer=lambda request: request.say(b"the page")):
    return serving_with(_Site, answer=answer, asked=[])


def users_proxy():
    """It tunnels to a port of loopback, and answers a plain request itself."""

    def answer(request):
        if request.command != "CONNECT":
            return request.say(b"from the user's proxy")
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        request.close_connection = True
        return _relay(request.connection, int(request.path.rpartition(":")[2]))

    return site(answer)


def make_certificate(folder):
    """One that is its own authority, for the names of loopback. Its key is beside it."""
    path, names = folder / "certificate.pem", "subjectAltName=IP:127.0.0.1,DNS:localhost,DNS:docs.localhost"
    kind = ["-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-subj", "/CN=test"]
    files = ["-out", path, "-keyout", path.with_suffix(".key")]
    subprocess.run(["openssl", "req", *kind, "-addext", names, *files], check=True, capture_output=True)
    return path


def tls_before(port, certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))

    class Front(BaseRequestHandler):
        def handle(self):
            with suppress(OSError), context.wrap_socket(self.request, server_side=True) as secured:
                _relay(secured, port)

    return serving_with(Front)


def _relay(client, port):
    with socket.create_connection(("127.0.0.1", port)) as server:
        other = {client: server, server: client}
        while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
            other[ready].sendall(data)
