"""Context health, with the real Claude Code and scripted usage."""

import re
import threading

import pytest

from heartbeatd.claude.context_use import percent_used
from heartbeatd.testing import Call, Say, steps

WINDOW = 400_000
CONTINUES = "An earlier session began this request"


def at(percent, text="", command="sleep 0.4", window=WINDOW):
    """The tool takes long enough for the usage to reach the transcript."""
    return Call("Bash", {"command": command}, text=text, input_tokens=window * percent // 100)


SMALL = at(1, command="true")  # Claude Code would widen its window for a first request that is large.


def logged(folder):
    return "".join(path.read_text() for path in folder.glob("memory/daily-*.md"))


def checkpoints(folder):
    return re.findall(r"(?m)^## Checkpoint \[\d\d:\d\d\] — Context: (\d+)%$", logged(folder))


def openings(agent):
    return [text.partition(".")[0] for text in agent.texts("notice")]


@pytest.mark.variation
def test_each_level_acts_once(either, workspace):
    own = "<checkpoint>Decided on plan B.\n## Next steps\n- [ ] step nine</checkpoint>"
    answers = SMALL, at(49), at(52), at(72), at(74, own), at(86), at(88), Say(f"done {own}", input_tokens=352_000)
    either.model.script = steps(*answers)
    assert either.start().ask("refactor the parser")["content"] == "done"

    assert openings(either) == ["📝 Context at 72%", "🟠 Context at 86%"]
    assert all(f"memory/daily-{workspace.today}.md" in text and "\n\n🫀 " in text for text in either.texts("notice"))
    assert checkpoints(workspace.root) == ["72", "86"]
    assert "> refactor the parser" in logged(workspace.root)
    assert "> Decided on plan B.\n> ## Next steps\n> - [ ] step nine" in logged(workspace.root)
    asked = re.findall(r"Your context is (\d+)% full", either.model.turns[-1].text)
    assert asked == ["72", "86"]
    health = either.json("health")
    assert [(each["level"], each["percent"]) for each in health["crossings"]] == [(50, 52), (70, 72), (85, 86)]
    assert health["context"] == 88


@pytest.mark.light
@pytest.mark.first_case
def test_a_run_at_96_percent_finishes_in_a_second_session_that_has_the_checkpoint(either):
    """This agent has no persona."""
    first = steps(SMALL, at(96, "Files 1 to 7 are converted.", "sleep 0.5; touch finished"), Say("no", delay=30))
    either.model.script = lambda request: Say("all done") if CONTINUES in request.text else first(request)
    assert either.start(limits={"attempts": 1}).ask("convert the files")["content"] == "all done"

    second = either.model.turns[-1]
    assert (second.step, second.message) == (0, "convert the files")
    assert "Context: 96%" in second.text
    assert "Files 1 to 7 are converted." in second.text
    assert openings(either) == ["🔴 Context at 96%"]
    assert checkpoints(either.state) == ["96"]
    assert (either.workspace / "finished").exists()
    assert not (either.workspace / "memory").exists()
    either.model.script = steps(Say("ok"))
    either.ask("another")
    assert CONTINUES not in either.model.turns[-1].text


@pytest.mark.variation
def test_handovers_are_bounded_also_across_a_restart(agent):
    second_began = threading.Event()

    def script(request):
        if CONTINUES in request.text and not second_began.is_set():
            second_began.set()
            return Say("never sent", delay=30)
        return steps(at(96, window=1_000_000), Say("done", delay=0.5))(request)

    agent.model.script = script
    agent.start(persona={"handovers": 1}, claude={"env": {"DISABLE_COMPACT": 1}})
    agent.send("long")
    agent.wait_for(second_began.is_set)
    agent.kill()
    assert agent.start().closing("long")["content"] == "done"
    assert CONTINUES in agent.model.turns[-1].text
    assert ["no handover is left" in text for text in agent.texts("notice")] == [False, True]


@pytest.mark.light
@pytest.mark.variation
def test_a_final_answer_at_96_percent_stands(agent):
    agent.model.script = steps(Say("done", input_tokens=960_000))
    assert agent.start(notify="chat:ops").ask("big")["content"] == "done"
    assert (len(agent.model.turns), openings(agent), checkpoints(agent.state)) == (1, ["🔴 Context at 96%"], ["96"])
    assert agent.lines("notice")[0]["channelId"] == "ops"


@pytest.mark.variation
def test_a_compaction_summary_is_saved(agent, workspace):
    answers = iter((SMALL, at(93), Say("<analysis>hm</analysis><summary>Pending:\n- the rest</summary>")))
    agent.model.script = lambda request: next(answers, Say("done"))
    assert agent.start().ask("long")["content"] == "done"
    assert re.search(r"## Compaction summary \[\d\d:\d\d\]\n\n> Pending:\n> - the rest\n", logged(workspace.root))


@pytest.mark.parametrize(
    ("opening", "tokens", "percent"),
    [(100, 290, 73), (100, 720, 100), (170, 360, 90), (210, 360, 80), (288, 440, 72), (450, 600, 64), (550, 720, 72)],
)
def test_the_window_is_the_one_that_claude_code_was_seen_to_use(opening, tokens, percent):
    assert percent_used(tokens * 1000, {"context_window_size": 1_000_000}, {}, opening * 1000) == percent


def test_the_status_line_corrects_the_window():
    reported = {"context_window_size": 1_000_000, "total_input_tokens": 100_000, "used_percentage": 50}
    assert percent_used(150_000, reported, {}) == 75


@pytest.mark.parametrize(
    ("env", "percent"), [({"DISABLE_AUTO_COMPACT": "1"}, 6), ({"CLAUDE_CODE_AUTO_COMPACT_WINDOW": "50000"}, 60)]
)
def test_variables_that_change_the_window(env, percent):
    assert percent_used(60_000, {"context_window_size": 1_000_000}, env) == percent
