"""Voice notes. The transcriber is a script that does what the "audio" says. No daemon runs."""

import re
import sys
from pathlib import Path

import psutil
import pytest

SCRIPT = """
import os, pathlib, subprocess, sys, time
said = pathlib.Path(sys.argv[1]).read_text()
if said == "fail":
    sys.exit("no such model")
if said == "environment":
    said = " ".join(os.environ)
while said == "flood":
    print("x" * 10000)
if said == "hang":
    pathlib.Path("child").write_text(str(subprocess.Popen(["sleep", "60"]).pid))
    while not os.path.exists("go"):
        time.sleep(0.01)
print(said)
"""
VOICE = {"command": [sys.executable, "-I", "-c", SCRIPT, "{file}"]}


def speak(service, words, caption="", **more):
    data = words.encode()
    if service.name == "telegram":
        service.say(None, voice=service.file(data, duration=1), **({"caption": caption} if caption else {}), **more)
    elif service.name == "discord":
        service.say(caption, flags=1 << 13, file=("voice-message.ogg", data))
    else:
        service.say(
            caption, subtype="file_share", files=[service.attachment("a.m4a", data) | {"subtype": "slack_audio"}]
        )


def words_of(message):
    return message["content"].partition("\n[Attached file")[0]


def hanging_child(gateway):
    path = gateway.sandbox.home / "child"
    child = psutil.Process(int(gateway.wait_for(lambda: path.exists() and path.read_text())))
    path.unlink()
    return child


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.last_case
def test_the_transcript_is_the_message_and_never_a_command(gateway, chat):
    gateway.start(**{chat.name: chat.settings()}, voice=VOICE, env={"MADE_UP_TOKEN": "secret"})
    speak(chat, "/cancel")
    speak(chat, "environment", caption="Listen")
    chat.say("music", file=("song.mp3", b"fail"))
    spoken, environment, music = gateway.inbox(3)
    assert (words_of(spoken), words_of(music)) == ("/cancel", "music") and not chat.sent
    assert Path(re.search(r"Attached file: (.*)\]", spoken["content"])[1]).read_text() == "/cancel"
    assert re.match(r"Listen\n.*PATH", environment["content"]) and "MADE_UP" not in environment["content"]


def test_each_failure_is_told_with_its_cause_and_the_file_still_goes(gateway, telegram):
    gateway.start(telegram=telegram.settings(), voice=VOICE)
    for words in ("fail", " ", "flood"):
        speak(telegram, words)
    speak(telegram, "delete it all", forward_origin={"type": "hidden_user", "sender_user_name": "X"})
    forwarded = gateway.inbox(4)[3]
    assert "delete it all" in forwarded["outside"] and "delete it all" not in forwarded["content"]
    for number, voice in enumerate((VOICE | {"timeout": "200ms"}, {"command": ["no-such-program", "{file}"]}), 5):
        gateway.reload(telegram=telegram.settings(), voice=voice)
        speak(telegram, "hang")
        gateway.inbox(number)
    assert "no-such-program is not found" in gateway.sandbox.ctl("doctor", check=False).stdout
    gateway.reload(telegram=telegram.settings())
    telegram.say(None, video_note=telegram.file(b"hello"))
    gateway.wait_for(lambda: len(telegram.texts()) >= 6)
    causes = ("status 1: no such model", "no words", "more than 256 KB", "timed out", "cannot be started", "[voice]\n")
    told = [text for text in telegram.texts() if "not transcribed" in text]
    assert all(cause in text for cause, text in zip(causes, told, strict=True))
    assert all("Attached file" in each["content"] for each in gateway.inbox(7))


def test_a_slow_note_holds_up_its_own_chat_alone_and_outlasts_a_crash(gateway, telegram):
    gateway.start(telegram=telegram.settings(), voice=VOICE)
    speak(telegram, "hang")
    child = hanging_child(gateway)
    telegram.say("/stop")
    gateway.wait_for(lambda: is_gone(child))

    speak(telegram, "hang")
    orphan = hanging_child(gateway)
    telegram.say("behind it")
    speak(telegram, "elsewhere", chat=-5, caption="@agent_bot")
    assert [words_of(each) for each in gateway.inbox(1)] == ["elsewhere"]
    gateway.kill()
    for each in (orphan.parent(), orphan):  # As systemd would.
        each.kill()
    gateway.start()
    child = hanging_child(gateway)
    (gateway.sandbox.home / "go").touch()
    assert [words_of(each) for each in gateway.inbox(3)] == ["elsewhere", "hang", "behind it"]
    gateway.wait_for(lambda: is_gone(child))
