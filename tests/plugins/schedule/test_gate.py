"""What a gate's real shell leads to, through a daemon's cycle with no model."""

import asyncio
import json

import pytest

from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import load_settings
from heartbeatd.mail.events import QueueChanged
from heartbeatd.mail.history import RunRecord
from heartbeatd.mail.message import new_id
from heartbeatd.plugins.schedule.plugin import SchedulePlugin
from heartbeatd.plugins.schedule.scheduler import Occasion
from heartbeatd.setup.workspace import initialise
from heartbeatd.supervisor.services import Services
from heartbeatd.system.processes import Children
from heartbeatd.testing.sandbox import write_toml

SCRIPTS = {
    "unmarked": (0o600, "#!/bin/sh\n"),
    "inner": (0o700, "#!/usr/bin/env bash\n\nnonesuch\nexit 1\n"),
    "orphan": (0o700, "#!/usr/bin/env nonesuch\n"),
    "sub/quiet": (0o700, "#!/bin/sh\n"),
}


@pytest.fixture
def beat(home):
    """Runs one beat with that gate, and returns its outcome. If the gate opens, the reply is an alert."""
    paths = AgentPaths("coder")
    initialise(paths)
    (paths.default_workspace / "HEARTBEAT.md").write_text("- Look")
    (paths.default_workspace / "sub").mkdir()
    for name, (mode, text) in SCRIPTS.items():
        (paths.default_workspace / name).write_text(text)
        (paths.default_workspace / name).chmod(mode)

    async def run(gate):
        write_toml(paths.settings, {"heartbeat": {"gate": gate}})
        services = Services.open(paths, lambda: load_settings(paths), Children(new_id()))
        queue, changed = services.queue, asyncio.Event()
        plugin = SchedulePlugin(services, lambda: asyncio.sleep(0), services.children.run)
        cycle = asyncio.create_task(plugin._perform(Occasion("beat", new_id(), 0, asked=True)))
        queue.events.subscribe(QueueChanged, lambda _: changed.set())
        cycle.add_done_callback(lambda _: changed.set())
        while not cycle.done():
            await changed.wait()
            changed.clear()
            for entry in queue.ledger.entries:
                with queue.change() as ledger:
                    ledger.close(
                        entry, 1, *plugin.sources()["beat"].conclude(entry, "Full", RunRecord("run", 0, "model"))
                    )
            queue.flush()
        return cycle.result().outcome

    return lambda gate: asyncio.run(run(gate))


@pytest.mark.parametrize(
    "gate",
    [
        "systemctll --failed | grep .",
        "echo a | nonesuch | grep .",
        "nonesuch | cat",
        "nonesuch; exit 1",
        "true && nonesuch || false",
        'test -n "$(nonesuch)"',
        "./unmarked | grep .",
        "./sub | grep .",
        "./inner",
        "./orphan | grep .",
        "timeout 5 nonesuch | grep .",
        "echo a | xargs nonesuch | grep .",
        "nonesuch . -name x 2>/dev/null | grep .",
        "cd sub && A=1 timeout 5 nonesuch 2>&1 | grep -q failed",
        'test -n "$(./unmarked 2>/dev/null)"',
    ],
)
def test_a_command_that_cannot_be_run_is_could_not_check(beat, gate):
    assert beat(gate) == "could_not_check"


@pytest.mark.parametrize("language", ["de", "fr", "ja", "ru", "zh_CN"])
@pytest.mark.parametrize("gate", ["./inner", "bash -c './unmarked | grep .'", "env nonesuch | grep ."])
def test_in_any_language(beat, monkeypatch, language, gate):
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.setenv("LANGUAGE", language)
    assert beat(gate) == "could_not_check"


@pytest.mark.parametrize(
    "gate",
    [
        "echo 'warning: cache: not found' >&2; exit 1",
        "echo 'app.conf: line 3: colour: deprecated' >&2; exit 1",
        "echo \"find: '/root': Permission denied\" >&2; exit 1",
        "ls nonesuch | grep .",
        "command -v nonesuch >/dev/null && nonesuch 2>/dev/null || exit 1",
        "check() { false; }; check 2>/dev/null",
        "cd sub && ./quiet 2>/dev/null | grep .",
        "PATH=$PWD/sub:$PATH; quiet 2>/dev/null | grep .",
        "echo a | grep -E 'b|nonesuch 2>x' 2>/dev/null # ; nonesuch2 2>/dev/null",
        "echo $(echo $(true) a) nonesuch 2>/dev/null | grep -q z",
        "if true; then false; else nonesuch 2>/dev/null; fi",
    ],
)
def test_an_honest_no_is_a_skip(beat, gate):
    assert beat(gate) == "skipped"


def test_a_shut_gate_resolves_nothing_but_a_relapse_is_sent(beat):
    assert [beat(gate) for gate in ("true", "true", "false", "true")] == ["alert", "suppressed", "skipped", "alert"]
    lines = (AgentPaths("coder").state / "outbox.jsonl").read_text().splitlines()
    assert [json.loads(line)["kind"] for line in lines] == ["alert", "alert"]
