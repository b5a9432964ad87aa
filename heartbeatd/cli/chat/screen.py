"""A chat on a terminal: one prompt that stays at the bottom, while all else is printed above it."""

import asyncio
import os
import time
from collections import deque

from prompt_toolkit import PromptSession
from prompt_toolkit.application import in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from heartbeatd.base.text import mend, span
from heartbeatd.cli import common, steps
from heartbeatd.cli.chat.dialogue import COMMANDS, POLL, Dialogue, Shown
from heartbeatd.cli.chat.rendering import show
from heartbeatd.store import durable

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class Screen:
    """Keys only add to `_typed`. One task takes those lines and prints the news, so the two never interleave."""

    def __init__(self, dialogue: Dialogue) -> None:
        self._dialogue = dialogue
        self._conversation = dialogue.conversation
        self._console = common.console()
        self._typed: deque[str] = deque()
        self._busy_since = time.monotonic()
        history = self._conversation.client.paths.terminal / "chat-history"
        durable.make_folder(history.parent)
        history.touch(0o600)
        # Nothing here needs the cursor's position, and a terminal that does not tell it would get a warning.
        os.environ["PROMPT_TOOLKIT_NO_CPR"] = "1"
        self._session: PromptSession[str] = PromptSession(
            self._prompt,
            history=FileHistory(history),
            completer=WordCompleter(list(COMMANDS), sentence=True),
            complete_while_typing=False,
            reserve_space_for_menu=0,
            key_bindings=self._keys(),
            erase_when_done=True,
        )
        self._session.default_buffer.accept_handler = self._accept

    def run(self) -> None:
        name = self._dialogue.name
        show(self._console, Shown("note", f"Talking to {name} in the thread {self._conversation.thread}."))
        show(self._console, Shown("note", "/help lists the commands. Ctrl-C cancels a run, and Ctrl-D leaves."))
        asyncio.run(self._converse())
        if self._conversation.open:
            show(self._console, Shown("note", f"The work goes on. For its answer, see `heartbeatctl history {name}`."))

    async def _converse(self) -> None:
        prompt = asyncio.create_task(self._read_keys())
        try:
            while not self._dialogue.is_over:
                await asyncio.sleep(POLL)
                if prompt.done():
                    self._typed.append("/quit")
                await self._take_typed()
                await self._show(self._dialogue.news())
                self._redraw()
        finally:
            if self._session.app.is_running and not self._session.app.is_done:
                self._session.app.exit(result="")
            await prompt

    async def _read_keys(self) -> None:
        try:
            await self._session.prompt_async()
        except EOFError:
            return

    async def _take_typed(self) -> None:
        while self._typed and not self._dialogue.is_over:
            line = self._typed.popleft()
            if line != "/quit":
                await self._show([Shown("typed", f"> {line}")])
            await self._show(await asyncio.to_thread(self._dialogue.take, line))

    async def _show(self, shown: list[Shown]) -> None:
        if shown:
            async with in_terminal():
                for each in shown:
                    show(self._console, each)

    def _redraw(self) -> None:
        if self._conversation.open:
            self._session.app.invalidate()
        else:
            self._busy_since = time.monotonic()

    def _prompt(self) -> StyleAndTextTuples:
        if self._dialogue.asked:
            return [("bold ansiyellow", "Allow it? [y/n] ")]
        if not self._conversation.open:
            return [("bold", "> ")]
        seconds = time.monotonic() - self._busy_since
        activity = steps.activity(self._conversation.status, self._conversation.has)
        frame = _SPINNER[int(seconds * 8) % len(_SPINNER)]
        return [("ansicyan", f"{frame} {activity} ({span(int(seconds))})\n"), ("bold", "> ")]

    def _accept(self, buffer: Buffer) -> bool:
        if buffer.text.strip():
            buffer.text = mend(buffer.text)  # The history is written as UTF-8.
            self._typed.append(buffer.text)
        return False  # The line is cleared.

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()

        @keys.add("c-c")
        @keys.add("<sigint>")
        def interrupt(event: KeyPressEvent) -> None:
            if self._conversation.open or self._typed:
                self._typed.append("/cancel")
            else:
                event.current_buffer.reset()

        @keys.add("escape", "enter")
        def new_line(event: KeyPressEvent) -> None:
            event.current_buffer.insert_text("\n")

        return keys
