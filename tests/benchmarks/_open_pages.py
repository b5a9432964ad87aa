"""Does what the script of open pages does, with no browser: each listens, and fetches itself again on a change.

Arguments: the site's address, the cookie, and a path for each page. It prints a line for each fetch.
"""

import asyncio
import sys

import aiohttp


async def keep_open(base, cookie, path):
    async def refresh():
        while await changed.wait():
            changed.clear()
            async with session.get(base + path, headers={"X-Requested-With": "live.js"}) as answer:
                await answer.read()
            print(path or "/", flush=True)

    changed = asyncio.Event()
    async with (
        aiohttp.ClientSession(headers={"Cookie": cookie}, raise_for_status=True) as session,
        session.get(f"{base}events") as events,
        asyncio.TaskGroup() as group,
    ):
        group.create_task(refresh())
        async for line in events.content:
            if line.startswith(b"data:"):
                changed.set()


async def main(base, cookie, *paths):
    await asyncio.gather(*(keep_open(base, cookie, path) for path in paths))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
