"""A sandbox's only way out: the daemon's side of the proxy, and what a sandbox needs in order to reach it."""

import asyncio
import json
import logging
import os
import socket
import sys
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from heartbeatd.claude.errors import CannotLaunch
from heartbeatd.plugins.sandbox.proxy.rules import (
    ANTHROPIC,
    DOOR,
    LONGEST_PACKET,
    PLACEHOLDERS,
    READ_VARIABLES,
    READY,
    SHORTEST_SECRET,
    UPSTREAM_VARIABLES,
    Rules,
)
from heartbeatd.system.bubblewrap import Mount
from heartbeatd.system.processes import Child, Children

log = logging.getLogger(__name__)

_TO_THE_DOOR = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), f"http://{DOOR}")
_QUIET = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}  # Or the operator would hear of each refusal of it.
_INSIDE = Path("/run/heartbeat-door")
_START = "import sys; sys.path += sys.argv[1:]; from heartbeatd.plugins.sandbox.proxy.main import main; main()"


class Refusal(NamedTuple):
    """A connection that the proxy did not allow."""

    target: str  # As host:port.
    why: str  # A clause.
    line: str  # The entry to add to `[sandbox] hosts`, or "" if none would help.


class Connected(NamedTuple):
    """What gives a sandbox its way out."""

    env: dict[str, str]
    mounts: tuple[Mount, ...]
    starter: tuple[str, ...]


class Network:
    """Keeps one proxy running for all the sandboxes of an agent."""

    def __init__(self, folder: Path, children: Children, on_refusal: Callable[[Refusal], None]) -> None:
        self._folder = folder
        self._children = children
        self._on_refusal = on_refusal
        self._proxies: list[Child] = []
        self._channel: socket.socket | None = None  # To the last of them, while it lives.
        self._told = b""
        self._is_starting = False  # The last of them has not said that it is ready.

    def connect(self, env: Mapping[str, str], hosts: Sequence[str]) -> Connected:
        """`env` is as it would be outside. The result changes only if a sandbox that runs would be cut off."""
        read = {name: env[name] for name in READ_VARIABLES if name in env}
        packet = json.dumps({"env": read, "hosts": list(hosts)}).encode()
        try:
            rules = Rules(read, hosts)
            if len(packet) > LONGEST_PACKET:
                raise ValueError("[sandbox] hosts is too long: use patterns such as *.example.org")
            self._tell(packet)
        except ValueError as error:
            raise CannotLaunch("sandbox", str(error)) from None
        except OSError as error:
            raise CannotLaunch("sandbox", f"cannot start the sandbox's proxy: {error}") from None
        python, script, way_out = _interpreter(), _INSIDE / "door.py", _INSIDE / "proxy"
        door = Mount("read", script, Path(__file__).with_name("door.py")), Mount("read", way_out, self._socket)
        starter = (str(python), "-I", "-S", str(script), str(way_out), str(DOOR.port))
        return Connected(_for_claude(env, rules), (*_python_mounts(), *door), starter)

    async def close(self) -> None:
        self._hang_up()
        for proxy in self._proxies:
            await self._children.end(proxy)

    @property
    def _socket(self) -> Path:
        """Each proxy has its own, so a session that was parked with a dead one is not kept."""
        return self._folder / f"proxy-{len(self._proxies)}.sock"

    def _tell(self, packet: bytes) -> None:
        while self._channel and self._hear():  # It may have died just now.
            pass
        if self._is_starting and not self._channel:  # Else the model would seem to be out of reach, for ever.
            self._is_starting = False
            raise OSError("it exited at once, and the journal has its last words")
        channel = self._channel or self._start()
        if not (self._told and self._socket.is_socket()):
            with self._listen() as listener:
                socket.send_fds(channel, [packet], [listener.fileno()])
        elif packet != self._told:
            channel.send(packet)
        self._told = packet

    def _start(self) -> socket.socket:
        packages = (find_spec(name) for name in ("heartbeatd", "h11"))
        folders = dict.fromkeys(Path(spec.origin).parents[1] for spec in packages if spec and spec.origin)
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            argv = [sys.executable, "-I", "-S", "-c", _START, *map(str, folders)]
            self._proxies.append(self._children.start(argv, {}, Path("/"), stdin=theirs))
        ours.setblocking(False)
        asyncio.get_running_loop().add_reader(ours, self._hear)
        self._channel, self._is_starting = ours, True
        return ours

    def _listen(self) -> socket.socket:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._socket.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        folder = os.open(self._folder, os.O_PATH)
        try:
            listener.bind(f"/proc/self/fd/{folder}/{self._socket.name}")  # A socket's path has at most 108 bytes.
        finally:
            os.close(folder)
        self._socket.chmod(0o600)
        listener.listen(socket.SOMAXCONN)
        return listener

    def _hear(self) -> bool:
        """Returns whether there was anything to hear."""
        assert self._channel
        try:
            packet = self._channel.recv(1 << 12)
        except BlockingIOError:
            return False
        except OSError:
            packet = b""
        if packet == READY:
            self._is_starting = False
        elif packet:
            self._on_refusal(Refusal(*json.loads(packet)))
        else:
            log.warning("The sandbox's proxy has died: a session that runs is cut off, and the next gets a new proxy")
            self._hang_up()
        return True

    def _hang_up(self) -> None:
        if self._channel:
            asyncio.get_running_loop().remove_reader(self._channel)
            self._channel.close()
            self._socket.unlink(missing_ok=True)
        self._channel, self._told = None, b""


def seen_inside(env: Mapping[str, str], of_a_session: Mapping[str, str]) -> dict[str, str]:
    """`env` with placeholders for the model's keys, and with our proxy in the place of the user's own."""
    keys = {name: key for name in PLACEHOLDERS if (key := of_a_session.get(name, "").strip())}
    # A key can have a second name, which a script of the user's wants.
    stand_ins = {key: PLACEHOLDERS[name] for name, key in keys.items() if len(key) >= SHORTEST_SECRET}
    inside = {name: stand_ins.get(text.strip(), text) for name, text in env.items() if name not in UPSTREAM_VARIABLES}
    inside |= {name: PLACEHOLDERS[name] for name in PLACEHOLDERS if env.get(name, "").strip()}
    if "ANTHROPIC_BASE_URL" in env and (keys or "@" in env["ANTHROPIC_BASE_URL"]):
        inside["ANTHROPIC_BASE_URL"] = f"http://{DOOR}"
    return inside | _TO_THE_DOOR


def _for_claude(env: Mapping[str, str], rules: Rules) -> dict[str, str]:
    inside = seen_inside(env, env) | _QUIET
    if rules.keys or rules.endpoint.credentials:
        inside["ANTHROPIC_BASE_URL"] = f"http://{DOOR}"
        if rules.endpoint.target == ANTHROPIC:  # Claude Code leaves out features for what it takes to be a gateway.
            inside["_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL"] = "1"
    return inside


@cache
def _interpreter() -> Path:
    """The real one, of which a virtual environment may have a copy."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


@cache
def _python_mounts() -> tuple[Mount, ...]:
    """What the door needs to run, where the system's folders do not have it."""
    library = Path(os.__file__).parent.resolve()
    shared = library.parent.glob(f"libpython{sysconfig.get_python_version()}*.so*")
    paths = (_interpreter(), library, *sorted(shared))
    return tuple(
        Mount("link", path, path.readlink()) if path.is_symlink() else Mount("read", path)
        for path in paths
        if not path.is_relative_to("/usr")
    )
