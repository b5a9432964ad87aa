"""The overview, threads and the queue, in Chromium, with real daemons and the real Claude Code."""

import threading

import pytest
from playwright.sync_api import expect

from heartbeatd.testing import Call, Say, steps
from support.browser import scrolls_sideways, serious_findings

MARKDOWN = """## Done
It is **bold**, <script>alert(1)</script> ![cat](https://img.example/cat.png) [bad](javascript:alert(1))

| a | b |
|--:|---|
| 1 | 2 |
"""


def talker(world):
    settings = {"threads": {"busy": "steer"}, "tools": {"enabled": True}, "claude": {"approvals": "5m"}}
    return world.agent("talker", **settings)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def write(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    button(page, "Send").click()


def check(page):
    assert serious_findings(page) == [] and not scrolls_sideways(page)


@pytest.mark.last_case
def test_a_thread_with_files_both_ways_a_reminder_an_approval_and_markdown(world, visit, width):
    agent = talker(world)
    (agent.workspace / "chart.html").write_text("<script>alert(1)</script>")
    command = f"sh -c ': {'x' * (3100 if width == 'desktop' else 1)}; touch {width}.done'"
    script = steps(
        Call("mcp__heartbeat__send", {"text": "Here is the chart", "files": ["chart.html"]}),
        Call("mcp__heartbeat__schedule", {"text": f"Tea on a {width}", "in": "1s"}),
        Call("Bash", {"command": f"sh -c denied-{width}"}),
        Call("Bash", {"command": command}),
        Say(MARKDOWN),
    )
    agent.ctl("pause")
    page = visit("agents/talker/", width)
    page.get_by_label("Attach files").set_input_files({"name": "a b.txt", "mimeType": "text/plain", "buffer": b"mine"})
    write(page, f"Look at this on a {width}")
    log = page.get_by_role("log")
    expect(log).to_contain_text("waiting")
    [sent] = [each for each in world.gateway.inbox(agent="talker") if f"this on a {width}" in each["content"]]
    world.scripts[sent["content"]] = script
    button(page, "Resume").click()

    expect(page.get_by_role("listitem").filter(has=button(page, "Deny"))).to_contain_text(f"sh -c denied-{width}")
    check(page)
    page.get_by_label("Message", exact=True).fill("half a thought")
    button(page, "Deny").click()
    overview = page.context.new_page()
    overview.goto(world.base)
    request = overview.get_by_role("listitem").filter(has_text="talker asks to use Bash")
    expect(request).to_contain_text(command)
    check(overview)
    button(request, "Approve").click()
    expect(request).to_have_count(0)

    expect(log.locator("strong")).to_have_text("bold")
    expect(log).to_contain_text("<script>alert(1)</script>")
    expect(log).to_contain_text(f"Tea on a {width}")
    expect(page.get_by_label("Message", exact=True)).to_have_value("half a thought")
    assert (agent.workspace / f"{width}.done").exists() and not list(agent.state.glob("requests/*"))
    assert log.locator("img, script, a[href^=javascript]").count() == 0
    for name, content in (("a_b.txt", "mine"), ("chart.html", "<script>alert(1)</script>")):
        with page.expect_download() as download:
            log.get_by_role("link", name=name).click()
        assert (download.value.suggested_filename, download.value.path().read_text()) == (name, content)
    check(page)


@pytest.mark.first_case
def test_steering_cancelling_and_the_queue(world, visit, width):
    agent, gate = talker(world), threading.Event()

    def held(request):
        if request.step:
            gate.wait(180)
        return Call("Bash", {"command": "ls"})

    first, steer = f"Sort the {width} files", f"By size, on a {width}"
    world.scripts[first] = held
    page = visit("agents/talker/", width, "dark")
    write(page, first)
    expect(page.get_by_role("listitem").filter(has_text="Bash")).to_contain_text("ls")
    write(page, steer)
    expect(page.get_by_role("log")).to_contain_text(steer)
    expect(page.get_by_label("Message", exact=True)).to_have_value("")
    gate.set()
    expect(page.get_by_role("link", name="Details")).to_have_count(1)  # One answer for both.
    assert any(line.get("merged_into") for line in agent.lines("reply")[-2:])

    gate.clear()
    world.scripts[f"Again, {width}"] = held
    write(page, f"Again, {width}")
    expect(page.get_by_text("Working")).to_be_visible()
    agent.send(f"From the terminal, {width}")
    queue = page.context.new_page()
    queue.goto(f"{world.base}agents/talker/queue")
    waiting = queue.get_by_role("listitem").filter(has_text=f"From the terminal, {width}")
    expect(waiting).to_be_visible()
    check(queue)
    button(waiting, "Cancel").click()
    assert agent.closing(f"From the terminal, {width}")["reason"] == "cancelled"
    button(page, "Cancel").click()
    expect(page.get_by_role("log")).to_contain_text("cancelled")
    gate.set()

    button(page, "Pause").click()
    expect(button(queue, "Resume")).to_be_visible()
    assert agent.status()["paused"]
    button(queue, "Resume").click()
    expect(button(page, "Pause")).to_be_visible()
    page.get_by_role("link", name="New thread").click()
    expect(page.get_by_role("link", name=f"From the terminal, {width}")).to_be_visible()
    check(page)
