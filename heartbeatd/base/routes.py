"""Where a line can be sent."""

import re
from typing import Self


class Route(str):
    """`channel:address`, such as `telegram:4711`. It is text too, since that is how it is stored and shown."""

    @classmethod
    def of(cls, channel: str, address: str) -> Self:
        return cls(f"{channel}:{address}")

    @classmethod
    def parse(cls, value: object) -> Self:
        if not re.fullmatch(r"[^:\s]+:\S+", text := str(value).strip()):
            raise ValueError(f'{value!r} is not a route. Write it as channel:channelId, like "discord:123456789"')
        return cls(text)

    @property
    def channel(self) -> str:
        return self.partition(":")[0]

    @property
    def address(self) -> str:
        """What an inbox or outbox line calls `channelId`."""
        return self.partition(":")[2]
