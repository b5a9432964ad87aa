"""Programs written against a release keep working. The lists here may grow, and never shrink."""

import inspect
import json
import os
import subprocess
import sys
from pkgutil import resolve_name

import pytest

import heartbeatd
from heartbeatd.base.paths import program

TOKENS = {"delay": 0, "input_tokens": 100, "output_tokens": 10}

# For each name, a function with the parameters that it was released with. `...` stands for a default that is made anew.
CALLS = {
    "heartbeatd:Agent": lambda name: ...,
    "heartbeatd:Agent.send": lambda self, content, **fields: ...,
    "heartbeatd:Agent.status": lambda self: ...,
    "heartbeatd:Agent.shutdown": lambda self: ...,
    "heartbeatd:Heartbeat": lambda workspace, llm, interval_minutes=30, active_hours=(8, 22): ...,
    "heartbeatd:Heartbeat.start": lambda self: ...,
    "heartbeatd:Heartbeat.stop": lambda self: ...,
    "heartbeatd:Heartbeat.check_now": lambda self: ...,
    "heartbeatd:HookEvent": lambda type, action, context=..., messages=..., timestamp=...: ...,
    "heartbeatd:HooksSystem": lambda: ...,
    "heartbeatd:HooksSystem.register": lambda self, name, handler: ...,
    "heartbeatd:HooksSystem.unregister": lambda self, name, handler: ...,
    "heartbeatd:HooksSystem.trigger": lambda self, type, action, context=None: ...,
    "heartbeatd:MessageFailed": lambda text, reason: ...,
    "heartbeatd.store.follow:lines_after": lambda path, position: ...,
    "heartbeatd.store.follow:Position": lambda generation=0, offset=0, mark=0: ...,
    "heartbeatd.testing:Call": lambda tool, input, text="": ...,
    "heartbeatd.testing:Fail": lambda status, type="api_error", message="scripted failure", headers=...: ...,
    "heartbeatd.testing:Say": lambda text, stop_reason="end_turn": ...,
    "heartbeatd.testing:Request": lambda body, headers, received=...: ...,
    "heartbeatd.testing:Sandbox": lambda root, model, claude=None: ...,
    "heartbeatd.testing:Sandbox.state": lambda self, name: ...,
    "heartbeatd.testing:Sandbox.workspace": lambda self, name: ...,
    "heartbeatd.testing:Sandbox.configure": lambda self, name, **settings: ...,
    "heartbeatd.testing:Sandbox.spawn": lambda self, name, argv, env=None: ...,
    "heartbeatd.testing:Sandbox.start": lambda self, name, *options, env=None: ...,
    "heartbeatd.testing:Sandbox.stop": lambda self, process, at_once=False: ...,
    "heartbeatd.testing:Sandbox.ctl": lambda self, *arguments, check=True, **options: ...,
    "heartbeatd.testing:Sandbox.append": lambda self, name, data: ...,
    "heartbeatd.testing:Sandbox.outbox": lambda self, name: ...,
    "heartbeatd.testing:Sandbox.log": lambda self, name: ...,
    "heartbeatd.testing:Sandbox.wait_for": lambda self, condition, timeout=45: ...,
    "heartbeatd.testing:ScriptedModel": lambda script=...: ...,
    "heartbeatd.testing:echo": lambda request: ...,
    "heartbeatd.testing:find_claude": lambda: ...,
    "heartbeatd.testing:prepare_home": lambda home, model_url, trusted=(): ...,
    "heartbeatd.testing:steps": lambda *answers: ...,
}
MEMORY_CALLS = {
    "add": lambda text, corrects="", pinned=False: ...,
    "search": lambda query, limit=10: ...,
    "add_task": lambda title, priority=0, after=(): ...,
    "complete_task": lambda id: ...,
    "answer_task": lambda id, text: ...,
    "tasks": lambda: ...,
}
OTHER_NAMES = [
    "heartbeatd:HeartbeatError",
    "heartbeatd:__version__",
    "heartbeatd.testing:Answer",
    "heartbeatd.testing:Script",
    "heartbeatd.testing:ScriptedModel.turns",
    *(f"heartbeatd.testing:Request.{name}" for name in ("has_tools", "step", "text", "message")),
    # The scripts of an earlier installation import these.
    "heartbeatd.__main__:main",
    "heartbeatd.cli:main",
    "heartbeatd.gateway.__main__:main",
]


def assert_takes_the_calls_of(released, today):
    """It may have gained parameters, if they are optional and move no other."""
    parameters = dict(inspect.signature(today).parameters)
    names = list(parameters)
    for position, old in enumerate(inspect.signature(released).parameters.values()):
        new = parameters.pop(old.name)
        assert new.kind == old.kind
        if old.kind == old.POSITIONAL_OR_KEYWORD:
            assert names[position] == old.name
        if old.default is ...:
            assert new.default is not new.empty
        elif old.default is not old.empty:
            assert new.default == old.default
    assert [name for name, added in parameters.items() if added.default is added.empty] == []


@pytest.mark.parametrize("name", CALLS)
def test_a_call_keeps_its_parameters(name):
    assert_takes_the_calls_of(CALLS[name], resolve_name(name))


@pytest.mark.parametrize("name", OTHER_NAMES)
def test_a_name_can_be_imported(name):
    assert resolve_name(name)


@pytest.mark.parametrize("name", ["Say", "Call", "Fail"])
def test_an_answer_takes_a_delay_and_token_counts(name):
    parameters = inspect.signature(resolve_name(f"heartbeatd.testing:{name}")).parameters
    assert {each: parameters[each].default for each in TOKENS} == TOKENS


def test_what_an_agent_hands_out_keeps_its_parameters(home):
    settings = home / ".config/heartbeat/agents/coder.toml"
    settings.parent.mkdir(parents=True)
    settings.touch()
    with heartbeatd.Agent("coder") as agent:
        for name, released in MEMORY_CALLS.items():
            assert_takes_the_calls_of(released, getattr(agent.memory, name))
        sent = agent.send("hello", id="first")
        assert sent.id == "first"
        assert_takes_the_calls_of(lambda timeout=None: ..., sent.wait)


def run(home, *argv, input=""):
    env = {"HOME": str(home), "PATH": os.defpath}
    return subprocess.run(argv, env=env, cwd=home, input=input, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("name", ["heartbeatd", "heartbeatctl", "heartbeat-gateway"])
def test_a_program_starts(name, home):
    assert run(home, program(name), "--version") == f"{name} {heartbeatd.__version__}\n"


def test_a_daemon_from_before_an_upgrade_can_run_a_python_hook(home):
    (home / "hook.py").write_text(
        "def register(hooks):\n"
        "    hooks.register('task:created', lambda event: event.messages.append(event.context['title']))\n"
    )
    runner = sys.executable, "-P", "-m", "heartbeatd.event_hooks.runner", home / "hook.py"
    event = {"type": "task", "action": "created", "context": {"title": "Paint"}, "messages": [], "timestamp": 1.0}
    assert json.loads(run(home, *runner)) == ["task:created"]
    assert json.loads(run(home, *runner, "0", input=json.dumps(event))) == {"messages": ["Paint"]}
