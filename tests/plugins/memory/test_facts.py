"""Facts under entries, and forgetting an entry."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heartbeatd.base.errors import HeartbeatError, UsageError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.persona import Persona
from heartbeatd.plugins.memory import entries, facts, forgetting, housekeeping, state
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.persona.briefing import Briefing


def stated(memory, name):
    return [(fact.subject, fact.relation, fact.object) for fact in memory.about(name)]


def recalled(workspace, message):
    briefing = Briefing(AgentPaths("coder"), Folder(workspace.root), workspace.today)
    briefing.recall(message, {}, 5)
    return {hit.id for hit in briefing.recalled}


def test_facts_live_in_the_file_and_follow_its_edits_and_the_archive(memory, workspace):
    id = memory.add("She cannot eat them", facts=[["Zoë", "is allergic to", "peanuts"]])
    path = workspace.root / "MEMORY.md"
    assert path.read_text().endswith("She cannot eat them\n  - fact: Zoë | is allergic to | peanuts\n")
    assert stated(memory, "zoe") == stated(memory, "the Peanut") == [("Zoë", "is allergic to", "peanuts")]
    path.write_text(path.read_text().replace("peanuts", "cashews"))
    assert not memory.about("peanuts")
    report = housekeeping.tidy(
        Folder(workspace.root), Persona(memory_size=1), workspace.today.replace(year=2100, day=1)
    )
    assert report.pruned
    state.cache_file(AgentPaths("coder")).unlink()
    ((fact,),) = [memory.about("cashews")]
    assert (fact.id, fact.file[:15]) == (id, "memory/archive/")


def test_a_pasted_fact_may_have_no_break_spaces(memory, workspace):
    workspace.write("MEMORY.md", "- A note\n  -\xa0fact:\xa0Mia\xa0|\xa0likes\xa0|\xa0tea\n")
    assert stated(memory, "Mia") == [("Mia", "likes", "tea")]


@given(st.lists(st.lists(st.text("ab |\\<!->\n:", min_size=1).filter(str.strip), min_size=3, max_size=3), max_size=3))
def test_any_fact_is_read_back_as_it_was_given(given_facts):
    checked = facts.checked(given_facts)
    (note,) = entries.notes(f"- Some words{facts.as_lines(checked)}".split("\n"))
    assert (entries.facts_of(note), list(entries.pieces(note))) == (checked, ["Some words"])


@pytest.mark.parametrize("fact", [["a", "b"], ["a", " ", "c"], "abc", ["a", "b", "c" * 201]])
def test_a_bad_fact_is_refused_and_nothing_is_added(memory, workspace, fact):
    with pytest.raises(UsageError, match="fact"):
        memory.add("Some words", facts=[fact])
    assert not memory.search("words").hits


def test_a_repeat_adds_only_new_facts(memory, workspace):
    for known in ([["Mia", "likes", "jazz"]], [], [["Mia", "likes", "jazz"]]):
        memory.add("About her", facts=known)
    assert (workspace.root / "MEMORY.md").read_text().count("About her") == 1
    memory.add("About her", facts=[["Mia", "likes", "jazz"], ["Mia", "plays", "bass"]])
    assert sorted(stated(memory, "Mia")) == [("Mia", "likes", "jazz"), ("Mia", "plays", "bass")]


def test_recall_follows_a_name_one_step_and_a_correction_retires_facts(memory, workspace):
    first = memory.add("It was moved in spring", to_log=True, facts=[["Billing API", "runs on", "kestrel"]])
    second = memory.add("It stands in the basement", to_log=True, facts=[["kestrel", "is in", "rack 7"]])
    memory.add("Its key hangs in the office", to_log=True, facts=[["rack 7", "is locked by", "facilities"]])
    assert recalled(workspace, "why is the billing API's dashboard so slow?") == {first, second}
    assert not recalled(workspace, "what a lovely day")
    newer = memory.add("It was moved again", corrects=first, to_log=True, facts=[["Billing API", "runs on", "heron"]])
    assert stated(memory, "billing api") == [("Billing API", "runs on", "heron")]
    assert recalled(workspace, "why is the billing API's dashboard so slow?") == {newer}


def test_forget_leaves_no_trace_in_the_files_or_the_cache(memory, workspace, home):
    secret = "- The safe opens with xylophone\n  - fact: safe | opens with | xylophone\n"
    workspace.write("MEMORY.md", f"# Notes\n\n- before\n{secret}- after\n")
    workspace.write("memory/archive/2020-01-01.md", secret)
    assert memory.forget(memory.search("xylophone").hits[0].id).text == "The safe opens with xylophone"
    assert (workspace.root / "MEMORY.md").read_text() == "# Notes\n\n- before\n- after\n"
    everything = [path for root in (home, workspace.root) for path in root.rglob("*") if path.is_file()]
    assert state.cache_file(AgentPaths("coder")) in everything
    assert not [path for path in everything if b"xylophon" in path.read_bytes()]


def test_what_a_forgotten_entry_corrected_stays_corrected(memory):
    oldest = memory.add("The port is 1")
    newest = memory.add("The port is 3", corrects=(middle := memory.add("The port is 2", corrects=oldest)))
    memory.forget(middle)
    assert [hit.id for hit in memory.search("port").hits] == [newest]


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16", "cp1252"])
def test_forgetting_keeps_the_other_bytes(codec):
    data = "- café stays\r\n- naïve goes\r\n- last".encode(codec)
    assert forgetting.without(entries.id_of("naïve goes"), data) == "- café stays\r\n- last".encode(codec)


@pytest.mark.parametrize(("id", "words"), [("", "at least 4"), ("ffffffffff", "no entry has that id")])
def test_forget_needs_an_id_that_names_an_entry(memory, id, words):
    memory.add("The only entry")
    with pytest.raises(HeartbeatError, match=words):
        memory.forget(id)


def test_the_commands_and_that_a_session_may_not_forget(agent):
    agent.init("--persona")
    id = agent.ctl("memory add", "Mia is my daughter", "--fact", "Mia", "daughter of", "user").stdout.strip()
    (fact,) = json.loads(agent.ctl("memory about", "mia", "--json").stdout)
    assert fact.items() >= {"subject": "Mia", "relation": "daughter of", "object": "user", "id": id}.items()
    agent.sandbox.env["HEARTBEAT_AGENT"] = "coder"
    assert "only a person" in agent.ctl("memory forget", id, check=False).stderr
    del agent.sandbox.env["HEARTBEAT_AGENT"]
    assert "Mia is my daughter" in agent.ctl("memory forget", id).stdout
    assert "Mia" not in (agent.workspace / "MEMORY.md").read_text()
