"""Puts an agent's view, private home and proxy together, around a session or a command."""

import asyncio
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import decode, one_line
from heartbeatd.claude.environment import environment
from heartbeatd.claude.errors import CannotLaunch
from heartbeatd.claude.launch import Confined
from heartbeatd.config.agent import Settings
from heartbeatd.plugins.memory.files import MEMORY, SOUL, USER
from heartbeatd.plugins.sandbox.guard.watch import Area, Guard
from heartbeatd.plugins.sandbox.home import PrivateHome
from heartbeatd.plugins.sandbox.network import Connected, Network, Refusal, seen_inside
from heartbeatd.plugins.sandbox.proxy.rules import PLACEHOLDERS, PROVIDERS, TRUST_VARIABLES
from heartbeatd.plugins.sandbox.view import View
from heartbeatd.store import durable
from heartbeatd.system import bubblewrap
from heartbeatd.system.bubblewrap import Mount, Walls
from heartbeatd.system.processes import Children, Finished

_CERTIFICATES = (*TRUST_VARIABLES, "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")
_ALWAYS_IN_THE_WORKSPACE = ("HEARTBEAT.md", SOUL, USER, MEMORY, "memory")


class Enclosure:
    """It fails closed: where it cannot confine, it raises CannotLaunch."""

    def __init__(
        self,
        paths: AgentPaths,
        current_settings: Callable[[], Settings],
        children: Children,
        on_refusal: Callable[[Refusal], None],
        guard: Guard,
        proxy_folder: Path | None = None,
    ) -> None:
        self._paths = paths
        self._current_settings = current_settings
        self._children = children
        self._guard = guard
        self._home = PrivateHome(paths.private_home)
        self._network = Network(proxy_folder or paths.runtime, children, on_refusal)
        self._bwrap = ""

    def around_session(self, cwd: Path, program: str, env: Mapping[str, str]) -> Confined:
        if not has_sign_in(self._paths, [name for name, value in env.items() if value]):
            raise CannotLaunch("sandbox_login", "")
        confined = self.around_claude(cwd, program, env)
        self._home.answer_dialogs(cwd, confined.env.get("ANTHROPIC_API_KEY", ""))
        return confined

    def around_claude(self, cwd: Path, program: str, env: Mapping[str, str]) -> Confined:
        connected = self._network.connect(env, self._current_settings().sandbox.hosts)
        real = Path(os.path.realpath(program))
        durable.make_folder(self._paths.attachments)
        walls = self._walls(cwd, connected, [*_parts_of(real, env["PATH"]), self._paths.attachments])
        return Confined(str(real), self._home.environment(connected.env), walls)

    async def run(
        self,
        argv: Sequence[str | Path],
        env: Mapping[str, str],
        cwd: Path,
        timeout: float,
        stdin: bytes = b"",
        kept: int = 1 << 16,
    ) -> Finished:
        """Like `Children.run`, for a gate or `setup`."""
        settings = self._current_settings()
        of_a_session = environment(settings.claude, env_file=self._paths.environment)
        connected = self._network.connect(of_a_session, settings.sandbox.hosts)
        inside = self._home.environment(seen_inside(env, of_a_session))
        await self.look_around(cwd)
        walls = self._walls(cwd, connected, ())
        async with self.watching(cwd, walls):
            done = await self._children.run(walls.around(argv, cwd), inside, cwd, timeout, stdin, kept)
        if done.status == 1 and done.errors.startswith(b"bwrap: "):  # To a gate, that status is an honest "no".
            self.doubt()
            raise CannotLaunch("sandbox", one_line(decode(done.errors)))
        return done

    def area(self, cwd: Path) -> Area:
        settings = self._current_settings()
        folder, *listed = View(self._paths, settings, cwd).writable
        workspace = settings.workspace_of(self._paths)
        return Area(folder, Path(os.path.realpath(cwd)), Path(os.path.realpath(workspace)), tuple(listed))

    def watching(self, cwd: Path, walls: Walls) -> AbstractAsyncContextManager[None]:
        """What a program leaves meanwhile is inspected at the end."""
        return self._guard.watching(self.area(cwd), walls.mounts)

    async def look_around(self, cwd: Path) -> None:
        """So that the next walls pin the repositories in subfolders too."""
        await asyncio.to_thread(self._guard.look_around, self.area(cwd))

    def doubt(self) -> None:
        """Have bubblewrap tried again before its next use."""
        self._bwrap = ""

    async def close(self) -> None:
        await self._network.close()

    def _walls(self, cwd: Path, connected: Connected, to_read: Sequence[Path]) -> Walls:
        settings = self._current_settings()
        view = View(self._paths, settings, cwd)
        if not self._bwrap:
            try:
                self._bwrap = bubblewrap.find_working(lambda folder: not view.could_write(folder))
            except bubblewrap.Unusable as error:
                raise CannotLaunch(error.cause, str(error)) from None
        certificates = [Path(path) for name in _CERTIFICATES if os.path.exists(path := connected.env.get(name, ""))]
        more = [*self._home.mounts(), *connected.mounts]
        more += [mount for path in (*to_read, *certificates) for mount in view.shown(path.absolute(), "read")]
        if (workspace := settings.workspace_of(self._paths)) != view.folder:
            more += _own_files(Path(os.path.realpath(workspace)))
        area = self.area(cwd)
        self._home.introduce_to_git(self._paths.name, settings.fence_of(self._paths))
        mounts = view.mounts([*more, *area.linked_mounts()], self._guard.pins(area))
        return Walls(self._bwrap, mounts, connected.starter)


def has_sign_in(paths: AgentPaths, variables: Sequence[str]) -> bool:
    """`variables` are the names of those that a session is given."""
    return any(name in variables for name in (*PLACEHOLDERS, *PROVIDERS)) or PrivateHome(paths.private_home).has_login


def _own_files(workspace: Path) -> list[Mount]:
    """For a run in a worktree, which sees nothing else of the owner's checkout."""
    paths = (workspace / name for name in _ALWAYS_IN_THE_WORKSPACE)
    return [Mount("write", path) for path in paths if path.exists() and not path.is_symlink()]


def _parts_of(program: Path, search: str) -> Iterator[Path]:
    """Claude Code is one file, or a package of npm's that may need node."""
    packages = [folder for folder in program.parents if folder.parent.parent.name == "node_modules"]
    yield packages[-1] if packages else program
    if packages and (node := shutil.which("node", path=search)):
        yield Path(node)
