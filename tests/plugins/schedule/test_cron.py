"""How a cron schedule is read."""

from datetime import UTC, datetime
from itertools import islice

import pytest

from heartbeatd.base.errors import SettingsError
from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import load_settings
from heartbeatd.plugins.schedule.schedule import schedules
from heartbeatd.testing.sandbox import write_toml

MONDAY = datetime(2027, 1, 4, tzinfo=UTC).timestamp()


def slots(cron, number):
    job = {"name": "j", "prompt": "Go", "cron": cron}
    write_toml((paths := AgentPaths("coder")).settings, {"timezone": "UTC", "jobs": [job]})
    _, schedule = schedules(load_settings(paths))["job:j"]
    return [datetime.fromtimestamp(slot, UTC) for slot in islice(schedule.slots(MONDAY), number)]


@pytest.mark.parametrize(
    ("cron", "shown", "expected"),
    [
        ("0 9 * * sat-sun", "%a", "Sat Sun Sat"),
        ("0 9 * * FRI-Mon", "%a", "Mon Fri Sat Sun Mon"),
        ("0 9 * * 6-7", "%a", "Sat Sun Sat"),
        ("0 9 * * 6-0", "%a", "Sat Sun Sat"),
        ("0 9 * * 7-2", "%a", "Mon Tue Sun Mon"),
        ("0 9 * * 7-7", "%a", "Sun Sun"),
        ("0 9 * * sun-sun", "%a", "Sun Sun"),
        ("0 9 * * wed,sat-sun", "%a", "Wed Sat Sun Wed"),
        ("0 9 * * mon-sun", "%a", "Mon Tue Wed Thu Fri Sat Sun"),
        ("0 9 * * fri-tue/2", "%a", "Tue Fri Sun Tue"),
        ("0 9 1 nov-feb *", "%b", "Feb Nov Dec Jan"),
        ("30 22-1 * * *", "%H", "00 01 22 23 00"),
        ("15 0 9 * * sat-sun", "%a%X", "Sat09:00:15 Sun09:00:15"),
    ],
)
def test_a_range_may_go_round(home, cron, shown, expected):
    assert [slot.strftime(shown) for slot in slots(cron, len(expected.split()))] == expected.split()


@pytest.mark.parametrize("cron", ["0 9 * * sat-sum", "0 9 * * 8-1", "0 9 * * sat-sun/0", "0 24-2 * * *", "sat-sun"])
def test_a_range_of_what_is_not_on_the_dial_is_refused(home, cron):
    with pytest.raises(SettingsError, match="not a cron schedule"):
        slots(cron, 1)


def test_job_list_and_doctor_say_how_six_fields_are_read(agent):
    crons = {"six": "0 9 * * * *", "five": "0 9 * * *"}
    agent.configure(jobs=[{"name": name, "prompt": "Go", "cron": cron} for name, cron in crons.items()])
    for verb in ("job list", "doctor"):
        (line,) = [line for line in agent.ctl(verb, check=False).stdout.splitlines() if "first is seconds" in line]
        assert "six:" in line and "minute 9 of every hour" in line
