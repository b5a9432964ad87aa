"""`/new`, `/model` and `/stop`, and messages that share a run."""

import threading

import pytest

from heartbeatd.testing import Call, Say
from support.agent import held_until
from support.telegram import BOT


def answer_to(gateway, service, text, **options):
    before = len(service.texts())
    service.say(text, **options)
    return gateway.wait_for(lambda: service.texts()[before:])[0]


@pytest.mark.last_case
def test_new_starts_afresh_and_a_sentence_is_no_command(gateway, chat):
    sign = "!" if chat.name == "slack" else "/"
    gateway.start(**{chat.name: chat.settings()})
    assert "Nothing from this chat" in answer_to(gateway, chat, f"{sign}stop")
    assert "annot cancel" in answer_to(gateway, chat, f"{sign}stop all of that")
    sentences = ["stop it", "stop the server", "new", "new idea", "model opus", f"{sign}newer", f"{sign}models/a.py"]
    for text in (*sentences, f"{sign}new", f"{sign}NEW two\nlines"):
        chat.say(text)
    chat.say(f"{sign}new", file=("a.txt", b"a"))
    *plain, bare, with_text, with_file = gateway.inbox(len(sentences) + 3)
    assert [each["content"] for each in plain if "new" not in each] == sentences
    assert [(each["content"], each["new"]) for each in (bare, with_text)] == [("", True), ("two\nlines", True)]
    assert with_file["new"] and with_file["content"].startswith("[Attached file")


def test_a_chat_keeps_its_model_while_that_is_allowed(gateway, telegram):
    gateway.add_agent(claude={"model": "sonnet", "models": ["opus"]})
    gateway.start(telegram=telegram.settings())
    assert "uses sonnet.\nChoose with /model NAME: sonnet, opus" in answer_to(gateway, telegram, "/model")
    assert "is not allowed" in answer_to(gateway, telegram, "/model the best")
    assert "uses opus" in answer_to(gateway, telegram, "/model@agent_bot Opus")
    gateway.stop()
    gateway.start()
    telegram.say("here")
    telegram.say("elsewhere", chat=-5, mention=True)
    gateway.inbox(2)
    gateway.add_agent(claude={"model": "sonnet", "models": []})
    gateway.reload(telegram=telegram.settings())
    assert "opus is no longer allowed" in answer_to(gateway, telegram, "again")
    assert [each.get("model") for each in gateway.inbox(3)] == ["opus", None, None]


@pytest.mark.light
@pytest.mark.variation
def test_an_album_is_one_run_a_reply_steers_it_and_stop_ends_both(agent, bare_gateway, model, telegram):
    def script(request):
        if "do not commit" in request.text:
            return held_until(gate)(request)
        if "afresh" in request.text:
            return Say("fresh")
        quoted = {"from": BOT, "text": "Shall I?"}
        telegram.say("do not commit", reply_to_message=quoted, quote={"text": "Shall"})
        bare_gateway.inbox(2)
        return Call("Bash", {"command": "echo hi"})

    gate, model.script = threading.Event(), script
    agent.start(threads={"context": "resume", "busy": "steer"})
    bare_gateway.start(telegram=telegram.settings())
    for data in (b"1", b"2", b"3"):
        telegram.say(None, photo=telegram.photo(data), media_group_id="album")
    agent.wait_for(lambda: len(model.turns) == 2)
    assert model.turns[0].text.count("Attached file") == 3 and "Shall I?" in model.turns[1].text
    assert "while you were working" in model.turns[1].text
    telegram.say("/stop")
    assert [each["reason"] for each in agent.closed(2)] == ["cancelled", "cancelled"]
    gate.set()
    telegram.say("/new")
    agent.wait_for(lambda: any("starts a new conversation" in text for text in telegram.texts()))
    telegram.say("afresh")
    agent.wait_for(lambda: "fresh" in telegram.texts())
    assert len(model.turns) == 3
