"""`heartbeatctl task`: adding, listing, finishing, answering and removing tasks."""

from argparse import ArgumentParser, Namespace

from heartbeatd.base.errors import UsageError
from heartbeatd.base.text import one_line
from heartbeatd.cli import common
from heartbeatd.client import schedule
from heartbeatd.client.agent import Client
from heartbeatd.client.api import Agent
from heartbeatd.plugins.schedule.state import load_tasks


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.epilog = "Each heartbeat cycle runs one task, the highest priority first."
    actions = common.add_actions(
        parser,
        add="add a task, and print its id",
        list="show the tasks",
        done="mark a task as done",
        answer="answer a blocked task's question, or reopen a failed one",
        remove="take a task off the list",
    )
    add = actions["add"]
    add.add_argument("title", metavar="TITLE", help="what is to be done")
    add.add_argument("--priority", metavar="P", default="0", help="low, normal, high, urgent (-1 to 2), or any number")
    add.add_argument("--after", metavar="ID", action="append", default=[], help="a task that must be done first")
    for action in ("add", "list"):
        common.add_json(actions[action])
    for action in ("done", "answer", "remove"):
        actions[action].add_argument("id", metavar="ID", help="the task's id, or the start of it")
    actions["answer"].add_argument("answer", metavar="TEXT", help="what its next run is told")


def run(arguments: Namespace) -> None:
    memory = Agent(arguments.name).memory
    match arguments.action:
        case "add":
            id = memory.add_task(arguments.title, arguments.priority, arguments.after)
            common.print_result(arguments.json, {"id": id}, id)
        case "done":
            common.say(f"Task {memory.complete_task(arguments.id)} is done.")
        case "answer" if not arguments.answer.strip():
            raise UsageError("cannot answer the task: the text is empty")
        case "answer":
            common.say(f"Task {memory.answer_task(arguments.id, arguments.answer)} is pending again.")
        case "remove":
            common.say(Client.existing(arguments.name).command("remove a task", id=arguments.id))
        case _:
            _list(Client.existing(arguments.name), arguments.json)


def _list(client: Client, as_json: bool) -> None:
    known = load_tasks(client.paths)
    tasks = schedule.in_order(known)
    if as_json:
        common.print_json(tasks)
    elif not tasks:
        common.say("There are no tasks.")
    else:
        rows = []
        for task in tasks:
            waits = [] if task.has_ended else known.waits_for(task)
            title = f"(after {', '.join(waits)}) {task.title}" if waits else task.title
            rows.append((task.id, task.status, task.priority, title))
        common.print_table(("ID", "STATE", "PRIORITY", "TITLE"), rows)
        for task in (task for task in tasks if task.status == "blocked"):
            common.say(f"{task.id} asks: {one_line(task.result, 1000)}")
            common.say(f"  heartbeatctl task answer {client.name} {task.id} TEXT")
