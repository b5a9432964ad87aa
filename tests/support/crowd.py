"""Many raw connections to a test's own gateway."""

import resource
import select
import socket
from contextlib import ExitStack, contextmanager, suppress

USUAL_LIMIT = 1024
HALF_A_REQUEST = b"POST /inject HTTP/1.1\r\nHost: localhost\r\nContent-Le"


def start_of(path, length, **headers):
    """A request up to its body. In a header's name, write _ for -."""
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {length}"]
    lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode()


@contextmanager
def crowd(gateway, number, data):
    """Clients that have each sent these bytes, and stay connected."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    address = ("127.0.0.1", gateway.port)
    with ExitStack() as stack:
        clients = []
        for _ in range(number):
            clients.append(client := stack.enter_context(socket.create_connection(address, timeout=20)))
            with suppress(ConnectionError):  # The gateway may have closed it already.
                client.sendall(data)
        yield clients


def answered(clients):
    """Those that have an answer to read, or were closed."""
    poll = select.poll()
    for client in clients:
        poll.register(client, select.POLLIN)
    ready = dict(poll.poll(0))
    return [client for client in clients if client.fileno() in ready]
