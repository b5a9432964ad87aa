"""The buttons under a permission request."""

import pytest

from heartbeatd.testing import Call, Say, steps


def asked(gateway, chat):
    """The id of the message that has buttons, and their data."""
    [(id, buttons)] = gateway.wait_for(lambda: list(chat.buttons.items()))
    return id, buttons


def answer_to_press(gateway, chat, *press, **options):
    before = len(chat.told)
    chat.press(*press, **options)
    return gateway.wait_for(lambda: not chat.presses and chat.told[before:])[0]


def last_line(gateway, chat, id):
    gateway.wait_for(lambda: id not in chat.buttons and chat.visible[id] not in chat.sent)
    return chat.visible[id].text.strip("`\n").splitlines()[-1].strip("`")


@pytest.mark.light
def test_allowed_people_decide_once_in_every_service(agent, bare_gateway, model, telegram, discord, slack):
    names, gateway, chats = (
        ("telegram", "discord", "slack", "typed", "ctl", "late"),
        bare_gateway,
        (telegram, discord, slack),
    )
    calls = {name: Call("Bash", {"command": f'python3 -c \'open("{name}", "w")\''}) for name in names}
    scripts = {name: steps(call, Say("done")) for name, call in calls.items()}
    scripts["rest"] = steps(*(calls[name] for name in names[3:]))
    model.script = lambda request: next(each for name, each in scripts.items() if f"go-{name}" in request.message)(
        request
    )
    agent.start(claude={"approvals": "5m"})
    gateway.start(**{chat.name: chat.settings() for chat in chats})
    for chat in chats:
        label, outcome = ("Deny", "Denied") if chat is discord else ("Approve", "Approved")
        chat.say(f"go-{chat.name}")
        id, buttons = asked(gateway, chat)
        if chat is telegram:
            gateway.drained()
            gateway.kill()
            gateway.start()
        assert "not allowed" in answer_to_press(gateway, chat, id, buttons["Approve"], user=666)
        chat.change_faults["edit"].append((429, 1))
        assert answer_to_press(gateway, chat, id, buttons[label]).startswith((f"{outcome} Bash", "Your answer"))
        assert last_line(gateway, chat, id) == f"{outcome} by user4711." and "python3" in chat.visible[id].text
        assert f"{outcome} by user4711" in answer_to_press(gateway, chat, id, buttons["Approve"])
        agent.wait_for(lambda chat=chat: "done" in chat.texts())

    telegram.say("go-rest", chat=-5, mention=True)
    for end, outcome in (
        (lambda request: telegram.say("/deny", chat=-5), "Denied by user4711."),
        (lambda request: agent.ctl("approve", request), "Approved with heartbeatctl."),
        (lambda request: telegram.say("/stop", chat=-5), "Its run ended before anyone answered."),
    ):
        id, buttons = asked(gateway, telegram)
        end(buttons["Approve"].partition(":")[2])
        assert last_line(gateway, telegram, id) == outcome
        assert outcome in answer_to_press(gateway, telegram, id, buttons["Approve"])
    assert [name for name in names if (agent.workspace / name).exists()] == ["telegram", "slack", "ctl"]


@pytest.mark.first_case
def test_a_long_request_is_shown_whole_and_refused_buttons_cost_no_text(gateway, chat):
    gateway.add_agent(notify=(route := f"{chat.name}:{chat.chat}"))
    gateway.start(**{chat.name: chat.settings()})
    gateway.write(route, "z" * 3800, approval="abc123")
    id, buttons = asked(gateway, chat)
    assert "".join(chat.texts()).count("z") == 3800 and chat.visible[id] == chat.sent[-1]
    assert "No such request" in answer_to_press(gateway, chat, id, buttons["Deny"])
    assert "not known" in answer_to_press(gateway, chat, id, "cancel:abc123")
    (gateway.sandbox.state("coder") / "verdicts.json").write_text('{"format":1,"requests":{"abc123":"timed_out"}}')
    assert last_line(gateway, chat, id) == "It timed out, and was denied."

    chat.refuses_buttons = True
    gateway.write(route, "May I?", approval="def456")
    gateway.wait_for(lambda: "approve def456" in chat.texts()[-1])
    assert not chat.buttons and not gateway.inbox()
