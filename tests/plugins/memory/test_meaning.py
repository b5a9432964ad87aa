"""Recall by meaning, with a real model in a real process."""

import json
import math
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import load_settings
from heartbeatd.plugins.memory import embedder, model_files, state
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.memory.recall import Memory
from heartbeatd.plugins.persona.briefing import Briefing
from heartbeatd.setup.doctor.recall import of_recall
from heartbeatd.setup.workspace import initialise
from heartbeatd.testing import Call, Say, steps
from support import embedding
from support.embedding import embedders_of, model_folder

PEANUTS = "My daughter is allergic to peanuts"
NOTES = (
    "The staging database listens on port 5433",
    "The car is due for its inspection in autumn",
    "Invoices go to the accountant on the first of the month",
    "Prefers aisle seats on long flights",
    "The backup job failed because the disk was full",
    "The landlord raised the rent to 1,200",
    "Thanks, that worked",
    "Renewed the TLS certificate for the shop",
    "Plays the cello in an amateur orchestra",
    "The dog gets his worming tablet every three months",
)
RELATED = {
    "any allergies in the family?": PEANUTS,
    "baking a cake for my daughter's birthday": PEANUTS,
    "which foods must my kid avoid?": PEANUTS,
    "what musical instrument do I practise?": NOTES[8],
    "how much does the apartment cost?": NOTES[5],
}
UNRELATED = """
hello|thanks!|ok, go on|good morning|yes please|how are you?|tell me a joke|what is 17 times 23?|lol
What is the capital of Mongolia?|Explain how photosynthesis works|Write a haiku about the sea|Who won the World Cup?
Translate "good luck" into Italian|Sort this list in Python|How far away is the moon?|Recommend a science fiction novel
Why did the Roman Empire fall?|Convert 70 Fahrenheit to Celsius|How do I centre a div?|What are the rules of chess?
Will it rain in Lisbon?|Define entropy|How do I knit a scarf?|Summarise Hamlet|Is Pluto a planet?|Wie spät ist es?
Rename the variable and push|How tall do sunflowers grow?|Draft a slogan for a shoe brand|今天天气怎么样
"""


def settings_with(model):
    settings = load_settings(AgentPaths("coder"))
    return replace(settings, persona=replace(settings.persona, embedding=model))


def stored():
    with closing(sqlite3.connect(state.vector_file(AgentPaths("coder")))) as db:
        return dict(db.execute("SELECT id, number FROM vectors"))


@pytest.fixture
def notes(workspace):
    workspace.log(400, f"- {PEANUTS}", "archive/{}.md")
    return [workspace.log(back, f"- {text}") for back, text in enumerate(NOTES, 1)]


def test_a_message_gets_what_it_means_and_an_unrelated_one_nothing(home, workspace, notes, monkeypatch):
    paths, settings = AgentPaths("coder"), settings_with(model_folder())
    memory = Memory(paths, settings)

    def recalled(message):
        briefing = Briefing(paths, Folder(workspace.root), workspace.today, running)
        briefing.recall(message, {}, 5)
        return [hit.text for hit in briefing.recalled]

    with embedder.started(paths, settings) as running:
        assert recalled("staging database") == [NOTES[0]] and not running.is_ready
        with monkeypatch.context() as patient:
            patient.setattr("heartbeatd.plugins.persona.briefing._WAIT_FOR_MEANING", 60)
            for message, entry in RELATED.items():
                assert memory.search_with(running, message, patience=math.inf).hits[0].text == entry
                assert recalled(message) == [entry], message
            unrelated = UNRELATED.strip().replace("\n", "|").split("|")
            assert {message: hits for message in unrelated if (hits := recalled(message))} == {}

        before = stored()
        notes[0].rename(workspace.root / "memory/archive" / notes[0].name)
        notes[1].unlink()
        newer = memory.add(
            "My daughter has outgrown her allergy", corrects=memory.search_with(None, PEANUTS).hits[0].id
        )
        hits = memory.search_with(running, "allergic children \udcff", patience=60).hits
        assert hits[0].id == newer and PEANUTS not in [hit.text for hit in hits]
        assert stored().keys() - before.keys() == {newer} and len(before.items() - stored().items()) == 1
        memory.forget(newer)
        assert newer not in stored()

        workspace.log(90, "- Ana lives in Berlin, near the river, with two cats and a very old dog")
        workspace.log(60, "- Ana lives in Oslo")
        assert memory.search_with(running, "Where does Ana live?", patience=60).hits[0].text == "Ana lives in Oslo"

        [process] = embedders_of(home)
        process.send_signal(signal.SIGSTOP)
        assert recalled("staging database") == [NOTES[0]]
    assert not embedders_of(home)


@pytest.mark.variation
def test_a_damaged_file_or_another_model_is_embedded_again(home, workspace, notes, tmp_path):
    paths, other = AgentPaths("coder"), tmp_path / "other"
    paths.cache.mkdir(parents=True)
    state.vector_file(paths).write_bytes(b"junk" * 999)
    # By its hub id, from the downloads that all agents share.
    folder = Path(model_folder())
    model_files.downloads().symlink_to(folder.parents[2])
    [first, *_] = Memory(paths, settings_with(embedding.MODEL)).search("food intolerance").hits
    before = stored()
    (other / "1_Pooling").mkdir(parents=True)
    (other / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))
    for each in folder.iterdir():
        (other / each.name).symlink_to(each)
    [second, *_] = Memory(paths, settings_with(str(other))).search("food intolerance").hits
    assert first.text == PEANUTS and first.score != second.score
    assert stored().keys() == before.keys() and min(stored().values()) > max(before.values())


def test_among_many_entries_the_nearest_is_still_found(home, workspace, notes, monkeypatch):
    from heartbeatd.plugins.memory import vectors

    paths = AgentPaths("coder")
    ids = {hit.text: hit.id for hit in Memory(paths, settings_with("")).search("peanuts cello rent").hits}
    monkeypatch.setattr(vectors, "_COMPARED", 2)
    table = vectors.VectorTable(Path(model_folder()), state.cache_file(paths), state.vector_file(paths))
    assert list(table.catch_up()) == [len(NOTES) + 1]
    for message, entry in RELATED.items():
        assert len(nearest := table.compare(message, [])) == 2 and ids[entry] in nearest


@pytest.mark.parametrize("is_installed", [True, False])
def test_init_turns_it_on_where_the_extra_is_installed(home, monkeypatch, is_installed):
    monkeypatch.setattr(model_files, "is_extra_installed", lambda: is_installed)
    initialise(paths := AgentPaths("new"), has_persona=True)
    persona = load_settings(paths).persona
    assert (persona.embedding, persona.extract) == (model_files.DEFAULT * is_installed, True)
    assert not model_files.downloads().exists()


def test_the_embedder_ends_when_idle(home, workspace, monkeypatch):
    monkeypatch.setattr(embedder, "IDLE", 0.01)
    before = psutil.Process().children()
    with embedder.started(AgentPaths("coder"), settings_with(model_folder())):
        [process] = (each for each in psutil.Process().children() if each not in before)
        assert process.wait(60) == 0


@pytest.mark.parametrize(("name", "cause"), [("~/gone", "has no tokenizer.json"), ("some/model", "be downloaded")])
def test_without_the_model_words_count_and_doctor_says_why(home, workspace, notes, monkeypatch, name, cause):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    paths, settings = AgentPaths("coder"), settings_with(name)
    results = Memory(paths, settings).search("peanuts")
    [finding] = of_recall(paths, settings)
    assert [hit.text for hit in results.hits] == [PEANUTS]
    assert finding.level == "warning" and cause in finding.text and cause in results.warning


@pytest.mark.light
def test_a_running_agent_recalls_by_meaning_and_goes_on_without(agent, workspace, notes):
    agent.start(persona={"embedding": model_folder()}, tools={"enabled": True})
    assert agent.json("memory search", "any allergies in the family?")[0]["text"] == PEANUTS
    agent.model.script = steps(Call("mcp__heartbeat__recall", {"query": "food intolerance"}), Say("done"))
    agent.ask("look it up")
    assert PEANUTS in json.dumps(agent.model.turns[-1].body["messages"])
    agent.model.script = steps(Say("done"))
    agent.ask("any allergies in the family?")
    assert PEANUTS in agent.model.turns[-1].text
    assert "numpy" not in Path(f"/proc/{agent.process.pid}/maps").read_text()

    agent.reload(persona={"embedding": "~/gone"})
    for _ in range(2):
        agent.ask("Which port has the staging database?")
        assert "5433" in agent.model.turns[-1].text
    agent.wait_for(lambda: "has no tokenizer.json" in agent.log and not embedders_of(agent.sandbox.home))
    assert agent.log.count("words alone") == 1

    agent.reload(persona={"embedding": model_folder()})
    agent.ask("hello")
    assert embedders_of(agent.sandbox.home)
    agent.kill()
    agent.wait_for(lambda: not embedders_of(agent.sandbox.home))
