import json
import os
from pathlib import Path

import pytest

from support.fake_session import reply

CHAT = {"channel": "telegram", "channelId": "7"}


def sending(fake, *calls, **settings):
    """The tool's answers to these calls."""

    async def script(session):
        return reply(json.dumps([await session.use("send", **call) for call in calls]))

    fake.script = script
    fake.start(tools={"enabled": True}, **settings)
    return json.loads(fake.ask("send it", **CHAT)["content"])


def write(path, text="x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_a_file_is_copied_for_the_runs_route_before_the_reply(fake):
    fake.configure()
    original = write(fake.workspace / "out/किराया.csv", "1,2")
    assert sending(fake, {"text": "Here", "files": ["out/किराया.csv"]}) == ["Sent, with a copy of 1 file."]
    original.write_text("changed")
    notice, _ = fake.lines()
    (copy,) = map(Path, notice["files"])
    assert (notice["kind"], notice["channelId"], notice["content"]) == ("notice", "7", "Here")
    assert (copy.name, copy.read_text()) == ("किराया.csv", "1,2")


def test_what_is_outside_or_no_file_is_refused_and_nothing_is_sent(fake, home):
    fake.configure()
    write(fake.workspace / "fine.txt")
    (fake.workspace / "link").symlink_to(secret := write(home / "secret"))
    os.mkfifo(fake.workspace / "fifo")
    with (fake.workspace / "huge").open("w") as file:
        file.truncate(51 * 1024 * 1024)
    names = {str(secret): "outside", "~/secret": "outside", "link": "outside", "../../../../secret": "outside"}
    names |= {"fifo": "ordinary", ".": "ordinary", "missing": "No such file", "huge": "50 MB", "a\0b": "null"}
    answers = sending(fake, *({"files": ["fine.txt", name]} for name in names))
    assert all(
        answer.startswith("error: ") and why in answer for answer, why in zip(answers, names.values(), strict=True)
    )
    assert not fake.lines("notice") and not list(fake.paths.outgoing.iterdir())


@pytest.mark.parametrize(
    "rule",
    [
        "Read(./keys/.env)",
        "Read(.ENV)",
        "Read(keys/**)",
        "Read(./keys)",
        "Read(/keys/*)",
        "Read(~/**/.env)",
        "Read(//**/.env)",
    ],
)
def test_a_deny_rule_hides_a_file_also_behind_a_link(fake, rule):
    fake.configure()
    write(fake.workspace / "fine.txt")
    (fake.workspace / "link").symlink_to(write(fake.workspace / "keys/.env"))
    calls = ({"files": [name]} for name in ("keys/.env", "link", "keys/../keys/.env", "fine.txt"))
    *hidden, fine = sending(fake, *calls, claude={"deny": [rule, "Edit(fine.txt)"]})
    assert all(rule in answer for answer in hidden) and fine.startswith("Sent")


def test_claude_codes_own_deny_rules_count_too(fake, home):
    fake.configure()
    write(fake.workspace / ".claude/settings.json", '{"permissions": {"deny": ["Read(./a)"]}}')
    write(home / ".claude/settings.json", '{"permissions": {"deny": ["Read(b)"]}}')
    calls = [{"files": [write(fake.workspace / name).name]} for name in "abc"]
    answers = sending(fake, *calls, claude={"args": ["--disallowedTools", "Bash(rm *),Read(c)"]})
    assert all("hides it" in answer for answer in answers)


def test_a_bad_call_says_what_is_wrong_and_a_flood_is_stopped(fake):
    empty, routed, null, *rest = sending(
        fake, {}, {"text": "x", "route": "slack:C1"}, {"text": "x", "files": None}, *[{"text": "x"}] * 18
    )
    assert "Give text" in empty and "`route`. send takes text, files" in routed and null == "Sent."
    assert rest[-2] == "Sent." and "20 times" in rest[-1]


def test_a_job_sends_to_its_own_route(fake):
    async def script(session):
        return reply(await session.use("send", text="halfway"))

    fake.script = script
    job = {"name": "j", "every": "1h", "prompt": "Go", "notify": "slack:C2"}
    fake.start(tools={"enabled": True}, notify="slack:C1", jobs=[job]).command("run a job", job="j")
    assert fake.wait_for(lambda: fake.lines("notice"))[0]["channelId"] == "C2"


def test_an_agent_that_did_not_ask_gets_no_tools(fake):
    fake.start().ask("hi")
    assert fake.turns[0].launch.own_tools == ()
