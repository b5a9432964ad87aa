from datetime import date

import pytest

from heartbeatd.plugins.memory import unfinished
from heartbeatd.plugins.memory.files import Folder


def open_items(workspace):
    items, errors = Folder(workspace.root).unfinished(workspace.today)
    assert not errors
    return [item.text for item in items]


@pytest.mark.parametrize(
    "log",
    [
        "\x1b[31m- [ ] ship it\x1b[0m",
        *("- [ ] ship it", "* [] ship it", "1. [ ] ship it", "[ ] ship it", "-[ ] ship it", "TODO: ship it"),
        *("## Next steps\n- ship it", "### 📋 To-Do:\n\n1. ship it", "## TODO (for tomorrow)\n+ ship it"),
        *("**Next steps:**\n- ship it", "Did a lot.\nOpen items:\n- ship it", "To do\n-----\n• ship it"),
        *("- Next steps:\n  - ship it\n- had lunch", "## Pending / Follow-ups\n### Website\n- ship it"),
        *("## To do\n- ship it\n  - a detail\n## Notes\n- had lunch", "## To do\n- ship\n  it <!-- soon -->"),
        *("- the release\n  - [x] build it\n  - [ ] ship it", "## To do\n- ~~build it~~\n- test it ✅\n- ship it"),
        *("## Next steps for the site\n- ship it\n- None", "## To do\n- ship it\n### Done\n- build it"),
    ],
)
def test_open_work_as_people_write_it(workspace, log):
    workspace.log(1, log)
    assert open_items(workspace) == ["ship it"]


@pytest.mark.parametrize(
    "log",
    [
        *("- [x] shipped", "- [ ]", "- [ ] ...", "## To do\n-\n- (none)\n- N/A\n- _Nothing yet_\n- [next item]\n- TBD"),
        *("```\n- [ ] an example\n```", "<!--\n- [ ] an example\n-->", "> - [ ] quoted", "- [link](https://x.example)"),
        *("## Notes on the todo app\n- it is slow", "## Next.js\n- upgraded", "## OpenClaw\n- installed"),
    ],
)
def test_what_is_not_open_work(workspace, log):
    workspace.log(1, log)
    workspace.write("USER.md", "- [ ] likes short replies")
    assert open_items(workspace) == []


def test_it_looks_at_yesterday_and_the_seven_days_before(workspace):
    for back in (-1, 0, 1, 8, 9):
        workspace.log(back, f"- [ ] from {back}")
    workspace.log(2, "- [ ] prefixed".encode("utf-16"), "daily-{}.md")
    workspace.log(3, "- [ ] on a topic\r\n", "{}-website.md")
    workspace.write("memory/ideas.md", "- [ ] unrelated")
    workspace.write("memory/2026-13-45.md", "- [ ] no day")
    assert open_items(workspace) == ["from 1", "prefixed", "on a topic", "from 8"]


def test_a_later_log_ticks_an_item_and_can_open_it_again(workspace):
    workspace.log(5, "## To do\n- Renew the **cert**\n- item 1\n- item 10\n- water plants\n- call Bo\n- repeated")
    workspace.log(3, "- [x] renew the cert.\n- [X] item 1 (took an hour)\n- [x] water plants\n- [ ] repeated")
    workspace.log(2, "- [ ] water plants")
    workspace.log(0, "## Done\n- Call Bo")
    assert open_items(workspace) == ["water plants", "repeated", "item 10"]


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        *(("- [x] a\n- [ ] a", ["a"]), ("- [ ] a\n- [x] a (PR 1)\n- [ ] a", ["a"]), ("- [x] a\n- [ ] a\n- [x] a", [])),
        *(("- [ ] Make CI show ✅", ["Make CI show ✅"]), ("- [ ] Set status: done", ["Set status: done"])),
        ("- [ ] Set status: done\n- [x] Set status: done\n- [ ] ~~a~~\n- [ ] b (done)", []),
        ("- [ ] Fix C++ build\n- [ ] Fix C# build\n- [x] Fix C# build", ["Fix C++ build"]),
        ("- [ ] Fix C++ build\n- [x] Fix C# build", ["Fix C++ build"]),
        *(("Next steps\n---\n- a\n\nNotes\n---\n- b", ["a"]), ("Did a lot.\nTo do\n---\nFirst:\n- a", ["a"])),
        ("TODO: a\n---\n- b", ["a"]),
    ],
)
def test_open_work_that_looks_done_or_like_prose(workspace, log, expected):
    workspace.log(1, log)
    assert open_items(workspace) == expected


def test_the_list_is_bounded_and_says_what_it_leaves_out():
    items = [unfinished.Item(f"item {number} \x1b[2J" + "x" * 500, date(2026, 1, 1)) for number in range(100)]
    heading, *shown, last = unfinished.as_list(items).split("\n")
    assert (heading, last) == ("📋 Resuming from last session:", f"- …and {100 - len(shown)} more")
    assert len("".join(shown).encode()) <= 1500
    assert "\x1b" not in shown[0]
    assert unfinished.as_list([]) == ""


@pytest.mark.parametrize(
    ("existing", "expected"),
    [
        ([], "daily-{}.md"),
        (["notes.md"], "daily-{}.md"),
        (["2020-01-01.md"], "{}.md"),
        (["2020-01-01-topic.md"], "{}.md"),
        (["archive/2020-01-01.md"], "{}.md"),
        (["2020-01-01.md", "daily-2020-01-02.md"], "daily-{}.md"),
        (["daily-2020-01-01.md", "2020-01-02-topic.md"], "daily-{}.md"),
    ],
)
def test_todays_log_is_named_as_the_workspace_names_them(workspace, existing, expected):
    for name in existing:
        workspace.write(f"memory/{name}", "")
    assert Folder(workspace.root).log_for(workspace.today).name == expected.format(workspace.today)
