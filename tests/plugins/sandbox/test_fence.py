"""What is done outside on a confined agent's word. Each link is also shown to be followed without the sandbox."""

import asyncio
import json
import os
from contextlib import suppress
from datetime import date
from types import SimpleNamespace

import msgspec
import pytest

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths, config_home
from heartbeatd.claude.configuration import Configuration
from heartbeatd.claude.home import ClaudeHome, private
from heartbeatd.claude.hooks import Hooks, Payload, Unreadable
from heartbeatd.claude.launch import LaunchPlan, prepare
from heartbeatd.claude.mcp import ToolServer
from heartbeatd.claude.transcript import progress_in
from heartbeatd.cli.show import _how_to_open
from heartbeatd.client.agent import Client
from heartbeatd.config.agent import Claude, Settings
from heartbeatd.config.gateway import Voice
from heartbeatd.config.persona import Persona
from heartbeatd.config.sandbox import Sandbox
from heartbeatd.config.tools import Tools
from heartbeatd.config.values import Size
from heartbeatd.gateway.agents import AgentHandle
from heartbeatd.gateway.checks import _of_voice
from heartbeatd.gateway.files import Workspace
from heartbeatd.gateway.inbound.voice import NoTranscript, Transcriber
from heartbeatd.plugins.handover import health
from heartbeatd.plugins.handover.log import CheckpointLog
from heartbeatd.plugins.hooks.plugin import HooksPlugin
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.memory.housekeeping import tidy
from heartbeatd.plugins.memory.recall import Memory
from heartbeatd.plugins.persona.briefing import Briefing
from heartbeatd.plugins.schedule import checklist
from heartbeatd.plugins.send import copies
from heartbeatd.setup.doctor.claude import of_claude
from heartbeatd.store import durable
from heartbeatd.store.fence import Fence
from heartbeatd.supervisor.services import Services
from heartbeatd.system.bubblewrap import Mount, Walls

TODAY = date(2030, 6, 1)
OLD = "- 2020-01-01: the swordfish is old\n"


def put(path, text=OLD):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
    return path


def script(path, text="#!/bin/sh\necho swordfish\n"):
    put(path, text).chmod(0o700)
    return path


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


class Place:
    """An agent's folders, and one that it was not given."""

    def __init__(self, home, confined):
        self.confined, self.paths = confined, AgentPaths("coder")
        self.work, self.outside, self.shown, self.given = (home / name for name in ("work", "out", "shown", "given"))
        for folder in (self.work, self.outside, self.shown, self.given, self.paths.private_home):
            folder.mkdir(parents=True)
        sandbox = Sandbox(confined, read=("shown",), write=("given", "work/deep/er"))
        self.settings = Settings(workspace=str(self.work), sandbox=sandbox, tools=Tools(enabled=False))
        self.memory = Memory(self.paths, self.settings)
        own = self.paths.private_home
        self.claude = private(own) if confined else ClaudeHome({"HOME": str(own), "TMPDIR": str(own)})

    @property
    def fence(self):
        return self.settings.fence_of(self.paths)

    @property
    def folder(self):
        return Folder.of(self.paths, self.settings)

    def save(self, more=""):
        """Its settings, where other programs find them."""
        sandbox = f'[sandbox]\nenabled = {json.dumps(self.confined)}\nwrite = ["given"]\n'
        put(self.paths.settings, f'workspace = "{self.work}"\n{sandbox}{more}')

    def brief(self):
        briefing = Briefing(self.paths, self.folder, TODAY)
        briefing.compose(self.settings, "swordfish", {}, None, True)
        return str(briefing.sections), " ".join(briefing.troubles.values())

    def launch(self, *mounts):
        walls = Walls("bwrap", (Mount("write", self.work), *mounts))
        confine = (lambda cwd, program, env: (program, env, walls)) if self.confined else None
        plan = LaunchPlan(self.work, "sonnet", {}, confine=confine)
        return prepare(plan, Claude(command="true"), "", self.work, self.work / "a.env")


@pytest.fixture(params=[True, False], ids=["confined", "free"])
def place(request, home):
    return Place(home, request.param)


@pytest.fixture
def confined(home):
    return Place(home, True)


@pytest.mark.parametrize("name", ["SOUL.md", "USER.md", "MEMORY.md", "memory/2030-06-01.md", "memory/archive/a/b.md"])
def test_a_linked_file_is_not_read(place, name):
    link(place.work / name, put(place.outside / "secret.md"))
    brief, troubles = place.brief()
    assert ("swordfish is" in brief + str(place.memory.search("swordfish").hits)) != place.confined
    assert (f"{place.work / name}: it leads out of the sandbox" in troubles) == place.confined


@pytest.mark.parametrize("name", ["memory", "memory/archive"])
def test_a_linked_folder_is_not_listed(place, name):
    link(place.work / name, put(place.outside / "2020-01-01-swordfish.md").parent)
    said = str(place.brief())
    with suppress(OSError):
        said += str(place.memory.search("swordfish"))
    assert ("2020-01-01-swordfish" in said) != place.confined


def test_what_was_indexed_before_the_sandbox_is_dropped(confined):
    link(confined.work / "MEMORY.md", put(confined.outside / "secret.md"))
    assert Memory(confined.paths, Settings(workspace=str(confined.work))).search("swordfish").hits
    assert not confined.memory.search("swordfish").hits


@pytest.mark.parametrize("target", ["out/new.md", "shown/new.md", "work/.git/config.md", "work/.husky/pre-commit"])
def test_a_note_is_not_written_through_a_link(place, home, target):
    (home / target).parent.mkdir(exist_ok=True)
    link(place.work / "MEMORY.md", put(home / target, ""))
    with suppress(HeartbeatError):
        place.memory.add("a note")
    assert ("a note" in (home / target).read_text()) != place.confined


def test_nothing_is_made_in_a_linked_folder(place):
    link(place.work / "memory", place.outside)
    with suppress(HeartbeatError):
        place.memory.add("a note", to_log=True)
    assert bool(contents(place.outside)) != place.confined


def test_links_to_what_it_was_given_work(confined):
    link(confined.work / "SOUL.md", put(confined.shown / "SOUL.md", "Be a kind swordfish."))
    link(confined.work / "MEMORY.md", notes := put(confined.given / "notes.md"))
    put(confined.work / "memory/2020-01-01.md")
    confined.memory.add("a note 📌")
    assert "kind swordfish" in confined.brief()[0] and confined.brief()[1] == ""
    report = tidy(confined.folder, Persona(memory_size=1), TODAY)
    assert (len(report.pruned), report.archived, report.problems) == (1, ["2020-01-01.md"], [])
    assert "a note" in notes.read_text() and OLD not in notes.read_text() and os.listdir(notes.parent) == ["notes.md"]
    assert sorted(os.listdir(confined.work / "memory/archive")) == ["2020-01-01.md", "MEMORY-2020-01.md"]


def test_a_listed_path_cannot_be_turned_to_widen_the_fence(confined):
    link(confined.work / "deep/er", confined.outside)
    with pytest.raises(OSError, match="out of the sandbox"):
        confined.fence.read(put(confined.outside / "secret"))


@pytest.mark.parametrize("name", ["MEMORY.md", "memory", "memory/archive", "memory/archive/MEMORY-2020-01.md"])
def test_housekeeping_changes_nothing_outside(place, name):
    target = put(place.outside / "2020-01-02.md", OLD.replace("old", "older"))
    link(place.work / name, target if name.endswith(".md") else place.outside)
    if name != "MEMORY.md":
        put(place.work / "MEMORY.md")
    before = contents(place.outside)
    report = tidy(place.folder, Persona(memory_size=1), TODAY)
    assert (contents(place.outside) == before) == place.confined
    assert ("out of the sandbox" in str(report.problems)) == place.confined and "/proc" not in str(report.problems)


def test_housekeeping_does_not_carry_over_from_a_link(place):
    put(place.work / "MEMORY.md", "")
    link(place.work / ".MEMORY.md.0-0.old", put(place.outside / "secret"))
    tidy(place.folder, Persona(), TODAY)
    assert ("swordfish" in (place.work / "MEMORY.md").read_text()) != place.confined


@pytest.mark.parametrize("swapped", ["memory", "memory/log.md"])
def test_a_link_that_is_swapped_in_at_the_last_moment_leads_nowhere(place, monkeypatch, swapped):
    path, secret, append = put(place.work / "memory/log.md"), put(place.outside / "log.md"), durable.append

    def swap_and_append(*arguments, **options):
        (place.work / swapped).rename(place.work / "moved")
        link(place.work / swapped, secret if swapped.endswith(".md") else place.outside)
        append(*arguments, **options)

    monkeypatch.setattr(durable, "append", swap_and_append)
    with suppress(OSError):
        place.fence.append(path, b"more\n")
    assert (secret.read_text() == OLD) == place.confined


def test_a_fifo_or_a_huge_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    os.truncate(put(tmp_path / "huge"), 1 << 36)
    fence = Fence((tmp_path,))
    for act in (fence.read, lambda path: fence.append(path, b"\n")):
        with pytest.raises(OSError, match="FIFO"):
            act(tmp_path / "fifo")
    with pytest.raises(OSError, match="larger than 16 MB"):
        fence.read(tmp_path / "huge")
    assert not any(progress_in(tmp_path / "huge", tmp_path / "huge", fence).tokens.values())


def test_the_checklist(place):
    link(place.work / "HEARTBEAT.md", put(place.outside / "secret"))
    try:
        said = checklist.read(place.work, place.fence)
    except HeartbeatError as error:
        said = str(error)
    assert ("HEARTBEAT.md: it leads out of the sandbox" if place.confined else "swordfish") in said


def test_the_brief_names_no_command_that_cannot_work(place):
    assert ("heartbeatctl" in place.brief()[0]) != place.confined


def test_a_linked_transcript_is_not_read_or_offered(place, caplog):
    answer = {"type": "assistant", "message": {"id": "1", "usage": {"output_tokens": 7}}}
    secret = put(place.outside / "id.jsonl", json.dumps(answer) + "\n")
    own = put(place.claude.folder / "projects/a/own.jsonl", secret.read_text())
    linked = link(own.with_name("id.jsonl"), secret)
    assert progress_in(own, None, place.claude.fence).tokens["output"] == 7
    assert progress_in(linked, None, place.claude.fence).tokens["output"] == (0 if place.confined else 7)
    assert ("out of the sandbox" in caplog.text) == place.confined
    assert place.claude.is_transcript_of("id", linked)
    for other in (secret, own, own.parent / "../../../../id.jsonl"):
        assert place.claude.is_transcript_of("id", other) != place.confined

    def offer(path):
        return _how_to_open(place, SimpleNamespace(runs=[SimpleNamespace(id="id", transcript=str(path))]))

    assert "--resume" in offer(secret) and "--resume" not in offer(own) and "Do not open" in offer(linked)
    assert "--resume" not in offer(os.devnull)  # What a run is left with, if it named another's.


@pytest.mark.parametrize("name", ["projects", "projects/a", "todos"])
def test_pruning_deletes_nothing_through_a_link(place, name):
    kept = put(place.outside / ("a/id-1" if name == "projects" else "id-1"))
    link(place.claude.folder / name, place.outside)
    own = put(place.claude.folder / "tasks/id-2/file")
    place.claude.prune("id-", float("inf"), 0)
    assert kept.exists() == place.confined and not own.parent.exists()


def test_the_trust_mark_is_not_written_through_a_link(place, monkeypatch):
    monkeypatch.setattr("heartbeatd.claude.home._WRITE_LANDS_WITHIN", 0)
    link(place.claude.state_file, users := put(place.outside / "state.json", "{}"))
    with suppress(HeartbeatError):
        place.claude.mark_trusted(place.work)
    assert (users.read_text() == "{}") == place.confined
    place.claude.state_file.unlink()
    place.claude.mark_trusted(place.work)
    assert place.claude.trusts(place.work)


def test_claude_codes_settings_are_not_read_through_a_link(place):
    link(place.work / ".claude/settings.json", put(place.outside / "theirs.json", '{"env": {"KEY": "swordfish"}}'))
    assert ("KEY" in place.launch().variables) != place.confined
    assert ("KEY" in Configuration({}, place.work, (), place.fence).variables()) != place.confined


def test_a_file_that_is_hidden_in_the_workspace_is_not_sent(place):
    key = put(place.work / "key")
    claude = msgspec.structs.replace(Claude(), env={"KEY": SimpleNamespace(source=("file", str(key)))})
    fence = msgspec.structs.replace(place.settings, claude=claude).fence_of(place.paths)
    assert bool(Workspace(place.work, Size(1000), fence=fence).objection_to("key")) == place.confined
    taken = []
    with suppress(HeartbeatError):
        taken = copies.take(["key"], place.launch(Mount("hide", key)), place.paths.outgoing, 0)
    assert bool(taken) != place.confined


@pytest.mark.parametrize("way", ["write", "worktree", "home", "through", "folder"])
def test_an_event_hook_within_its_reach_is_not_run_and_that_is_told_once(place, way):
    hooks, paths = config_home() / "hooks", place.paths
    if way == "folder":
        link(hooks, place.given)
        link(place.given / "a.py", put(place.outside / "a.py"))
    elif way == "through":
        link(hooks / "a.py", link(place.work / "a.py", put(place.outside / "a.py")))
    else:
        folder = {"write": place.given, "worktree": paths.worktrees / "1", "home": paths.private_home}[way]
        link(hooks / "a.py", put(folder / "a.py"))
    services = Services.open(paths, lambda: place.settings, None)
    plugin = HooksPlugin(services)
    assert bool(plugin._files(hooks)) == bool(plugin._files(hooks)) != place.confined
    assert len(services.queue.ledger.unsent) == place.confined
    assert plugin._files(put(place.shown / "b.py").parent)


def test_what_a_session_drops_is_not_followed_or_waited_for(confined, home):
    secret, heard = put(confined.outside / "secret", '{"session_id": "swordfish"}'), []

    async def listen():
        hooks = Hooks(home / "session", confined.launch(), lambda name, payload, ticket: heard.append(payload))
        link(hooks.drop / "Stop.1", secret)
        os.mkfifo(hooks.drop / "Stop.2")
        os.truncate(put(hooks.drop / "Stop.3"), 1 << 36)
        put(hooks.drop / "Stop.4", secret.read_text())
        (hooks.folder / "bell").write_text("Stop.1 Stop.2 Stop.3 Stop.4 .. ../settings.json a\0b\n")
        hooks.drain()
        for name in ("Stop.1.answer", "Mcp.1.in", "Mcp.1.out", "advice"):
            link(hooks.drop / name, secret)
        hooks.go_on("Stop.1")
        hooks.advise("more")
        ToolServer((), print, print).connect(hooks.drop / "Mcp.1")
        hooks.close()

    asyncio.run(listen())
    assert heard == [None, None, Unreadable(f"it has {1 << 36} bytes"), Payload("swordfish")]
    assert secret.read_text() == '{"session_id": "swordfish"}'


def test_an_event_hook_is_not_run_by_another_agent_or_with_a_writable_interpreter(place):
    place.save()
    hooks = config_home() / "hooks"
    link(hooks / "linked", script(place.work / "hook"))
    script(hooks / "interpreted", f"#!{place.given}/bin/python\n")
    safe = script(hooks / "safe")
    (other := AgentPaths("other")).state.mkdir(parents=True)
    services = Services.open(other, Settings, None)
    assert HooksPlugin(services)._files(hooks) == ([safe] if place.confined else sorted(hooks.iterdir()))
    assert str(services.queue.ledger.unsent).count("the agent coder can write") == 2 * place.confined


@pytest.mark.parametrize("command", [["~/work/say"], ["say"], ["sh", "work/say"], ["sh", "-c", "true; ~/work/say"]])
def test_a_voice_command_within_its_reach_is_not_run(place, monkeypatch, command):
    place.save()
    script(place.work / "say")
    if command == ["say"]:
        monkeypatch.setenv("PATH", f"{place.work}:{os.defpath}")

    def said_by(*words):
        try:
            return asyncio.run(Transcriber(Voice((*words, "{file}"))).transcript_of(place.paths.attachments / "a.ogg"))
        except NoTranscript as error:
            return str(error)

    assert ("work/say is in, or reached through" if place.confined else "swordfish") in said_by(*command)
    assert (_of_voice(Voice((*command, "{file}"))).level == "problem") == place.confined
    assert said_by(str(script(place.outside / "say"))) == "swordfish"


def test_doctor_does_not_run_a_claude_within_its_reach(place, monkeypatch):
    monkeypatch.setattr("heartbeatd.setup.doctor.claude.of_sandbox", lambda *_: [])
    program = script(place.work / "claude", f"#!/bin/sh\ntouch {place.outside}/ran\n")
    place.save(f'[claude]\ncommand = "{program}"\n')
    client = Client("coder")
    assert ("not run outside the sandbox" in str(list(of_claude(client, client.settings)))) == place.confined
    assert (place.outside / "ran").exists() != place.confined


@pytest.mark.parametrize("mistake", ["typo = 1\n", "[claude]\nmodel = unquoted\n"])
def test_a_mistake_in_the_settings_does_not_lift_the_gateways_fence(place, mistake):
    place.save(mistake)
    link(place.work / "MEMORY.md", put(place.outside / "secret"))
    found = health.examine(place.paths, AgentHandle("coder").client.settings, 0)
    assert found.memory_bytes == (None if place.confined else len(OLD))


def test_a_sandbox_section_that_cannot_be_read_counts_as_on(confined):
    confined.save("hosts = [unquoted]\n")
    assert AgentHandle("coder").client.settings.sandbox.enabled


def test_a_checkpoint_is_not_written_through_a_link(place):
    put(place.work / "SOUL.md")
    link(place.work / "memory", place.outside)
    where = CheckpointLog(Services.open(place.paths, lambda: place.settings, None))._append("a checkpoint")
    assert bool(contents(place.outside)) != place.confined
    assert "a checkpoint" in (place.work / where).read_text()


def test_starter_files_name_no_command_that_cannot_work_and_follow_no_link(place):
    settings, own = msgspec.structs.replace(place.settings, workspace=""), place.paths.default_workspace
    own.mkdir(parents=True)
    link(own / "USER.md", place.outside / "new.md")
    checklist.add_checklist(place.paths, settings)
    assert Folder.of(place.paths, settings).write_templates() == ["SOUL.md", "MEMORY.md"]
    assert ("heartbeatctl" in str(contents(own).values())) != place.confined
    assert not contents(place.outside) and not checklist.read(own)
