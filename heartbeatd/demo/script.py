"""What the demo's model answers."""

from dataclasses import replace

from heartbeatd.base.paths import AgentPaths
from heartbeatd.base.text import one_line
from heartbeatd.demo.agents import NOTES
from heartbeatd.mail.status import live_status
from heartbeatd.testing import Answer, Call, Request, Say, steps

FIX = "Yes, fix it and add a test"
DEPLOY = "Deploy v1.4.2 to production"
COMPARE = "Compare the three search engines"

_TEST = """\
from shop.cart import total


def test_a_discount_leaves_shipping_alone():
    assert total([2000], discount=10) == 1800 + 490
"""
_EDIT = {
    "file_path": "shop/cart.py",
    "old_string": "(goods + shipping) * (100 - discount) // 100",
    "new_string": "goods * (100 - discount) // 100 + shipping",
}
_fix = steps(
    Call("Read", {"file_path": "shop/cart.py"}),
    Call("Edit", _EDIT, "The discount should come off the goods alone."),
    Call("Write", {"file_path": "tests/test_cart.py", "content": _TEST}),
    Say("Fixed: the discount now comes off the goods, and shipping is added afterwards. A new test holds that."),
)
_RESEARCH = (
    *(Call("Read", {"file_path": file}) for file in NOTES),
    Call("Bash", {"command": "grep -r Latency notes"}, "All three are fast enough. Now for what each costs to run."),
    Call("Bash", {"command": "wc -w notes/*.md"}),
)
_RESEARCH_STEPS = 60
_PACE = 3


def answer(request: Request) -> Answer:
    if not request.has_tools:
        return Say("ok")
    return replace(_choose(request), input_tokens=1400, output_tokens=120)


def _choose(request: Request) -> Answer:
    if scene := {FIX: _fix, DEPLOY: _deploy, COMPARE: _compare}.get(request.message):
        return scene(request)
    if request.message:
        return _answer_a_visitor(request)
    return Say(
        "TASK_DONE: This model is scripted, so it only says so." if "TASK_DONE" in request.text else "HEARTBEAT_OK"
    )


def _deploy(request: Request) -> Answer:
    if not request.step:
        return Call("Bash", {"command": "sh deploy.sh production v1.4.2"}, "The checks on staging pass.")
    if "was not really deployed" in request.text.rpartition(DEPLOY)[2]:
        return Say("**v1.4.2** is live, as far as a demo goes. I will ask again in a moment.")
    return Say("That was not allowed, so production stays on v1.4.1. I will ask again in a moment.")


def _compare(request: Request) -> Answer:
    """It goes on for minutes, but ends as soon as a visitor's message waits."""
    status = live_status(AgentPaths("researcher").status)
    if request.step >= _RESEARCH_STEPS or (status and status.queued):
        return Say("Use **Postgres**: 14 ms is fast enough, and there is no further service to run.")
    return replace(_RESEARCH[request.step % len(_RESEARCH)], delay=_PACE if request.step else 0)


def _answer_a_visitor(request: Request) -> Answer:
    if not request.step:
        return Call("Bash", {"command": "ls"}, "Let me look around.", delay=0.5)
    return Say(
        f"You wrote:\n\n> {one_line(request.message, 300)}\n\nThis model is scripted, so that is all it can say. "
        "The daemon, Claude Code and the `ls` that it ran are real.",
        delay=1,
    )
