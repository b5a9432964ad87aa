import asyncio
import os

from heartbeatd.claude import terminal as module
from heartbeatd.claude.terminal import Terminal


def test_a_dozing_terminal_is_read_only_for_a_viewer_or_once_woken(monkeypatch):
    async def turns():
        for _ in range(10):
            await asyncio.sleep(0)

    async def until(condition):
        while not condition():
            await asyncio.sleep(0.001)

    async def story():
        terminal, shown = Terminal(), bytearray()
        terminal.doze()
        await turns()
        os.write(terminal.childs, b"a" * 10_000)
        await turns()
        assert terminal.recent == b""
        terminal.show_to(shown.extend)
        await until(lambda: len(shown) == 10_000)
        terminal.show_to(None)
        terminal.wake()
        os.write(terminal.childs, b"b")
        await until(lambda: terminal.recent.endswith(b"b"))
        assert b"b" not in shown
        terminal.close()

    monkeypatch.setattr(module, "_SETTLED_AFTER", 0)
    asyncio.run(asyncio.wait_for(story(), 30))
