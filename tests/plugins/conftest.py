import json
from datetime import UTC, datetime, timedelta

import pytest

from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import load_settings
from heartbeatd.plugins.memory.recall import Memory


class Workspace:
    """An agent's files. Its zone is one where it is about noon, so no test runs into midnight."""

    def __init__(self, root):
        self.root = root
        offset = 12 - datetime.now(UTC).hour
        self.zone = f"Etc/GMT{-offset:+d}"
        self.today = (datetime.now(UTC) + timedelta(hours=offset)).date()

    def day(self, back):
        return self.today - timedelta(back)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def log(self, back, text, name="{}.md"):
        return self.write(f"memory/{name.format(self.day(back))}", text)

    def read(self, name):
        return (self.root / name).read_text()

    def snapshot(self):
        return {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}


@pytest.fixture
def workspace(sandbox):
    """Of the agent named coder, with a SOUL.md."""
    made = Workspace(sandbox.workspace("coder"))
    made.write("SOUL.md", "You are Wren, and brief.\n")
    defaults = sandbox.config / "defaults.toml"
    defaults.write_text(f"timezone = {json.dumps(made.zone)}\n{defaults.read_text()}")
    return made


@pytest.fixture
def memory(home, workspace):
    paths = AgentPaths("coder")
    return Memory(paths, load_settings(paths))
