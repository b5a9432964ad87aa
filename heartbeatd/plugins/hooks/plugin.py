"""Finds the hooks for each event and runs them. Each handler has a lane of its own, so it delays only itself."""

import asyncio
import dataclasses
import json
import logging
import os
import sys
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from heartbeatd.base.errors import HeartbeatError, describe
from heartbeatd.base.events import Event
from heartbeatd.base.paths import config_home
from heartbeatd.base.text import clip, decode, mend, one_line
from heartbeatd.claude.environment import command_environment
from heartbeatd.config.reach import fences_of_all, objection_to_running
from heartbeatd.mail.control import Handler
from heartbeatd.mail.events import Accepted, Closed
from heartbeatd.mail.history import TROUBLE
from heartbeatd.mail.ledger import PEOPLE
from heartbeatd.plugins.hooks.handlers import EVENT_NAME, HookEvent, listens
from heartbeatd.store.fence import Fence
from heartbeatd.store.files import stamp
from heartbeatd.store.watch import Bell
from heartbeatd.supervisor.events import Announced, Blocked
from heartbeatd.supervisor.plugin import Plugin
from heartbeatd.supervisor.services import Services

log = logging.getLogger(__name__)

_RUNNER = (sys.executable, "-P", "-m", "heartbeatd.plugins.hooks.runner")
_MOST_WAITING = 2000
_MOST_MESSAGES = 20
_TIME_FOR_LAST_HOOKS = 5
_LEFTOVERS = ("~", ".bak", ".orig", ".swp", ".disabled", ".dpkg-old")


class HooksPlugin(Plugin):
    """Passes the documented events to the programs and Python files in the `hooks` folder."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._folder = config_home() / "hooks"
        self._events: list[Announced] = []
        self._bell = Bell()
        self._lanes: dict[Hashable, deque[Callable[[], Awaitable[None]]]] = {}
        self._workers: set[asyncio.Task[None]] = set()
        self._registered: dict[Path, tuple[object, list[str]]] = {}
        self._overflowed: set[Hashable] = set()
        self._refused: set[Path] = set()
        services.events.subscribe(Event, self._on_event)

    def commands(self) -> dict[str, Handler]:
        return {"trigger": self._trigger}

    async def run(self) -> None:
        while True:
            await self._bell.wait()
            self._hand_out()

    async def close(self) -> None:
        """Let the handlers finish, for a while."""
        self._hand_out()
        with suppress(TimeoutError):
            async with asyncio.timeout(_TIME_FOR_LAST_HOOKS):
                while self._workers:
                    await asyncio.wait(self._workers)
        for worker in self._workers:
            worker.cancel()
        await asyncio.gather(*self._workers, return_exceptions=True)

    def _on_event(self, event: Event) -> None:
        if announced := _documented(event):
            self._events.append(announced)
            self._bell.ring()

    def _trigger(self, event: str, context: str) -> str:
        if not EVENT_NAME.fullmatch(event):
            raise HeartbeatError(f"cannot trigger {event}: an event is named type:action")
        self.services.events.publish(Announced(event, json.loads(context)))
        return f"Triggered {event}."

    def _hand_out(self) -> None:
        events, self._events = self._events, []
        if not os.path.isdir(self._folder):
            return
        modules = [path for path in self._files(self._folder) if path.suffix == ".py"]
        programs = {name: self._programs(*name.split(":")) for name in {each.name for each in events}}
        for announced in events:
            kind, _, action = announced.name.partition(":")
            event = HookEvent(kind, action, {"agent": self.services.paths.name, **announced.context})
            for path in modules:
                self._submit(path, partial(self._pass_to_module, path, event))
            for path in programs[announced.name]:
                self._submit(path, partial(self._call, path, [path], event))

    def _programs(self, kind: str, action: str) -> list[Path]:
        found = [*self._files(self._folder / kind), *self._files(self._folder / kind / action)]
        return [path for path in found if os.access(path, os.X_OK)]

    def _files(self, folder: Path) -> list[Path]:
        with suppress(OSError):
            named = (path for path in sorted(folder.iterdir()) if not path.name.startswith("."))
            if found := [path for path in named if not path.name.endswith(_LEFTOVERS) and os.path.isfile(path)]:
                fences = fences_of_all() | {self.services.paths.name: self.services.fence}  # It reads every agent.
                return [path for path in found if self._is_out_of_reach(path, fences)]
        return []

    def _is_out_of_reach(self, path: Path, fences: Mapping[str, Fence]) -> bool:
        """The way to a hook passes through the folder that it is run in, so that is judged too."""
        if why := objection_to_running([str(path)], self._folder, fences):
            if path not in self._refused:
                self._refused.add(path)
                log.warning("Not running the hook %s: %s", path, why)
                self.services.notify(f"Not running the hook {path}: {why}. Move it out of there.")
            return False
        if is_inside := path.resolve().is_relative_to(self.services.workspace.resolve()):
            log.warning("Not running the hook %s: it is in the workspace, which the agent can write", path)
        return not is_inside

    def _submit(self, key: Hashable, work: Callable[[], Awaitable[None]]) -> None:
        if key not in self._lanes:
            self._lanes[key] = deque()
            self._workers.add(worker := asyncio.create_task(self._work(key)))
            worker.add_done_callback(self._workers.discard)
        if len(self._lanes[key]) < _MOST_WAITING:
            self._lanes[key].append(work)
        elif key not in self._overflowed:
            self._overflowed.add(key)
            log.warning("The hook %s is %d events behind, and misses new ones for now", key, _MOST_WAITING)

    async def _work(self, key: Hashable) -> None:
        try:
            while self._lanes[key]:
                await self._lanes[key].popleft()()
        finally:
            del self._lanes[key]
            self._overflowed.discard(key)

    async def _pass_to_module(self, path: Path, event: HookEvent) -> None:
        """What a file registers is asked once for each version of it, so other events start no process."""
        version, names = self._registered.get(path, (None, []))
        if version != (version_now := stamp(path)):
            names = []
            with suppress(ValueError):  # A file that did not load is tried again at the next event.
                names = json.loads(await self._output(path, [*_RUNNER, path], event))
                self._registered[path] = version_now, names
        for number, name in enumerate(names):
            if listens(name, event):
                self._submit(f"{path} ({number + 1})", partial(self._call, path, [*_RUNNER, path, str(number)], event))

    async def _call(self, path: Path, argv: list[str | Path], event: HookEvent) -> None:
        def commit() -> None:
            with self.services.queue.change() as ledger:
                for text in messages:
                    self.services.queue.notice(ledger, text)

        if messages := _messages_in(await self._output(path, argv, event)):
            await self.services.retry_until_written(commit)

    async def _output(self, path: Path, argv: list[str | Path], event: HookEvent) -> str:
        settings, given = self.services.settings, json.dumps(dataclasses.asdict(event)).encode() + b"\n"
        env, limit = command_environment(settings), settings.limits.hook
        try:
            status, output, errors = await self.services.children.run(argv, env, self._folder, limit, given)
        except OSError as error:
            log.warning("Cannot run the hook %s: %s", path, describe(error))
            return ""
        if status != 0:
            last_words = one_line(decode(errors).strip().rpartition("\n")[2])
            how = f"did not finish within {limit!s}" if status is None else f"exited with status {status}"
            log.warning("The hook %s %s on %s:%s. %s", path, how, event.type, event.action, last_words)
        return decode(output)


def _documented(event: Event) -> Announced | None:
    """An event as the user's hooks know it, if they know it."""
    match event:
        case Announced():
            return event
        case Accepted(message):
            return Announced("message:received", message.described())
        case Closed(record) if record.source == PEOPLE:
            return Announced("message:failed" if record.outcome in TROUBLE else "message:completed", record.described())
        case Blocked(block):
            return Announced("agent:blocked", {"cause": block.cause, "reason": block.reason, "remedy": block.remedy})
    return None


def _messages_in(output: str) -> list[str]:
    """An object's `messages`. Any other output is one message."""
    try:
        given = json.loads(output)["messages"] if output.lstrip().startswith("{") else output
    except KeyError:
        return []
    except (ValueError, RecursionError):
        given = output
    texts = (mend(str(each)).strip() for each in (given if isinstance(given, list) else [given or ""]))
    return [clip(text, 16_000) for text in texts if text][:_MOST_MESSAGES]
