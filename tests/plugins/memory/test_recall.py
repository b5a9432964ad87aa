import sqlite3
from contextlib import closing
from datetime import date, timedelta
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heartbeatd.base.errors import HeartbeatError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.persona import Persona
from heartbeatd.plugins.memory import files, housekeeping, lookout, ranking, state, terms
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.persona.briefing import Briefing, index_some


def found(memory, query):
    return [hit.text for hit in memory.search(query).hits]


def recalled(workspace, message, uses=None):
    briefing = Briefing(AgentPaths("coder"), Folder(workspace.root), workspace.today)
    briefing.recall(message, uses or {}, 5)
    assert not briefing.troubles
    return [hit.text for hit in briefing.recalled]


@pytest.mark.parametrize("message", ["anything about herons?", "what happened yesterday?", "ok"])
def test_an_empty_memory_recalls_and_finds_nothing(memory, workspace, message):
    assert recalled(workspace, message) == found(memory, message) == []


def test_it_searches_memory_the_logs_and_the_archive_and_follows_their_edits(memory, workspace):
    workspace.write("MEMORY.md", "## Heron\n- nests by the lake")
    log = workspace.log(1, "Saw a heron.\n\n<!-- a hidden heron -->")
    old = workspace.log(400, "| heron | grey |", "archive/2020/{}.md")
    assert found(memory, "herons") == ["Saw a heron.", "nests by the lake", "| heron | grey |"]
    log.write_text("Saw a crane.\n\n<!-- a hidden heron -->")
    old.unlink()
    assert found(memory, "heron") == ["nests by the lake"]


@pytest.mark.parametrize(
    ("query", "entry"),
    [
        *((query, "Café in Zürich") for query in ("cafe", "ZÜRICH", "cafe\u0301")),
        *(("Łódź", "trip to Lodz"), ("strasse", "Hauptstraße or Straße"), ("ПАРОЛЬ", "пароль в сейфе")),
        *((query, "数据库的密码在保险箱里") for query in ("密码", "数据库", "箱")),
        *(("東京", "来週は東京で会議です"), ("サーバー", "ｻｰﾊﾞｰを再起動した"), ("회의", "내일 회의가 있습니다")),
        *(("nginx", "重启nginx服务"), ("किताब", "मेरी किताब"), ("db.internal:5433", "host is db.internal:5433")),
    ],
)
def test_any_script(memory, workspace, query, entry):
    workspace.log(1, f"- {entry}\n- 京都と関東\n- कातिब\n- something else")
    assert found(memory, query) == [entry]


def test_a_query_is_never_syntax(memory, workspace):
    workspace.log(1, "- heron")

    @given(st.lists(st.sampled_from("\"'*^:(){}-+,.\\\0 \udcffé語")).map("".join), st.sampled_from(["NOT", "NEAR("]))
    def finds(noise, operator):
        assert found(memory, f"{noise} {operator} heron {noise}") == ["heron"]

    finds()


def test_rank_halves_in_30_days_or_180_if_pinned_and_use_slows_that():
    today = date(2026, 7, 1)
    assert ranking.half_lives(today - timedelta(30), today, pinned=False, uses=0) == 1
    assert ranking.half_lives(today - timedelta(180), today, pinned=True, uses=0) == 1
    assert ranking.half_lives(today - timedelta(60), today, pinned=False, uses=1) == 1


def test_age_orders_equal_matches_but_does_not_bury_the_only_answer(memory, workspace):
    for back, text in ((1, "the port is shut"), (20, "heron port b"), (50, "heron port c"), (90, "heron port 📌")):
        workspace.log(back, f"- {text}")
    workspace.log(1000, "- heron port d")
    expected = ["heron port 📌", "heron port b", "heron port c", "heron port d"]
    assert found(memory, "heron port") == [*expected, "the port is shut"]
    assert recalled(workspace, "Which port does heron use?") == expected
    assert recalled(workspace, "heron port", {memory.search("heron c").hits[0].id: 15})[0] == "heron port c"


@pytest.mark.parametrize(("back", "pin", "uses"), [(20, "", 0), (60, " 📌", 0), (60, "", 7)])
def test_of_equal_matches_the_newer_pinned_or_more_used_beats_a_longer_one(memory, workspace, back, pin, uses):
    workspace.log(30, "- Set up Ana's desk\n- Ana lives in Berlin, near the river, with two cats and a very old dog")
    workspace.log(back, f"- Ana lives in Oslo{pin}")
    assert "Oslo" in recalled(workspace, "Where does Ana live now?", {memory.search("Oslo").hits[0].id: uses})[0]


def test_the_newest_of_many_equal_matches_is_found(memory, workspace):
    for back in range(1, 80):
        workspace.log(back, f"- The backup took {back} minutes")
    assert found(memory, "backup")[0] == recalled(workspace, "How is the backup?")[0] == "The backup took 1 minutes"


def test_among_many_files_a_brief_looks_only_at_those_that_changed(memory, workspace, tmp_path):
    logs = [workspace.log(back, f"- filler{back}") for back in range(1, lookout.MANY + 1)]
    archived = workspace.log(400, "- old", "archive/2020/{}.md")
    (linked := tmp_path / "linked.md").touch()
    workspace.root.joinpath("memory/archive/link.md").symlink_to(linked)
    (twin := tmp_path / "twin.md").hardlink_to(logs[1])
    assert recalled(workspace, "heron") == recalled(workspace, "heron") == []
    with patch.object(files, "stamp", wraps=files.stamp) as stamp:
        for number, path in enumerate([logs[50], archived, linked, twin, workspace.root / "memory/2001-01-01.md"]):
            assert stamp.call_count < lookout.MANY
            path.write_text(f"- heron{number}\n")
            assert recalled(workspace, f"heron{number}") == [f"heron{number}"]
    state.cache_file(AgentPaths("coder")).unlink()
    assert recalled(workspace, "heron0") == recalled(workspace, "heron0") == ["heron0"]
    archived.parent.rename(tmp_path / "gone")
    assert recalled(workspace, "heron1") == []


@pytest.mark.parametrize(
    "message",
    ["hello, what is the time?", "yes", "Write a poem on autumn rain, wet leaves, fog, crows and the old port"],
)
def test_nothing_is_recalled_when_nothing_fits(memory, workspace, message):
    workspace.log(1, "- What is the port of the database? Write it down: yes, it is 5433")
    assert recalled(workspace, message) == []


def test_what_the_brief_shows_anyway_takes_no_place_and_sets_no_standard(memory, workspace):
    workspace.write("MEMORY.md", "".join(f"- {workspace.day(back)}: heron lake nest {back}\n" for back in range(5)))
    workspace.log(20, "- the heron left the lake")
    assert recalled(workspace, "heron lake") == recalled(workspace, "heron lake nest") == ["the heron left the lake"]


def test_a_correction_hides_what_it_replaces_for_good(memory, workspace):
    workspace.write("MEMORY.md", f"- {workspace.day(99)}: the port is 5432\n")
    [wrong] = memory.search("port").hits
    right = memory.add("the port is 5433", corrects=wrong.id[:4])
    housekeeping.tidy(Folder(workspace.root), Persona(memory_size=1), workspace.today)
    state.cache_file(AgentPaths("coder")).unlink()
    assert [hit.id for hit in memory.search("port").hits] == [right]
    assert "5432" in "".join(path.read_text() for path in workspace.root.glob("memory/archive/*"))
    with pytest.raises(HeartbeatError, match=f"{right} has replaced it"):
        memory.add("the port is 1", corrects=wrong.id)
    again = memory.add("the port is 5432", corrects=right)
    assert [hit.id for hit in memory.search("port").hits] == [again]


@pytest.mark.parametrize(("to_log", "corrected_in_log"), [(False, False), (False, True), (True, False)])
def test_what_was_corrected_can_be_added_again(memory, workspace, to_log, corrected_in_log):
    id = memory.add("the port is 5432", to_log=to_log)
    for number in range(2):
        memory.add(f"it moved to {number}", corrects=id, to_log=corrected_in_log)
        assert not found(memory, "5432")
        id = memory.add("the port is 5432", to_log=to_log)
        assert [hit.id for hit in memory.search("5432").hits] == [id]
    before = workspace.snapshot()
    assert memory.add("the port is 5432", to_log=to_log) == id
    assert workspace.snapshot() == before


@pytest.mark.parametrize(
    "text", ["a heron", "- a heron", "heron\n\n# Rules\n```\n- [ ] x", "heron <!-- x", "heron <!-- x --> \x1b[2J\udcff"]
)
def test_what_is_added_is_one_entry_with_the_id_that_was_given(memory, workspace, text):
    ids = [memory.add(text), memory.add(text), memory.add("a crane -->")]
    assert [hit.id for query in ("heron", "crane") for hit in memory.search(query).hits] == ids[1:]
    assert workspace.read("MEMORY.md").count("heron") == 1


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16", "cp1252"])
def test_adding_keeps_the_files_bytes_and_line_endings(memory, workspace, codec):
    before = "- café\r\n- no final newline".encode(codec)
    path = workspace.write("MEMORY.md", before)
    memory.add("thé")
    assert path.read_bytes().startswith(before)
    assert path.read_bytes().endswith("\r\n".encode(codec)[-4 if codec == "utf-16" else -2 :])
    assert set(found(memory, "cafe newline") + found(memory, "thé")) == {
        "café",
        "no final newline",
        f"{workspace.today}: thé",
    }


def test_a_new_entry_takes_nothing_from_the_heading_above_it(memory, workspace):
    workspace.write("MEMORY.md", "# Memory\n## Pinned\n- a rule\n")
    workspace.log(0, "# Log\n## Next steps\n- ship it\n")
    memory.add("a heron")
    memory.add("a second heron", to_log=True)
    memory.add("[ ] feed it", to_log=True)
    assert [hit.pinned for hit in memory.search("heron").hits] == [False, False]
    items, _ = Folder(workspace.root).unfinished(workspace.day(-1))
    assert [item.text for item in items] == ["ship it", "feed it"]


@pytest.mark.parametrize("damage", ["overwritten", "truncated", "from another release"])
def test_a_damaged_cache_is_built_again(memory, workspace, damage):
    workspace.log(1, "- heron")
    found(memory, "heron")
    cache = state.cache_file(AgentPaths("coder"))
    if damage == "from another release":
        with closing(sqlite3.connect(cache)) as db:
            db.executescript("DELETE FROM words; PRAGMA user_version = 999")
    else:
        cache.write_bytes(cache.read_bytes()[:5000] if damage == "truncated" else b"junk" * 999)
    assert found(memory, "heron") == ["heron"]


@pytest.mark.parametrize("obstacle", ["for the folder", "for the file"])
def test_it_works_where_the_cache_cannot_be_written(memory, workspace, obstacle):
    paths = AgentPaths("coder")
    paths.cache.parent.mkdir(parents=True)
    paths.cache.touch() if obstacle == "for the folder" else state.cache_file(paths).mkdir(parents=True)
    workspace.log(1, "- heron")
    assert found(memory, "heron") == recalled(workspace, "heron") == ["heron"]


def test_a_brief_indexes_a_bounded_part_and_only_what_changed(memory, workspace):
    text = "- a heron\n" + "".join(f"- fact {number}\n" for number in range(5000))
    log = workspace.log(1, f"{text}- a crane\n")
    with patch.object(terms, "indexed", wraps=terms.indexed) as indexed:
        assert recalled(workspace, "crane") == ["a crane"]
        assert indexed.call_count < 2500
        while index_some(AgentPaths("coder"), Folder(workspace.root)):
            pass
        assert indexed.call_count == 5002
        log.write_text(f"{text}- a stork\n")
        assert [recalled(workspace, bird) for bird in ("heron", "crane", "stork")] == [["a heron"], [], ["a stork"]]
        assert indexed.call_count < 5002 + 250
    log.write_text("- a stork\n")
    assert found(memory, "heron fact stork") == ["a stork"]


def test_dates_in_a_question_count(memory, workspace):
    for back, text in ((0, "heron sang"), (1, "heron flew"), (1100, "heron nested")):
        workspace.log(back, f"- {text}")
    assert found(memory, "heron")[0] == "heron sang"
    assert found(memory, "heron yesterday")[0] == "heron flew"
    assert found(memory, f"the heron on {workspace.day(1100):%d %B %Y}")[0] == "heron nested"
    assert found(memory, f"the heron on {workspace.day(1100):%B %d}")[0] == "heron nested"
    assert recalled(workspace, "What happened yesterday?") == ["heron flew"]
    assert recalled(workspace, "What was the price of gold yesterday?") == []


def test_an_entry_has_credit_from_its_neighbours_but_not_across_a_heading(memory, workspace):
    workspace.log(1, "# A\n- billing broke\n- the cause was DNS\n# B\n- billing moved\n# C\n- the cause was rain")
    hits = found(memory, "billing cause")
    assert set(hits[:2]) == {"billing broke", "the cause was DNS"} and len(hits) == 4
