"""The daemon's way to its workshop, with real git."""

import asyncio
from types import SimpleNamespace

import pytest

from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import load_settings
from heartbeatd.plugins.sandbox.plugin import SandboxPlugin
from heartbeatd.plugins.worktrees.threaded import Outdated, ThreadedWorkshop
from heartbeatd.system.git import Command, run_directly
from heartbeatd.testing.sandbox import write_toml
from support.repository import OwnersRepository


def test_a_reload_during_the_checkout_keeps_the_old_setup_from_starting(home):
    owner, paths = OwnersRepository(home / "app", home).commit({"a": "a\n"}), AgentPaths("coder")

    def settings_with(setup):
        write_toml(paths.settings, {"workspace": str(owner.folder), "worktree": {"enabled": True, "setup": setup}})
        return load_settings(paths)

    async def run(*command, kept=0):
        if "--no-checkout" in command[0]:
            services.settings = settings_with("touch ~/new")
        return run_directly(Command(*command[:5]))

    async def make_spares():
        threaded = ThreadedWorkshop(services, SandboxPlugin(services), print)
        with pytest.raises(Outdated):
            await threaded.do(lambda workshop: workshop.make_spare())
        await threaded.do(lambda workshop: workshop.make_spare())

    services = SimpleNamespace(paths=paths, settings=settings_with("touch ~/old"), children=SimpleNamespace(run=run))
    asyncio.run(make_spares())
    assert (home / "new").exists() and not (home / "old").exists()
