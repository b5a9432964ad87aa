"""Replies, checklists, tasks and ping addresses."""

import pytest

from heartbeatd.base.errors import HeartbeatError, SettingsError
from heartbeatd.base.paths import AgentPaths, shipped
from heartbeatd.config.agent import load_settings
from heartbeatd.plugins.schedule import checklist, ping, tasks
from heartbeatd.plugins.schedule.check_result import CheckResult, judge
from heartbeatd.plugins.schedule.tasks import Tasks
from heartbeatd.testing.sandbox import write_toml


@pytest.mark.parametrize("token", ["HEARTBEAT_OK", "NO_REPLY", r"HEARTBEAT\_OK"])
@pytest.mark.parametrize("dressed", ["{}", "**{}**", "`{}`", "{}.", " **{}.**\r\n", "```text\n{}\n```", "_{}_"])
def test_the_token_alone_is_silent(token, dressed):
    assert judge(dressed.format(token)) == CheckResult("ok")


@pytest.mark.parametrize("token", ["HEARTBEAT_OK", "NO_REPLY"])
@pytest.mark.parametrize(
    "dressed", ["{} 👍", "({})", "✔️ {}", "{} 👍🏽🎉", "- {} :)", "「{}」。", "{}\n\n🟢", "<b>{}</b>", "{0}, {0}…"]
)
def test_the_token_with_no_other_word_is_silent(token, dressed):
    assert judge(dressed.format(token)) == CheckResult("ok")


@pytest.mark.parametrize("beside", ["⚠️", "🚨", "👍 🔴", "👎🏽", "✗", ":(", "？", "(96%)", "磁盘"])
def test_a_sign_of_trouble_or_a_word_in_any_script_outweighs_the_token(beside):
    assert judge(f"NO_REPLY {beside}") == CheckResult("alert", f"NO_REPLY {beside}")
    assert judge(f"HEARTBEAT_OK\n{beside}") == CheckResult("alert", beside)


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ("HEARTBEAT_OK\n\nDisk 99%", "Disk 99%"),
        ("HEARTBEAT_OK but db is down", "HEARTBEAT_OK but db is down"),
        ("I cannot say HEARTBEAT_OK today", "I cannot say HEARTBEAT_OK today"),
        ("HEARTBEAT_OK ❌", "HEARTBEAT_OK ❌"),
        ("HEARTBEAT_OK?", "HEARTBEAT_OK?"),
        ("...", "..."),
        ("👍", "👍"),
    ],
)
def test_anything_beside_the_token_is_delivered(reply, said):
    assert judge(reply) == CheckResult("alert", said)


@pytest.mark.parametrize("sign", ["ℹ️", ":+1:", ":white_check_mark:"])
def test_a_harmless_sign_is_no_word(sign):
    assert judge(f"HEARTBEAT_OK {sign}") == CheckResult("ok")


def test_an_empty_reply_or_a_denied_tool_is_never_ok():
    assert {judge(" \n").outcome, judge("HEARTBEAT_OK", ["Bash: df"]).outcome} == {"could_not_check"}


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "HEARTBEAT.md").write_bytes(text.encode(encoding))
    return checklist.read(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "",
        shipped("etc/workspace/HEARTBEAT.md").read_text(),
        "---\ntitle: Checks\ntags:\n  - a\n---\n# Daily\n\n## Keep this empty to skip\n",
        "Checks\n======\n\nWeekly\n------\n\n---\n",
        "- [ ]\n-\n* \n1.\n2) [ ] \n```\n```\n",
        "- [x] done\n  and its second line\n* [X] too\n1. [x] also\n- ~~dropped~~\n",
        "<!-- one\n- [ ] hidden\n-->\n[//]: # (another)\n",
        "# Template\n\n```markdown\n# Keep this empty to skip.\n\n# Add checks below.\n```\n",
        "~~~ MD\n<!-- one\n- [ ] hidden\n-->\n- [ ]\n- [x] done\n~~~\n",
        "````markdown\n---\ntitle: Checks\n---\nChecks\n======\n```\n```\n````\n",
        "```md\n<!-- the fence is never closed -->\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_checklist_with_nothing_to_do(tmp_path, text, encoding):
    assert read(tmp_path, text.replace("\n", "\r\n"), encoding) == ""


@pytest.mark.parametrize(
    "text",
    [
        "- disk",
        "Look at the logs.",
        "检查磁盘",
        "```sh\n# df\n```",
        "```markdown\n# Daily\n- disk\n```",
        "```markdown\n# Daily\n```\n- disk",
        "````markdown\n```sh\n# df\n```\n````",
        "```\n<!-- kept -->\n```",
        "- [x] done\n  - [ ] but not this",
        "---\n- between rules\n---",
        "- disk\n---",
        "<!-- never closed\n- disk",
        "#1 check the disk",
    ],
)
def test_a_checklist_with_content(tmp_path, text):
    assert read(tmp_path, text) == text


def test_an_unreadable_checklist_is_not_an_empty_one(tmp_path):
    (tmp_path / "HEARTBEAT.md").symlink_to("gone")
    with pytest.raises(HeartbeatError, match=r"HEARTBEAT\.md"):
        checklist.read(tmp_path)


def test_tasks_go_by_priority_and_wait_for_what_they_depend_on():
    known, order = Tasks(), []
    for id, priority, after in [("low", -1, []), ("first", 0, []), ("second", 0, []), ("urgent", 2, ["sec"])]:
        known.add(id, id, priority, after, now=0)
    while task := known.next():
        known.conclude(task, task.id, "Fine.\n**TASK_DONE**: all of it", attempts=3, now=0)
        order.append(task.id)
    assert order == ["first", "second", "urgent", "low"]


@pytest.mark.parametrize("reply", ["", "I did it.", "I would write TASK_DONE", "TASK_DONE\nTASK_FAILED: no", "echo"])
def test_a_run_that_states_no_one_outcome_has_not_done_the_task(reply):
    known = Tasks()
    known.add("t", "Title", 0, [], now=0)
    (task,) = known.tasks
    states = []
    for run in ("a", "a", "b"):  # A crash can repeat a conclusion.
        known.conclude(task, run, tasks.request(task) if reply == "echo" else reply, attempts=2, now=0)
        states.append(task.status)
    assert states == ["pending", "pending", "failed"]


@pytest.mark.parametrize(
    ("url", "up", "down"),
    [
        ("https://hc.test/uuid", "https://hc.test/uuid", "https://hc.test/uuid/fail"),
        (
            "https://hc.test/k/slug/?create=1",
            "https://hc.test/k/slug/?create=1",
            "https://hc.test/k/slug/fail?create=1",
        ),
        ("http://k.test/api/push/T", "http://k.test/api/push/T?status=up&msg=OK", "?status=down&msg=why"),
        ("http://k.test/api/push/T?status=up&msg=OK&ping=", "?status=up&msg=OK&ping=", "?status=down&msg=why&ping="),
    ],
)
def test_ping_addresses(url, up, down):
    assert ping.address(url, "").endswith(up) and ping.address(url, "why").endswith(down)


@pytest.mark.parametrize(
    "job",
    [{"cron": "61 * * * *"}, {"cron": "0 0 30 2 *"}, {}, {"cron": "@daily", "every": "1h"}, {"at": "soon"}, {"crn": 1}],
)
def test_a_malformed_job_is_named(home, job):
    good = {"name": "good", "prompt": "Go", "every": "1h"}
    write_toml((paths := AgentPaths("coder")).settings, {"jobs": [good, {"name": "standup", "prompt": "Go", **job}]})
    with pytest.raises(SettingsError, match="standup"):
        load_settings(paths)
