"""What the demo's agents did in the last week."""

from heartbeatd.base.text import DAY
from heartbeatd.demo.agents import JOB
from heartbeatd.demo.past import Past
from heartbeatd.mail.message import new_id
from heartbeatd.plugins.memory.recall import Memory
from heartbeatd.plugins.schedule.added import AddedJob, AddedJobs
from heartbeatd.plugins.schedule.schedule import BEAT, key_of
from heartbeatd.plugins.schedule.state import Progress, Timetable
from heartbeatd.plugins.schedule.tasks import Task, Tasks
from heartbeatd.plugins.schedule.when import When
from heartbeatd.store import records

_SLOW_PAGE = """\
The page made **one query for each order**: 212 of them for a busy customer.

| | Queries | Time |
|---|--:|--:|
| Before | 212 | 1,840 ms |
| With a join | 2 | 46 ms |

```python
orders = Order.objects.filter(customer=customer).prefetch_related("items")
```
"""
_DISCOUNT = """\
Yes. `total()` takes the discount off **after** it adds shipping, so:

1. a 10% code also cuts the shipping, from 4.90 to 4.41;
2. 37 orders last month paid too little, 18.13 in all.

The list is attached. Shall I fix it?"""
_ORDERS = "order,charged,due\n" + "".join(f"{1041 + 7 * number},4.41,4.90\n" for number in range(37))
_DISK = "/var on db-1 is 91% full. Old WAL archives take 38 GB of it."
_RESTORED = "HEARTBEAT_OK"


def coder(past: Past) -> None:
    past.exchange(
        146, "upgrades", "Which dependencies are out of date?", "Three, and none has a breaking change.", "pip list -o"
    )
    past.exchange(122, "upgrades", "Upgrade them, and run the tests", "Done. All 214 tests pass.", "pytest -q")
    past.exchange(99, "slow-page", "Why is the orders page so slow?", _SLOW_PAGE, "pytest -q --durations=5")
    past.exchange(98, "slow-page", "Add a test so that it stays fast", "Added: it fails above 3 queries.", "pytest -q")
    past.exchange(
        74, "flaky-test", "test_checkout fails now and then. Why?", "It reads the clock twice, around midnight."
    )
    past.exchange(51, "flaky-test", "Freeze the clock in that test", "Done. It passed 500 times in a row.", "pytest -q")
    past.exchange(27, "upgrades", "Is anything left to upgrade?", "No. Everything is current.", "pip list -o")
    past.failure(5, "load-test", "Run the load test against staging", "make load-test")
    asked = "Do discount codes apply to shipping too?"
    past.exchange(0.4, "discounts", asked, _DISCOUNT, "grep -rn discount shop", file=("orders.csv", _ORDERS))
    memory = Memory(past.paths, past.settings)
    memory.add("Prices are whole cents, never floats.", pinned=True)
    memory.add("The shop's database is Postgres 16.", facts=[("shop", "uses", "Postgres 16")])
    memory.add("Shipping is free from 50.00, counted before any discount.")


def deployer(past: Past) -> None:
    for hours_ago, version in ((120, "v1.4.0"), (49, "v1.4.1")):
        reply = f"**{version}** is live, and its health checks pass."
        asked, command = f"Deploy {version} to production", f"sh deploy.sh production {version}"
        past.exchange(hours_ago, "releases", asked, reply, command)


def monitor(past: Past) -> None:
    alerts = {0: _DISK, 19: "mail-queue.service failed on web-2, and did not come back after a restart."}
    for number in range(78):
        outcome, text = ("alert", alerts[number]) if number in alerts else ("ok", "HEARTBEAT_OK")
        past.own_run(0.1 + 2 * number, BEAT, "the checklist", outcome, text, "df -h", "systemctl --failed")
    for day in range(7):
        past.own_run(3 + 24 * day, "job", JOB, "ok", _RESTORED, "pg_restore --list latest.dump", subject=JOB)
    timetable = Timetable()
    timetable.progress[BEAT] = Progress(last=past.at(0.1), outcome="alert", text=_DISK)
    timetable.progress[key_of(JOB)] = Progress(last=past.at(3), outcome="ok", text=_RESTORED)
    timetable.open(BEAT, _DISK, "")
    records.save(past.paths.timetable, timetable)

    when = When("in 3d", at=past.now + 2 * DAY)
    reminder = AddedJob(new_id(), "renew-domain", when, past.at(24), text="The shop's domain is due for renewal.")
    records.save(past.paths.jobs, AddedJobs(jobs=[reminder]))
    past.exchange(24, "reminders", "Remind me in three days to renew the domain", "I will. It is `renew-domain`.")

    done = Task(new_id(), "Rotate the web servers' logs daily", created=past.at(60), changed=past.at(56))
    done.status, done.attempts, done.result = "done", 1, "They now rotate daily, and 14 are kept."
    past.own_run(56, "task", done.title, "done", done.result, "logrotate --debug web.conf", subject=done.id)
    pending = Task(new_id(), "Find what keeps old WAL archives on db-1", 1, created=past.now, changed=past.now)
    records.save(past.paths.tasks, Tasks(tasks=[done, pending]))

    memory = Memory(past.paths, past.settings)
    memory.add("Never restart db-1 during shop hours.", pinned=True)
    memory.add("Backups run at 02:00, and take about 20 minutes.")


def researcher(past: Past) -> None:
    for hours_ago, asked, reply in (
        (140, "What do people search the shop for?", "Mostly product names. One search in nine has a typing error."),
        (77, "How many searches find nothing?", "**14%**, and most of those are plurals or typing errors."),
        (30, "Which search engines are worth a look?", "Postgres, SQLite and Meilisearch. My notes are in `notes/`."),
    ):
        past.exchange(hours_ago, "search", asked, reply)


STORIES = {"coder": coder, "deployer": deployer, "monitor": monitor, "researcher": researcher}
