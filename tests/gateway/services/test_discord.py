"""All that a person can send in Discord arrives."""

import re
from pathlib import Path

from support.discord import CHANNEL, ROLE

EMBED = {"title": "Build 7", "description": "It failed", "fields": [{"name": "Step", "value": "lint"}]}


def files_of(message):
    return [Path(path).read_bytes() for path in re.findall(r"\[Attached file: (.*)\]", message["content"])]


def test_replies_and_forwards_bring_their_files_and_embeds(gateway, discord):
    gateway.start(discord=discord.settings())
    original = discord.say("", user=666, file=("a.pdf", b"pdf"), embeds=[EMBED])
    reference = {"channel_id": discord.chat, "message_id": original["id"]}
    discord.say("summarise this", type=19, message_reference=reference, referenced_message=original)
    forward = discord.say("", message_snapshots=[{"message": original}], message_reference=reference | {"type": 1})
    discord.say("and this", type=19, message_reference=reference, referenced_message=forward)
    discord.say("!status", type=19, message_reference=reference, referenced_message=original)
    for message in gateway.inbox(3):
        assert files_of(message) == [b"pdf"]
        assert "Build 7\nIt failed\nStep: lint" in message["outside"] and "Build" not in message["content"]
    assert "coder is stopped" in gateway.wait_for(discord.texts)[0]


def test_every_kind_of_message_is_heard_but_no_notice(gateway, discord):
    gateway.start(discord=discord.settings())
    discord.say("", type=6)  # A pin.
    discord.say("", sticker_items=[{"id": "1", "name": "Wave", "format_type": 1}])
    discord.say("", poll={"question": {"text": "Ship?"}, "answers": [{"answer_id": 1, "poll_media": {"text": "Yes"}}]})
    discord.say("", flags=1 << 13, file=("voice-message.ogg", b"ogg"))
    discord.say("of a new type", type=99, embeds=None, message_snapshots=[{}], attachments=[7])
    discord.say("x" * 5000, chat=CHANNEL, mention=True)
    gateway.inbox(5)
    discord.say("", hologram={"id": "1"})
    discord.say(f"<@&{ROLE}> hidden without the intent", chat=CHANNEL)
    messages = gateway.inbox(7)
    sticker, poll, voice, new, unknown = [each for each in messages if each["channelId"] == discord.chat]
    paste, hidden = [each for each in messages if each["channelId"] == CHANNEL]
    assert [each["content"] for each in (sticker, poll, new)] == [
        "[Sticker: Wave]",
        "[Poll: Ship?]\n- Yes",
        "of a new type",
    ]
    assert voice["content"].startswith("[A voice message]") and files_of(voice) == [b"ogg"]
    assert files_of(paste) == [b"x" * 5000]
    assert "cannot be shown" in unknown["content"] and "by name" in hidden["content"]
    assert len(discord.logins) == 1


def test_catching_up_sees_the_bots_role_and_reads_to_the_end(gateway, discord):
    discord.flags = 1 << 19
    gateway.start(discord=discord.settings())
    discord.say("before", chat=CHANNEL, mention=True)
    gateway.inbox(1)
    gateway.stop()
    gateway.wait_for(lambda: discord.socket is None)
    discord.say(f"<@&{ROLE}> by role", chat=CHANNEL)
    discord.say("<@&56> another role", chat=CHANNEL)
    for _ in range(700):
        discord.say("small talk", chat=CHANNEL)
    discord.say("the last", chat=CHANNEL, mention=True)
    discord.history_faults = ["soon", 0.01]
    gateway.start()
    assert [each["content"] for each in gateway.inbox()] == ["before", "by role", "the last"]
    assert len(discord.logins) == 2
