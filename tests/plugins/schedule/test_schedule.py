import asyncio
import random
from collections import Counter
from datetime import timedelta

import pytest

from heartbeatd.plugins.schedule.state import load_timetable
from support.simulation import Simulation

HOUR, DAY = 3600, 86400
CHECKLIST = "- Check the disk"


@pytest.fixture
def simulate(home, monkeypatch):
    def make(start, checklist=None, timezone="Europe/Berlin", every="off", hours="08:00-22:00", **jobs):
        jobs = [{"name": name, "prompt": "Go", **when} for name, when in jobs.items()]
        heartbeat = {"every": every, "active_hours": hours}
        return Simulation(monkeypatch, start, checklist, timezone=timezone, heartbeat=heartbeat, jobs=jobs)

    return make


def missed(simulation):
    """By name, as history has it."""
    found = Counter()
    for record in simulation.queue.history.newest():
        if record.outcome == "missed":
            name, _, rest = record.message.content.partition(": ")
            found[name] += int(rest.split()[0].replace(",", ""))
    return found


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe"])
@pytest.mark.last_case
def test_a_year_with_random_restarts(simulate, quick, zone):
    # The shorter form still has a change of the clocks in each zone: forward in the north, back in the south.
    first, last = ("2027-02-20", "2027-05-01") if quick else ("2027-01-01", "2028-01-01")
    nights, weeks, rolls = (70, 10, 33) if quick else (365, 52, 175)
    jobs = {"night": {"cron": "30 2 * * *"}, "weekly": {"cron": "@weekly"}, "rolling": {"every": "50h"}}
    year = simulate(f"{first} 12:00", CHECKLIST, zone, "8h", once={"at": "2027-04-01T09:00:00"}, **jobs)
    chance, end, cycles = random.Random(zone), year.moment(f"{last} 12:00"), []
    while year.now < end - 20 * DAY:
        year.live(year.now + chance.uniform(0, 10 * DAY))
        year.routine.commands()["add a task"](id=f"t{len(cycles)}", title="A task")
        cycles.append(timetable := load_timetable(year.paths))
        # Every other life is cut off in the middle of a run.
        year.live(max(year.now, timetable.progress["job:night"].next) + chance.choice([30, 3000]))
        year.now += chance.choice([1, 60, HOUR, 3 * DAY]) * chance.random()
    year.now += 2 * DAY  # So that some night is missed, whatever the dice did.
    year.live(end)

    ran = Counter(run.name for run in year.runs if run.source == "job")
    assert ran + missed(year) - Counter(beat=10**6) == {"night": nights, "weekly": weeks, "rolling": rolls, "once": 1}
    assert 300 / 365 < ran["night"] / nights < 1
    assert len({run.id for run in year.runs}) == len(year.runs)
    unasked = [run for run in year.runs if run.source != "job"]
    assert all(8 <= run.local.hour < 22 for run in unasked)
    assert sum(run.source == "task" for run in unasked) == len(cycles)
    assert len({run.local.date() for run in unasked}) / nights > 300 / 365


def test_a_new_agent_asks_for_no_run_in_a_day_yet_a_night_job_runs_on_default_settings(home, monkeypatch):
    day = Simulation(monkeypatch, "2027-01-04 12:00").live("2027-01-05 12:10")
    timetable = load_timetable(day.paths)
    assert day.runs == [] and day.now - timetable.progress["beat"].last == pytest.approx(600, abs=1)
    job = {"name": "night", "cron": "30 2 * * *", "prompt": "Go"}
    assert Simulation(monkeypatch, "2027-01-05 12:10", jobs=[job]).live("2027-01-06 12:00").times("night") == [
        "01-06 02:30"
    ]


def test_five_restarts_in_twenty_minutes_bring_no_extra_beat(simulate):
    run = simulate("2027-01-04 09:00", CHECKLIST, every="30m")
    for until in ("09:32", "09:36", "09:40", "09:44", "09:48", "10:40"):
        run.live(f"2027-01-04 {until}")
    assert run.times("beat") == ["01-04 09:30", "01-04 10:00", "01-04 10:30"]


@pytest.mark.parametrize(
    ("every", "hours", "inside"),
    [
        ("2h", "22:00-06:00", {22, 23, *range(6)}),
        ("2h", "18:00-24:00", set(range(18, 24))),
        ("24h", "08:00-22:00", set(range(8, 22))),
        ("12h", "09:10-09:20", {9}),
    ],
)
def test_beats_fall_inside_the_window_every_day(simulate, every, hours, inside):
    run = simulate("2027-10-28 03:00", CHECKLIST, every=every, hours=hours).live("2027-11-04 00:00")
    assert {each.local.hour for each in run.runs} <= inside
    assert len({each.local.date() for each in run.runs}) == 7


def test_a_short_outage_runs_the_job_once_and_a_long_one_records_the_rest_as_missed(simulate):
    run = simulate("2027-01-04 08:00", standup={"cron": "30 8 * * *"}).live("2027-01-04 08:29")
    run.down_until("2027-01-04 08:31").live("2027-01-04 12:00").down_until("2027-01-07 12:00").live("2027-01-08 12:00")
    assert run.times("standup") == ["01-04 08:31", "01-07 12:00", "01-08 08:30"]
    assert missed(run) == {"standup": 2}


def test_a_job_that_is_slower_than_its_interval_is_never_queued_twice(simulate):
    run = simulate("2027-01-04 08:00", slow={"every": "10m"})
    run.run_seconds = 25 * 60
    assert run.live("2027-01-04 09:39").times("slow") == ["01-04 08:10", "01-04 08:40", "01-04 09:10"]
    assert missed(run) == {"slow": 6}


def test_after_a_block_the_job_runs_once_and_one_beat_follows(simulate):
    run = simulate("2027-01-04 08:00", CHECKLIST, every="30m", weekly={"cron": "45 9 * * mon"})
    run.blocked_until = run.moment("2027-01-04 11:10")
    run.live("2027-01-04 11:40")
    assert (run.times("weekly"), run.times("beat")) == (["01-04 11:10"], ["01-04 11:11", "01-04 11:30"])


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/London", "America/New_York"])
@pytest.mark.parametrize("start", ["2027-03-13", "2027-03-27", "2027-10-30", "2027-11-06"])
@pytest.mark.sampled
def test_night_jobs_run_once_a_day_when_the_clocks_change(simulate, zone, start):
    run = simulate(f"{start} 00:00", timezone=zone, one={"cron": "30 1 * * *"}, two={"cron": "30 2 * * *"})
    end = (run.settings.local(run.now) + timedelta(3)).timestamp()
    while run.now < end:  # Restarts, also inside the repeated hour.
        run.live(run.now + 2500)
    assert [len({time[:5] for time in run.times(name)}) for name in ("one", "two")] == [3, 3]
    assert len(run.runs) == 6


@pytest.mark.parametrize(
    ("to", "daily", "hourly"),
    [
        ("2027-01-06 09:10", ["01-06 09:10", "01-07 08:30"], 25),  # Suspended.
        ("2027-01-04 08:10", ["01-05 08:30"], 24),  # Set back over a slot that has run.
        ("2026-01-04 08:10", ["01-04 08:30", "01-05 08:30"], 24),  # It had been a year ahead.
    ],
)
def test_a_clock_that_jumps(simulate, to, daily, hourly):
    async def meanwhile():
        await asyncio.sleep(45 * 60)
        run.jump_to(to)
        await asyncio.sleep(DAY + 30 * 60)

    run = simulate("2027-01-04 08:00", daily={"cron": "30 8 * * *"}, hourly={"every": "1h"})
    run.live(0, meanwhile)
    assert run.times("daily") == ["01-04 08:30", *daily]
    assert len(run.times("hourly")) == hourly


def test_a_one_off_job_that_is_long_past_is_missed_and_a_recent_one_is_caught_up(simulate):
    run = simulate("2027-01-04 12:00", old={"at": "2020-01-01T00:00:00"}, recent={"at": "2027-01-04T10:00:00+00:00"})
    run.live("2027-01-04 13:00").live("2027-01-05 13:00")
    assert [each.name for each in run.runs] == ["recent"]
    assert load_timetable(run.paths).progress["job:old"].outcome == "missed"


def test_the_same_alert_is_sent_again_only_after_24_hours(simulate):
    run = simulate("2027-01-04 08:00", CHECKLIST, every="5h", hours="always")
    run.reply = lambda entry: "The disk is  FULL." if len(run.runs) % 2 else "the disk is full"
    run.live("2027-01-04 20:00").live("2027-01-05 20:00")
    outcomes = [record.outcome for record in run.queue.history.newest()][::-1]
    assert outcomes == ["alert", *["suppressed"] * 4, "alert", "suppressed"]
