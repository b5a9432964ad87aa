"""What needs a person, agents that are in a bad way, and what open pages share. With no browser and no Claude Code."""

import asyncio
import html
import json
import re
import shutil
import time
from itertools import count, product
from urllib.parse import urlencode

import pytest
from msgspec.structs import replace

from heartbeatd.gateway.lull import Lull
from heartbeatd.gateway.outbound import deliveries
from heartbeatd.gateway.web.refresher import Refresher
from heartbeatd.mail import failed
from heartbeatd.mail.history import History, Record, RunRecord, Usage
from heartbeatd.mail.ledger import Ledger
from heartbeatd.mail.message import Message
from heartbeatd.plugins.schedule.state import Progress, Timetable
from heartbeatd.store import records
from support.person import Person

HOSTILE = "<img src=x onerror=alert(1)>\"'"
TABS = "", "queue", "work", "schedule", "schedule/checklist", "memory", "threads/t"


@pytest.fixture(scope="module")
def person(world):
    return Person(world.gateway)


def served(world, person, name, **settings):
    agent = world.agent(name, start=False, **settings)
    world.wait_for(lambda: person.get(f"agents/{name}/queue").status == 200)
    return agent


def card(person, id):
    found = re.search(rf'(?s)<li id="{id}".*?</li>', person.get("").text)
    return found[0] if found else ""


def press(person, within, label):
    """As a browser would, on the overview."""
    [form] = [each for each in re.findall(r"(?s)<form.*?</form>", within) if f">{label}</button>" in each]
    fields = {name: html.unescape(value) for name, value in re.findall(r'name="(\w+)" value="([^"]*)"', form)}
    assert person.post(re.search(r'action="\./([^"]*)"', form)[1], **fields).status == 303


def test_a_block_shows_its_remedy_and_a_failure_is_dismissed(world, person):
    agent = served(world, person, "spent", limits={"runs_per_day": 1}, timezone="UTC")
    ledger = Ledger()
    for at in (time.time(), time.time() + 86400):  # Midnight may pass.
        ledger.spend(time.strftime("%Y-%m-%d", time.gmtime(at)), Usage(runs=1))
    records.save(agent.state / "ledger.json", ledger)
    failed.keep(agent.state / "failed", Message(HOSTILE, HOSTILE, time.time()), cancelled=False)
    agent.start()
    agent.send("One too many")
    agent.until("blocked")
    blocked, failure = card(person, "blocked-spent"), card(person, "failed-spent")
    assert "runs_per_day" in blocked
    press(person, blocked, "Try again now")
    assert [person.get(f"agents/spent/{tab}").status for tab in TABS] == [200] * len(TABS)

    assert "&lt;img src=x" in failure
    press(person, failure, "Dismiss")
    world.wait_for(lambda: not card(person, "failed-spent"))
    assert failed.count(agent.state / "failed") == 0
    agent.stop()


def test_an_undelivered_reply_is_tried_again(world, person):
    lost = deliveries.Delivery(route="webhook:gone", content=f"**Lost** {HOSTILE}", error="the first cause")
    deliveries.save(world.gateway.state / "set-aside", lost)
    shown = card(person, "undelivered")
    assert "Lost &lt;img src=x" in shown and "the first cause" in shown
    press(person, shown, "Retry")
    world.wait_for(lambda: "has no [webhooks.gone]" in card(person, "undelivered"))
    press(person, card(person, "undelivered"), "Discard")
    assert person.post("deliveries/retry", id=lost.id).status == 404


def test_an_alert_needs_a_person_until_its_all_clear_and_no_screen_takes_text_for_markup(world, person):
    agent, now, said = served(world, person, "wary"), time.time(), f"**Disk** is [full](https://a.example) {HOSTILE}"
    timetable = Timetable(progress={"beat": Progress(last=now, outcome="alert", text=said, gate_errors=HOSTILE)})
    for key in ("beat", "job:removed"):
        timetable.open(key, said, "")
    records.save(agent.state / "timetable.json", timetable)
    texts = dict.fromkeys(("result", "detail", "branch"), HOSTILE)
    lists = dict.fromkeys(("denied", "refused_hosts", "commands", "files"), (HOSTILE,))
    run = RunRecord("s", now, HOSTILE, tools={HOSTILE: 1}, **texts, **lists)
    record = Record("r", now, "job", "alert", Message("r", HOSTILE), said, (run,), HOSTILE, HOSTILE, agent=HOSTILE)
    History(agent.state / "history").append([record])
    assert person.post("agents/wary/schedule/tasks/add", title=HOSTILE).status == 303
    assert person.post("agents/wary/memory/add", text=HOSTILE, pin="on").status == 303

    assert "has 1 open alert" in card(person, "alerts-wary") and "Disk is full" in card(person, "alerts-wary")
    for path in ("", "history?agent=wary", "agents/wary/schedule", "agents/wary/runs/r", "agents/wary/memory"):
        text = person.get(path).text
        assert "&lt;img src=x" in text and not re.search(r"<img src=x|\*\*Disk|📌", text), path
    timetable.end("beat", "a later run")
    records.save(agent.state / "timetable.json", timetable)
    assert not card(person, "alerts-wary")


def test_a_task_is_removed_unless_another_waits_for_it(world, person):
    agent = served(world, person, "tidy")
    first = agent.json("task add", "First")["id"]
    second = agent.json("task add", "Second", "--after", first)["id"]
    assert f"the task {second} waits for it" in person.post("agents/tidy/schedule/tasks/remove", task=first).text
    agent.ctl("task remove", second)
    assert person.post("agents/tidy/schedule/tasks/remove", task=first).status == 303
    assert "No tasks" in person.get("agents/tidy/schedule").text


def test_a_damaged_agent_says_why_and_spoils_no_page_of_all(gateway):
    for name in ("unset", "bare", "garbled", "folders"):
        gateway.add_agent(name)
    box = gateway.sandbox
    (box.config / "agents/unset.toml").write_text("[claude\n")
    shutil.rmtree(box.state("bare"))
    shutil.rmtree(box.workspace("bare"))
    files = "ledger.json", "timetable.json", "tasks.json", "worktrees/works.json", "history/2026-01-01.jsonl"
    for name in files:
        (box.state("folders") / name).mkdir(parents=True)
        (box.state("garbled") / name).parent.mkdir(exist_ok=True)
        (box.state("garbled") / name).write_bytes(b"\xff{\n")
    gateway.start(http={"listen": "127.0.0.1:0"}, web={"enabled": True})
    person = Person(gateway)
    for path in ("", "history", "history?q=two+words", "usage"):
        assert (answer := person.get(path)).status == 200 and "folders" in answer.text, path
    assert "Runs of folders are left out" in person.get("history").text
    assert "unset.toml" in card(person, "stopped-unset") and "ledger.json" in card(person, "stopped-garbled")
    for name, tab in product(("unset", "bare", "garbled", "folders"), TABS):
        answer = person.get(f"agents/{name}/{tab}")
        is_explained = name != "bare" and str(box.home) in answer.text and f"<h1>{name}</h1>" in answer.text
        assert answer.status == 200 or is_explained, (name, tab, answer.text)
    assert "Traceback" not in gateway.log


def test_a_run_has_its_page_between_closing_and_reaching_the_history(world, person):
    closed = Record("between", time.time(), "message", "reply", Message("between", "Asked"), "Just answered")
    records.save(served(world, person, "closing").state / "ledger.json", Ledger(unrecorded=[closed]))
    assert "Just answered" in person.get("agents/closing/runs/between").text


def test_a_phrase_is_found_from_any_letter_to_any_other(world, person):
    text = "Go to the\tcafé on a  Größe day"
    record = Record("p", time.time(), "message", "reply", Message("p", text))
    History(served(world, person, "phrased").state / "history").append([record])

    def finds(phrase):
        return "runs/p" in person.get(f"history?{urlencode({'agent': 'phrased', 'q': phrase})}").text

    assert all(finds(text[start:].upper()) and finds(text[: start + 1]) for start in range(len(text)))
    assert not finds("the day")


def test_a_pools_run_is_listed_once_whichever_host_has_its_member(world, person):
    member, pool, now = served(world, person, "twin"), served(world, person, "twins"), time.time()
    runs = [Record(host, now, "message", "reply", Message(host, f"twin of {host}")) for host in ("here", "far")]
    History(member.state / "history").append(runs[:1])
    History(pool.state / "history").append([replace(each, agent="twin", host=each.id) for each in runs])
    (world.gateway.state / "fleet.json").write_text(json.dumps({"format": 1, "host": "here", "written": now}))
    for listed in (person.get("history?q=twin+of").text, world.sandbox.ctl("history", "--json", "-n", "0").stdout):
        assert (listed.count("twin of here"), listed.count("twin of far")) == (1, 1)
    (world.gateway.state / "fleet.json").unlink()


def test_browsers_share_a_live_page_but_not_its_token_and_see_their_own_action(world, person):
    served(world, person, "shared")
    other, live = Person(world.gateway), {"X_Requested_With": "live.js"}
    for each in (person, other):
        assert set(re.findall(r'"csrf" value="(\w+)"', each.get("agents/shared/", **live).text)) == {each.csrf}
    other.post("agents/shared/pause", live)
    assert "Resume" in other.get("agents/shared/", **live).text


def test_an_address_is_rendered_once_for_each_change():
    async def scenario():
        refresher, renders = Refresher(lull := Lull()), count(1)
        lull.end()  # A delivery that never ends holds no page up for good.
        together = await asyncio.gather(*(refresher.result_of("/", renders.__next__) for _ in range(50)))
        refresher.forget()
        assert (set(together), await refresher.result_of("/", renders.__next__)) == ({1}, 2)
        refresher.close()

    asyncio.run(scenario())
