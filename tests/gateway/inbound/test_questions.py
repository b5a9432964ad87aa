"""A blocked task's question is answered from the chat that it reached. No daemon runs."""

import pytest

from heartbeatd.plugins.schedule.tasks import Task, Tasks, news
from heartbeatd.store import records
from support import discord as discord_double
from support import slack as slack_double
from support import telegram as telegram_double


class Asker:
    """An agent whose tasks are blocked."""

    def __init__(self, gateway, name, **routes):
        self.gateway, self.name = gateway, name
        self.tasks = [
            Task(id, "Paint", status="blocked", result="Which colour?", route=to) for id, to in routes.items()
        ]
        records.save(self.file, Tasks(tasks=self.tasks))

    @property
    def file(self):
        return self.gateway.sandbox.state(self.name) / "tasks.json"

    def ask(self, chat, route):
        self.gateway.write(route, news(self.tasks[0], self.name), agent=self.name, kind="alert")
        return self.gateway.wait_for(chat.texts)[0]

    def answers(self):
        tasks = records.load(self.file, Tasks).tasks
        return {task.id: task.notes[-1].partition("I answered: ")[2] for task in tasks if task.status == "pending"}


def answer_to(gateway, service, text, **options):
    before = len(service.texts())
    service.say(text, **options)
    gateway.wait_for(lambda: service.texts()[before:] or gateway.inbox())
    return service.texts()[before]


@pytest.mark.last_case
def test_the_question_says_how_and_only_allowed_people_answer(gateway, chat):
    sign, route = "!" if chat.name == "slack" else "/", f"{chat.name}:{chat.chat}"
    gateway.add_agent("monitor", notify=route)  # Not the chat's own agent.
    asker = Asker(gateway, "monitor", aaaa1111="", bbbb2222=route, cccc3333="telegram:-9")
    gateway.start(**{chat.name: chat.settings()})
    assert f"{sign}answer aaaa1111 TEXT" in asker.ask(chat, route)
    chat.say(f"{sign}answer aaaa1111 black", user=666)
    several = answer_to(gateway, chat, f"{sign}answer red")
    assert "aaaa1111" in several and "bbbb2222" in several and "cccc3333" not in several
    assert "no task cccc3333 here" in answer_to(gateway, chat, f"{sign}answer cccc3333 red")
    assert "answer ID TEXT" in answer_to(gateway, chat, f"{sign}answer aaaa1111")
    assert asker.answers() == {}
    assert "has your answer" in answer_to(gateway, chat, f"{sign}answer aaaa1111 red,\nor pink")
    assert "has your answer" in answer_to(gateway, chat, f"{sign}answer a dark blue")
    assert "No task is waiting" in answer_to(gateway, chat, f"{sign}answer green")
    assert asker.answers() == {"aaaa1111": "red,\nor pink", "bbbb2222": "a dark blue"} and not gateway.inbox()


def test_a_reply_in_telegram_answers_while_the_task_waits(gateway, telegram):
    asker = Asker(gateway, "coder", aaaa1111="telegram:4711", bbbb2222="telegram:4711")
    gateway.start(telegram=telegram.settings())
    question = {"from": telegram_double.BOT, "text": asker.ask(telegram, "telegram:4711")}
    assert "has your answer" in answer_to(gateway, telegram, "red", reply_to_message=question)
    telegram.say("thanks", reply_to_message=question)
    copy = {"from": {"id": 666}, "text": question["text"].replace("aaaa1111", "bbbb2222")}
    telegram.say("not our question", reply_to_message=copy)
    assert [each["content"] for each in gateway.inbox(2)] == ["thanks", "not our question"]
    assert asker.answers() == {"aaaa1111": "red"}


def test_a_reply_in_discord_answers(gateway, discord):
    gateway.add_agent(notify=(route := f"discord:{discord.chat}"))
    asker = Asker(gateway, "coder", aaaa1111="")
    gateway.start(discord=discord.settings())
    question = discord.say(asker.ask(discord, route), user=discord_double.BOT["id"], bot=True)
    reference = {"message_id": question["id"], "channel_id": discord.chat}
    answer_to(gateway, discord, "red", type=19, message_reference=reference, referenced_message=question)
    assert asker.answers() == {"aaaa1111": "red"}


def test_a_reply_in_the_thread_under_the_question_answers_in_slack(gateway, slack):
    gateway.add_agent(notify="slack:C1")
    asker = Asker(gateway, "coder", aaaa1111="")
    gateway.start(slack=slack.settings())
    question = slack.say(asker.ask(slack, "slack:C1"), chat="C1", user=slack_double.BOT, bot=True)
    thread = {"chat": "C1", "thread_ts": question["ts"], "parent_user_id": slack_double.BOT}
    assert "has your answer" in answer_to(gateway, slack, "red", **thread)
    slack.say("thanks", **thread)
    assert [each["content"] for each in gateway.inbox(1)] == ["thanks"] and asker.answers() == {"aaaa1111": "red"}
