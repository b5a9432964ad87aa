"""History, a run, work, the schedule, memory and usage, in a browser."""

import re
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect

from heartbeatd.mail.history import History, Record, RunRecord
from heartbeatd.mail.message import Message
from heartbeatd.testing import Call, Fail, Say, steps
from support.browser import SIZES, scrolls_sideways, serious_findings
from support.repository import OwnersRepository

HOSTILE = "<img src=x onerror=alert(1)>"
ODD_ID = "../a b/{c}?#%2F\\é"


@pytest.fixture(params=["phone", pytest.param("desktop", marks=pytest.mark.variation)])
def width(request):
    """`check` looks at both widths in either case."""
    return request.param


def check(page):
    before = page.viewport_size
    for size in SIZES.values():
        page.set_viewport_size(size)
        assert not scrolls_sideways(page)
    page.set_viewport_size(before)
    if before == SIZES["desktop"]:  # Axe is slow, and the demo's test has it look at every screen.
        assert serious_findings(page) == []
    assert page.locator("main img").count() == 0
    assert len(page.request.get(page.url).body()) < 150_000


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def follow(within, name):
    within.get_by_role("link", name=name).first.click()


def shows(page, text):
    expect(page.get_by_text(text).first).to_be_visible()


def served(world, visit, name, width="desktop", **settings):
    """An agent that the gateway has learnt of, and a page to look at it with."""
    agent, page = world.agent(name, **settings), visit("account", width)
    world.wait_for(lambda: page.request.get(f"agents/{name}/work").ok)
    return agent, page


def test_a_failed_run_is_found_and_retried_and_each_turn_shows_its_own_steps(world, visit, width):
    settings = {"claude": {"allow": ["Bash"]}, "threads": {"context": "resume"}}
    agent, page = served(
        world, visit, f"runs-{width}", width, limits={"attempts": 1, "tokens_per_day": 900_000}, **settings
    )
    first, second = f"{HOSTILE} Größe", "and then?"
    world.scripts[first] = steps(Fail(400, "invalid_request_error"))
    assert agent.ask(first, id=ODD_ID, thread="t")["kind"] == "failure"
    agent.record(ODD_ID)

    page.goto("history")
    page.get_by_label("Search").fill("GRÖSSE")
    page.get_by_label("Agent").select_option(agent.name)
    page.get_by_label("Outcome").select_option(label="Any failure")
    press(page, "Search")
    shows(page, "Clear the filters")
    check(page)
    follow(page, first)
    shows(page, "Attempt 1")
    world.scripts[first] = steps(Call("Bash", {"command": "echo $((6 * 7))-found; exit 3"}), Say("**All done**"))
    press(page, "Retry")
    expect(page.locator("strong")).to_have_text("All done")
    timeline = page.locator("#steps")
    shows(timeline, "42-found")
    shows(timeline, "failed")
    expect(page.get_by_role("button", name="Retry")).to_have_count(0)
    check(page)

    calls = iter([Call("Bash", {"command": "echo later-step"})])
    world.scripts[second] = lambda request: next(calls, Say("That is all"))
    agent.ask(second, id="second", thread="t")
    assert agent.record("second")["runs"][0]["forked"]
    earlier = page.url
    page.goto(f"agents/{agent.name}/runs/second")
    shows(timeline, "later-step")
    expect(page.get_by_text("42-found")).to_have_count(0)
    own, fork = (Path(run["transcript"]) for each in agent.json("history")[1:] for run in each["runs"])
    own.unlink(missing_ok=True)
    page.goto(earlier)
    shows(timeline, "42-found")
    expect(page.get_by_text("later-step")).to_have_count(0)
    fork.unlink()
    page.reload()
    shows(timeline, "The transcript has been pruned")

    follow(page, "Usage")
    follow(page, agent.name)
    tokens = sum(day["tokens"] for day in agent.json("usage"))
    shows(page, f"{tokens:,} of 900,000 tokens")
    expect(page.get_by_role("img", name="Tokens by day and agent")).to_be_visible()
    page.get_by_text("As a table").click()
    expect(page.get_by_role("group", name="Tokens by day").get_by_role("cell")).to_have_text(f"{tokens:,}")
    check(page)


@pytest.mark.variation
def test_pages_of_the_history_miss_and_repeat_nothing_and_stay_light(world, visit):
    agent, page = served(world, visit, "archive", start=False)
    now, heavy = time.time(), '"<' * 50_000
    page.goto("history?agent=archive")
    shows(page, "No runs yet")
    runs = (RunRecord("s", now, "m", result="crash", detail=heavy),) * 30
    History(agent.state / "history").append(
        [Record("heavy", now - 9 * 86400, "message", "gave_up", Message("heavy", heavy), heavy, runs)]
        + [Record(f"{n}", now - 86400 * (n < 5), "job", "ok", Message(f"{n}", f"item {n}")) for n in range(95)]
    )
    page.goto("history?agent=archive&since=7d")
    seen, older = [], page.get_by_role("link", name="Older")
    while True:
        seen += page.get_by_role("link", name="item").all_inner_texts()
        if not older.count():
            break
        page.goto(older.get_attribute("href"))
    assert seen == [f"item {n}" for n in reversed(range(95))]
    page.goto("history?agent=archive&q=late+comer")
    shows(page, "Nothing matches")
    History(agent.state / "history").append([Record("..", now, "message", "reply", Message("..", "a late comer"))])
    follow(page, "a late comer")
    shows(page, "No model was run")
    page.goto("agents/archive/runs/heavy")
    assert len(page.request.get(page.url).body()) < 150_000
    assert [page.request.get(f"history?{bad}").status for bad in ("before=x", "since=x", "agent=x")] == [400, 400, 404]


def test_a_branch_is_reviewed_discarded_restored_and_merged(world, visit, width):
    owner = OwnersRepository(world.sandbox.home / f"app-{width}", world.sandbox.home).commit({"app.py": "one\n"})
    settings = {"workspace": str(owner.folder), "worktree": {"enabled": True}, "claude": {"allow": ["Bash"]}}
    agent, page = served(world, visit, f"work-{width}", width, **settings)
    page.goto(f"agents/{agent.name}/work")
    shows(page, "No work to review")
    command = f"echo '{HOSTILE}{'x' * 200}' > app.py; seq -f '%060g' 900 > zeros"
    world.scripts["Change the app"] = steps(Call("Bash", {"command": command}), Say("Changed"))
    branch = agent.ask("Change the app")["branch"]
    shows(page, "unmerged")
    page.goto(f"agents/{agent.name}/")
    follow(page, "Change the app")
    expect(page.get_by_role("link", name="Review the diff")).to_have_attribute("href", re.compile(f"/work/{branch}$"))
    page.goto(world.base)
    follow(page.get_by_role("listitem").filter(has_text=f"{agent.name} has work to review"), "Review")
    shows(page, f"+{HOSTILE}")
    shows(page, "-one")
    assert len(page.request.get(page.url).body()) < 150_000
    follow(page, "More of the diff")
    shows(page, f"+{900:060}")
    check(page)

    press(page, "Discard")
    shows(page, "It can be restored")
    assert owner.branches() == [] and f"branches-{agent.name}" not in page.request.get(world.base).text()
    follow(page, "Change the app")
    press(page, "Restore")
    owner.write("app.py", "unsaved\n")
    press(page, "Merge")
    shows(page, "Your checkout is as it was")
    owner.git("checkout", "app.py")
    seen = owner.git("rev-parse", branch)
    owner.git("branch", "--force", branch, owner.git("commit-tree", "-p", seen, "-m", "More", f"{seen}^{{tree}}"))
    press(page, "Merge")
    shows(page, "it has changed since you opened it")
    page.reload()
    press(page, "Merge")
    shows(page, f"Merged {branch} into main")
    assert (owner.folder / "app.py").read_text().startswith(HOSTILE)
    page.goto(f"agents/{agent.name}/work/{branch}")
    shows(page, "has been merged or removed")


def test_jobs_tasks_and_the_heartbeat_are_run_from_the_schedule(world, visit, width):
    agent, page = served(world, visit, f"plans-{width}", width)
    page.goto(f"agents/{agent.name}/schedule")
    shows(page, "No jobs or reminders")
    page.get_by_label("Name").fill("tea")
    page.get_by_label("Schedule").select_option("every")
    page.get_by_label("When").fill("soon")
    page.get_by_label("Prompt").fill(HOSTILE)
    page.get_by_label("A reminder").check()
    press(page, "Add job")
    shows(page, "Cannot add the job: every")
    page.get_by_label("When").fill("2h")
    press(page, "Add job")
    shows(page, "Added tea")
    assert [(job["schedule"], job["text"]) for job in agent.json("job list")] == [("every 2h", HOSTILE)]
    press(page.locator("#jobs"), "Run now")
    expect(page.get_by_role("list", name="Past outcomes of tea").get_by_role("link")).to_have_count(1)

    answer = world.model.script
    asks = Say("TASK_BLOCKED: Which colour?")
    world.model.script = lambda request: asks if "Paint the shed" in request.text else answer(request)
    try:
        page.get_by_label("New task").fill("Paint the shed")
        press(page, "Add task")
        shows(page.locator("#tasks"), "pending")
        press(page.locator("#beat"), "Run now")
        page.get_by_label("Your answer").fill("Green")
    finally:
        world.model.script = answer
    shows(page.locator("#beat"), "skipped")
    check(page)
    press(page, "Answer")
    shows(page, "is pending again")
    assert agent.json("task list")[0]["notes"] == ["You asked: Which colour?\nI answered: Green"]
    press(page, "Mark done")
    press(page.locator("#jobs"), "Remove")
    shows(page, "No jobs or reminders")
    assert agent.json("task list")[0]["status"] == "done"


def test_the_checklist_is_not_saved_over_an_edit_made_meanwhile(world, visit, width):
    agent, page = served(world, visit, f"checks-{width}", width, start=False)
    (file := agent.workspace / "HEARTBEAT.md").write_bytes(b"\r\n- disk\r\n")
    page.goto(f"agents/{agent.name}/schedule")
    follow(page, "Edit HEARTBEAT.md")
    box = page.get_by_label("Checklist")
    expect(box).to_have_value("\n- disk\n")
    box.fill(typed := f"- disk\n</textarea>{HOSTILE}\n")
    file.write_bytes(theirs := b"- disk\r\n- backups\r\n")
    press(page, "Save")
    shows(page, "the file was changed while you edited it")
    shows(page, "- backups")
    expect(box).to_have_value(typed)
    assert file.read_bytes() == theirs
    check(page)
    press(page, "Save over it")
    shows(page, "Saved HEARTBEAT.md")
    assert file.read_bytes() == typed.replace("\n", "\r\n").encode()


def test_a_sandboxed_agents_links_lead_the_page_nowhere(world, visit):
    agent, page = served(world, visit, "fenced", start=False, sandbox={"enabled": True})
    (outside := world.sandbox.home / "private.md").write_text("- the owner's own\n")
    for name in ("HEARTBEAT.md", "MEMORY.md"):
        (agent.workspace / name).unlink(missing_ok=True)
        (agent.workspace / name).symlink_to(outside)
    page.goto("agents/fenced/work")
    for path in ("schedule", "schedule/checklist", "memory"):
        text = page.request.get(f"agents/fenced/{path}").text()
        assert "leads out of the sandbox" in text and "s own" not in text
    form = {"csrf": page.locator("[name=csrf]").first.input_value(), "text": "mine"}
    assert page.request.post("agents/fenced/schedule/checklist", form=form).status == 400
    assert outside.read_text() == "- the owner's own\n"


def test_a_memory_is_added_found_corrected_and_forgotten(world, visit, width):
    agent, page = served(world, visit, f"notes-{width}", width, start=False)
    page.goto(f"agents/{agent.name}/memory")
    page.get_by_label("New memory").fill(f"Staging listens on 8443 {HOSTILE}")
    page.get_by_text("It states a fact").click()
    for label, text in (("Subject", "staging"), ("Relation", "listens on"), ("Object", "8443")):
        page.get_by_label(label).fill(text)
    press(page, "Add")
    shows(page.get_by_role("listitem"), HOSTILE)
    page.get_by_label("Search").fill("staging")
    press(page, "Search")
    shows(page, "Facts about staging")
    check(page)
    follow(page, "Correct")
    expect(page.get_by_label("Correction")).to_have_value(f"Staging listens on 8443 {HOSTILE}")
    page.get_by_label("Correction").fill("Staging listens on 9443")
    press(page, "Save correction")
    shows(page, "Corrected.")
    expect(page.get_by_role("listitem").filter(has_text="Staging")).to_contain_text(["9443"])
    expect(page.get_by_text("on 8443")).to_have_count(0)
    follow(page, "forget")
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Forget")
    shows(page, "Forgot")
    assert "9443" not in (agent.workspace / "MEMORY.md").read_text()
