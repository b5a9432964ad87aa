"""What the install guide says of upgrading Claude Code."""

import pytest

from heartbeatd.testing import find_claude


@pytest.mark.variation
def test_the_next_message_gets_the_new_version_without_a_restart(agent, model, tmp_path):
    link = tmp_path / "claude"

    def install(version):
        """As its installer does: a file for each version, and a link that is moved. A header tells them apart."""
        file = tmp_path / version
        file.write_text(f"#!/bin/sh\nANTHROPIC_CUSTOM_HEADERS='x-version: {version}' exec '{find_claude()}' \"$@\"\n")
        file.chmod(0o755)
        (tmp_path / "link").symlink_to(file)
        (tmp_path / "link").replace(link)

    install("old")
    agent.start(claude={"command": str(link)}).ask("before")
    agent.parked()
    install("new")
    agent.ask("after")
    assert [turn.headers["x-version"] for turn in model.turns] == ["old", "new"]
