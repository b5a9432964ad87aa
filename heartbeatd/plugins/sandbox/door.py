"""The first program in a sandbox: `door.py SOCKET PORT PROGRAM...` lets the proxy in, and becomes PROGRAM.

It listens on the sandbox's own loopback and hands the listening socket to the proxy, so that nothing in here has to
copy bytes. It runs as a script that sees only the standard library. The modules behind `socket` and `signal` are used
directly, because those two would double the time that it takes.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import select
import sys

_PIDFD_OPEN = 434  # The same on every architecture.


def main(path: str, port: str, *argv: str) -> None:
    try:
        _let_proxy_in(path, int(port))
    except OSError as error:
        sys.exit(f"heartbeatd: cannot connect the sandbox to its proxy: {error}")
    for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored_by_python, _signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, _environment_as_given())
    except OSError as error:
        print(f"heartbeatd: cannot run {argv[0]} in the sandbox: {error.strerror}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)


def _let_proxy_in(path: str, port: int) -> None:
    listener = _socket.socket()
    listener.bind(("127.0.0.1", port))
    listener.listen(_socket.SOMAXCONN)
    proxy = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    proxy.connect(path)
    life = _own_pidfd()
    _send(proxy, listener.fileno(), life)
    listener.close()
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        if not os.fork():  # Twice, so that the program has no child that it does not know.
            _stand_apart(kept=(proxy.fileno(), life))
            _hand_out_sockets(proxy, life)
    finally:
        os._exit(0)


def _stand_apart(kept: tuple[int, ...]) -> None:
    """Hold neither the program's terminal nor its pipes, and do not answer to `pkill python`."""
    os.setsid()
    os.chdir("/")
    with open("/proc/self/comm", "wb") as name:
        name.write(b"sandbox-door")
    first = 0
    for descriptor in (*sorted(kept), max(map(int, os.listdir("/proc/self/fd"))) + 1):
        if first < descriptor:
            os.closerange(first, descriptor)
        first = descriptor + 1


def _hand_out_sockets(proxy: _socket.socket, life: int) -> None:
    """Only with a socket that was made in here can the proxy reach a server that the program has started."""
    while life not in select.select([proxy.fileno(), life], [], [])[0] and (family := proxy.recv(1)):
        try:
            made = _socket.socket(family[0])
        except OSError:
            _send(proxy)
        else:
            _send(proxy, made.fileno())
            made.close()


def _send(proxy: _socket.socket, *descriptors: int) -> None:
    packed = b"".join(descriptor.to_bytes(4, sys.byteorder) for descriptor in descriptors)
    proxy.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)] if packed else [])


def _own_pidfd() -> int:
    """It becomes readable when the program ends."""
    if hasattr(os, "pidfd_open"):
        return os.pidfd_open(os.getpid())
    import ctypes  # Portable builds of Python leave the function out.

    if (descriptor := ctypes.CDLL(None, use_errno=True).syscall(_PIDFD_OPEN, os.getpid(), 0)) < 0:
        raise OSError(ctypes.get_errno(), "pidfd_open failed")
    return int(descriptor)


def _environment_as_given() -> dict[bytes, bytes]:
    """In the C locale, Python adds LC_CTYPE to its own."""
    with open("/proc/self/environ", "rb") as file:
        entries = (entry.partition(b"=") for entry in file.read().split(b"\0"))
    return {name: value for name, _, value in entries if name}


if __name__ == "__main__":
    main(*sys.argv[1:])
