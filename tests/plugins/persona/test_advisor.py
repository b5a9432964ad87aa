import pytest

from heartbeatd.plugins.handover import checkpoints
from heartbeatd.plugins.memory import advisor_switch
from heartbeatd.plugins.persona import advisor, chat_days

SUGGESTION = "💡 SUGGESTION\n\nThe disk is filling.\nI could rotate the logs.\n\nWant me to do this? (yes/no)"


@pytest.mark.parametrize(
    "text",
    [
        *("Advisor mode: on", "- **Advisor mode:** ON", "* **Advisor Mode**: `on`", "| Advisor mode | on |"),
        *("## Advisor mode\n\nOn", "### Advisor mode: enabled", "- [x] Advisor mode", "> _advisor mode_ = yes"),
        *(
            "---\nadvisor_mode: true\n---",
            "Name: Bo\nAdvisor mode: ✅ on (since May)",
            "Advisor mode: on <!-- or off -->",
        ),
        *("- Settings\n  - Proactive advisor mode: on", "Advisor mode: off\n\nAdvisor mode: on"),
        *("## Advisor Mode\n- Status: on", "## Advisor Mode\n\n**Enabled:** true"),
    ],
)
def test_the_advisor_is_on_in_any_ordinary_spelling(text):
    assert advisor_switch.is_on(text.split("\n"))


@pytest.mark.parametrize(
    "text",
    [
        *("", "Advisor mode: off", "**Advisor mode:**", "- [ ] Advisor mode: on", "Advisor mode: on/off"),
        *(
            "<!-- Advisor mode: on -->",
            "```\nAdvisor mode: on\n```",
            "~~Advisor mode: on~~",
            "Advisor mode: only never",
        ),
        *("Write `Advisor mode: on` to get tips", "Advisor: Dr Yes", "Advisor: on leave until May"),
        *("## Advisor Mode\n**Enabled:** false", "Advisor mode: enabled: no"),
        "## Advisor mode\nOn some days I might want it.",
    ],
)
def test_and_off_otherwise(text):
    assert not advisor_switch.is_on(text.split("\n"))


@pytest.mark.parametrize(
    ("later", "is_on"),
    [
        *((line, True) for line in ("- Advisor style: brief", "- Advisor: my accountant", "## Advisor\nNo jargon.")),
        *((line, True) for line in ("Advisor mode can be turned off here.", "Advisor: off sick", "- [ ] Advisor call")),
        *((line, False) for line in ("Advisor mode: off (for now)", "- [ ] Advisor mode", "## Advisor\nEnabled: no")),
    ],
)
def test_only_a_value_changes_the_switch(later, is_on):
    assert advisor_switch.is_on(f"Advisor mode: on\n\n{later}".split("\n")) == is_on


@pytest.mark.parametrize(
    "suggestion",
    [
        SUGGESTION,
        "---\n\n**💡 Suggestion:** It fills. I could rotate. **Want me to do this? (yes/no)**",
        "## 💡 SUGGESTION\nIt fills.\n\nI could run `logrotate`.\nWant me to do it? (y/n)",
    ],
)
def test_a_suggestion_that_is_not_allowed_is_taken_out(suggestion):
    assert advisor.limited(f"Done.\n\n{suggestion}\n\nBye.", may_suggest=False) == "Done.\n\nBye."


def test_only_the_first_suggestion_stays_and_a_reply_is_never_emptied():
    assert advisor.limited(f"Done.\n\n{SUGGESTION}\n\n{SUGGESTION}", may_suggest=True) == f"Done.\n\n{SUGGESTION}"
    assert advisor.limited(f"{SUGGESTION}\n\n{SUGGESTION}", may_suggest=False) == SUGGESTION


@pytest.mark.parametrize(
    "reply",
    [
        *(f"The format:\n```\n{SUGGESTION}\n```", "💡 Suggestion boxes are by the door."),
        "Options:\n\n💡 Suggestion 1: add swap.\n\nThe leak is in the parser.\n\nA fix is ready. Want me to do it?",
        "Slow.\n\n💡 SUGGESTION: index the table, which halves the time.",
        f"Found it.\n\n💡 SUGGESTION\n\nAdd swap.\n\nThe parser leaks.\n\nA fix is ready.\n\n{advisor.QUESTION}",
    ],
)
def test_a_reply_without_the_prescribed_block_is_left_alone(reply):
    assert advisor.limited(reply, may_suggest=False) == advisor.limited(reply, may_suggest=True) == reply
    assert not advisor.suggestion_in(reply)


@pytest.mark.parametrize(
    "reply",
    [
        *("The `<checkpoint>` is saved.\n\nIt was DNS.", "A <checkpoint> tag opens it. It was DNS."),
        *("Use ``<checkpoint>`` and `</checkpoint>`.", "Like so:\n```\n<checkpoint>x</checkpoint>\n```"),
    ],
)
def test_only_a_closed_checkpoint_outside_code_is_taken_out(reply):
    assert checkpoints.untagged(reply) == reply
    with_one = f"{reply}\n\n<checkpoint>Run `make`.</checkpoint>"
    assert (checkpoints.untagged(with_one), checkpoints.tagged_in(with_one)) == (reply, "Run `make`.")


@pytest.mark.parametrize(
    ("reaction", "answers"),
    [
        ("accepted", ["yes", "Yes please!", " y ", "OK.", "go ahead", "👍", "**yes**", "sure, thanks"]),
        ("declined", ["no", "No.", "no thanks", "No, leave it", "nope", "not now", "n"]),
        ("ignored", ["yesterday's log?", "no idea why it fails", "now deploy", "ok so what broke", "no-one came", ""]),
        ("accepted", ["Please do", "yes, and then deploy", "Sure thing", "ok do it now"]),
        ("declined", ["Please do not", "do it later", "yes but not now", "No I don't want that", "no way", "Don’t!"]),
        ("ignored", ["Please do a code review of x.py", "go ahead and deploy", "ok, what time is it", "ok?"]),
        ("ignored", ["Please do not delete x.py", "yes, but wait for Monday", "no problem", "thanks"]),
    ],
)
def test_answers(reaction, answers):
    assert {answer: advisor.reaction_to(answer) for answer in answers} == dict.fromkeys(answers, reaction)


def may_suggest(*messages):
    """Whether each message, given as "DAY TEXT", may get a suggestion. Only the first does get one."""
    chat_day, allowed = None, []
    for message in messages:
        step = chat_days.step(chat_day, *message.split(" ", 1))
        chat_day = chat_days.after_reply(step.chat_day, False, "" if allowed else SUGGESTION)
        allowed.append(step.chat_day.may_suggest)
    return allowed


def test_one_a_chat_day_and_none_in_the_chat_day_after_a_no_or_no_answer():
    assert may_suggest("1 hi", "1 yes", "1 hi", "2 hi") == [True, False, False, True]
    assert may_suggest("1 hi", "1 no", "5 hi", "5 hi", "6 hi") == [True, False, False, False, True]
    assert may_suggest("1 hi", "1 something else", "2 hi", "3 hi") == [True, False, False, True]
    assert may_suggest("1 hi", "2 hi", "2 yes", "3 hi") == [True, False, False, True]


def test_an_answer_counts_after_another_message_or_after_midnight():
    assert may_suggest("1 hi", "1 what would that take?", "1 yes", "2 hi") == [True, False, False, True]
    assert may_suggest("1 hi", "2 yes") == [True, True]
