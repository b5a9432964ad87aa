"""Whatever a person sends in Telegram arrives, whole and once. No daemon runs."""

import re
from pathlib import Path

import pytest

from support.telegram import BOT, TOKEN

GROUP = -100501
LONG = "".join(f"{number:04d}," for number in range(2000))


def saved(message):
    return [Path(path).read_bytes() for path in re.findall(r"\[Attached file: (.*)\]", message["content"])]


def contents(messages):
    return [message["content"] for message in messages]


def test_a_reply_brings_what_it_refers_to(gateway, telegram):
    gateway.start(telegram=telegram.settings())
    pdf = {"from": {"id": 9}, "caption": "the lease", "document": telegram.file(b"%PDF", file_name="lease.pdf")}
    origin = {"type": "channel", "chat": {"id": -1007, "title": "Weather"}}
    telegram.say("summarise this", reply_to_message=pdf)
    telegram.say("why?", reply_to_message={"from": BOT, "text": "one two three"}, quote={"text": "two", "position": 4})
    telegram.say("true?", external_reply={"origin": origin, "photo": telegram.photo(b"map")}, quote={"text": "snow"})
    telegram.say(None, forward_origin=origin, poll={"question": "Rain?", "options": [{"text": "Yes"}]})
    telegram.say("/status", reply_to_message=pdf)
    file, quote, external, forward = gateway.inbox(4)
    assert file["content"].startswith("summarise this\n") and saved(file) == [b"%PDF"]
    assert "the lease" in file["outside"] and "the lease" not in file["content"]
    assert "one two three" in quote["outside"] and quote["outside"].endswith("quotes:\ntwo")
    assert saved(external) == [b"map"] and "Weather" in external["outside"] and "snow" in external["outside"]
    assert forward["outside"] == "A forwarded message from Weather:\n[Poll: Rain?]\n- Yes"
    assert "coder is stopped" in gateway.wait_for(telegram.texts)[0]


def test_every_kind_arrives_but_events_start_no_run(gateway, telegram):
    place = {"latitude": 1.5, "longitude": 2.5}
    kinds = [
        (
            {"contact": {"phone_number": "+100", "first_name": "Desk"}},
            '[Contact: {"phone_number": "+100", "first_name": "Desk"}]',
        ),
        ({"poll": {"question": "Tea?", "options": [{"text": "Yes"}, {"text": "No"}]}}, "[Poll: Tea?]\n- Yes\n- No"),
        (
            {"venue": {"title": "Cafe", "address": "1 Road", "location": place}, "location": place},
            "[Venue: Cafe, 1 Road]\n[Location: 1.5, 2.5]",
        ),
        ({"dice": {"emoji": "🎲", "value": 4}}, '[Dice: {"emoji": "🎲", "value": 4}]'),
        ({"sticker": telegram.file(b"webp")}, "[Sticker]"),
        ({"next_kind": {"says": ["hello"]}}, '[Next kind: {"says": ["hello"]}]'),
        ({"poll": "misshapen"}, '[Poll: "misshapen"]'),
        ({"caption": "words", "caption_entities": 5}, "words\n[Part of this message could not be read]"),
    ]
    gateway.start(telegram=telegram.settings())
    telegram.say(None, pinned_message={"text": "pinned"})
    for fields, _ in kinds:
        telegram.say(None, **fields)
    telegram.say(None, hologram={"layers": [telegram.file(b"3d")]})
    *others, hologram = gateway.inbox(len(kinds) + 1)
    assert contents(others) == [text for _, text in kinds] and saved(hologram) == [b"3d"]


def test_a_rich_message_arrives_as_markdown(gateway, telegram):
    def paragraph(*text):
        return {"type": "paragraph", "text": list(text)}

    blocks = [
        paragraph(
            {"type": "mention", "text": "@agent_bot", "username": "agent_bot"},
            " see ",
            {"type": "bold", "text": "th"},
            "is",
        ),
        {"type": "heading", "size": 2, "text": {"type": "url", "text": "Plan", "url": "https://h.test"}},
        {"type": "list", "items": [{"label": "1.", "has_checkbox": True, "blocks": [paragraph("buy")]}]},
        {"type": "table", "cells": [[{"text": "a"}, {}], [{"text": "1"}, {"text": "2"}]]},
        {"type": "details", "summary": "More", "blocks": [{"type": "pre", "language": "sh", "text": "ls"}]},
        {"type": "photo", "photo": telegram.photo(b"jpeg"), "caption": {"text": "A view"}},
        {"type": "next_block", "motto": "onward"},
    ]
    gateway.start(telegram=telegram.settings())
    telegram.say(None, chat=GROUP, rich_message={"blocks": blocks})
    [message] = gateway.inbox(1)
    assert message["content"].startswith(
        "see this\n\n## Plan (https://h.test)\n\n1. [ ] buy\n\n| a |  |\n| 1 | 2 |\n\nMore\n```sh\nls\n```\n\n"
        'A view\n\n[Motto: "onward"]\n'
    )
    assert saved(message) == [b"jpeg"]


@pytest.mark.variation
def test_a_bare_mention_gets_an_answer_in_every_service(gateway, chat):
    gateway.start(**{chat.name: chat.settings()})
    chat.say("", mention=True)
    assert "no text or file" in gateway.wait_for(chat.texts)[0] and not gateway.inbox()


def test_a_command_for_another_bot_starts_no_run(gateway, telegram):
    gateway.start(telegram=telegram.settings(chats={str(GROUP): "coder"}))
    for text in (
        "/deploy@other_bot",
        "/deploy@agent_bot2 now",
        "/deploy@Agent_Bot now",
        "/x@other_bot is what, @agent_bot",
    ):
        telegram.say(text, chat=GROUP)
    assert contents(gateway.inbox(2)) == ["/deploy now", "/x@other_bot is what,"]


def test_a_paste_is_one_message_wherever_the_mention_is(gateway, telegram):
    gateway.start(telegram=telegram.settings(allow=[telegram.user, 4712]))
    telegram.paste(f"{LONG} nobody is addressed", chat=GROUP)
    telegram.say(f"@agent_bot {LONG}"[:4096], chat=GROUP)
    telegram.say("someone else", chat=GROUP, user=4712, mention=True)
    telegram.paste(f"@agent_bot {LONG}"[4096:], chat=GROUP)
    telegram.paste(f"{LONG} @agent_bot", chat=GROUP)
    telegram.say("a" * 3000)  # An app cut it between two lines.
    telegram.say("b" * 1500)
    telegram.paste(LONG, forward_origin={"type": "hidden_user"})
    *messages, forward = gateway.inbox(5)
    assert contents(messages) == ["someone else", LONG, LONG, "a" * 3000 + "\n" + "b" * 1500]
    assert forward["outside"].endswith(LONG)


def test_what_only_follows_a_long_message_is_not_part_of_it(gateway, telegram):
    gateway.start(telegram=telegram.settings())
    telegram.say("a" * 3000)
    telegram.say("it would have fitted")
    telegram.say("b" * 4096, date=1000)
    telegram.say("an hour later", date=4600)
    telegram.say("c" * 4096)
    telegram.say("/status")
    assert contents(gateway.inbox(5)) == ["a" * 3000, "it would have fitted", "b" * 4096, "an hour later", "c" * 4096]
    assert "coder is stopped" in gateway.wait_for(telegram.texts)[0]


def test_pieces_are_joined_across_polls_and_a_kill_and_hold_up_nobody(gateway, telegram):
    gateway.start(telegram=telegram.settings())
    telegram.say(None, chat=GROUP, photo=telegram.photo(b"one"), media_group_id="7")
    telegram.say(LONG[:4096])
    telegram.say("short", chat=-5, mention=True)
    gateway.wait_for(lambda: not telegram.updates)
    gateway.kill()
    assert contents(gateway.inbox()) == ["short"]
    telegram.say("compare", chat=GROUP, mention=True, photo=telegram.photo(b"two"), media_group_id="7")
    last = telegram.say(LONG[4096:5000])
    gateway.start().inbox(2)
    telegram.say(None, chat=GROUP, photo=telegram.photo(b"three"), media_group_id="7")
    _, paste, album = gateway.inbox(3)
    assert paste["content"] == LONG[:5000]
    assert album["content"].startswith("compare\n") and saved(album) == [b"one", b"two", b"three"]

    gateway.kill()
    telegram.push(last)  # As if its confirmation had been lost.
    telegram.say("the end")
    assert contents(gateway.start().inbox(4)[3:]) == ["the end"]


def test_a_server_of_ones_own_gives_files_only_from_the_bots_folder(gateway, telegram, tmp_path):
    telegram.local_folder = tmp_path / "server"
    (folder := telegram.local_folder / TOKEN).mkdir(parents=True)
    (private := tmp_path / "private.txt").write_text("not for the agent")
    (folder / "link").symlink_to(private)
    wrong = [private, folder / "link", folder / "../../private.txt", folder, folder / "missing"]
    telegram.file_paths = {f"f{number}": path for number, path in enumerate(wrong, 2)}
    gateway.start(telegram=telegram.settings(), delivery={"max_file": "1KB"})
    for data in (b"local", b"x" * 1025, *(b"wrong" for _ in wrong)):
        telegram.say("look", file=("a.txt", data))
    good, large, *refused = gateway.inbox(7)
    assert saved(good) == [b"local"] and "larger than 1KB" in large["content"]
    assert all("cannot be read" in text and TOKEN not in text for text in contents(refused))
