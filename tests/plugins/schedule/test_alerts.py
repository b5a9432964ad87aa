"""When an alert is sent, held back and resolved. Each run is in a new life of the daemon."""

import json

import pytest

from heartbeatd.config.agent import load_settings
from heartbeatd.mail.history import RunRecord
from heartbeatd.mail.ledger import Entry
from heartbeatd.mail.message import Message
from heartbeatd.testing.sandbox import write_toml
from support.simulation import Simulation

DISK, DATABASE, OK, NOTHING = "Disk is at 96%.", "The database is down.", "HEARTBEAT_OK", ""
HOURLY = {"heartbeat": {"every": "1h", "active_hours": "08:00-22:00"}, "notify": "slack:C1", "timezone": "UTC"}


def with_job(**more):
    return HOURLY | {"heartbeat": {"every": "off"}, "jobs": [{"name": "disk", "every": "1h", "prompt": "Go", **more}]}


@pytest.fixture
def start(home, monkeypatch):
    def make(settings, at="08:00"):
        return Simulation(monkeypatch, f"2027-01-04 {at}", "- Look", **settings).live(f"2027-01-04 {at}:30")

    return make


def replies(run, *texts):
    for text in texts:
        run.reply = lambda entry, text=text: text
        run.live(run.now + 3600 + 100)


def reconfigure(run, settings):
    write_toml(run.paths.settings, settings)
    run.settings = load_settings(run.paths)


def lines(run, *fields):
    found = map(json.loads, run.queue.outbox.read_text().splitlines() if run.queue.outbox.exists() else [])
    return [" ".join(line.get(field, "-") for field in fields) for line in found]


@pytest.mark.parametrize(("settings", "name"), [(HOURLY, "heartbeat"), (with_job(repeat_after="1d"), "disk")])
def test_an_all_clear_ends_an_alert_once_and_a_relapse_is_sent(start, settings, name):
    replies(run := start(settings), OK, DISK, DISK, OK, OK, DISK)
    assert lines(run, "kind") == ["alert", "notice", "alert"]
    assert lines(run, "state", "job", "channelId") == [f"{state} {name} C1" for state in ("alert", "resolved", "alert")]
    assert f"resolved: {DISK}" in lines(run, "content")[1]
    assert [DISK in request for request in run.requests] == [False, False, True, True, False, False]


@pytest.mark.parametrize(
    ("said", "states"),
    [
        ([DISK, NOTHING, DISK, OK], ["alert", "could_not_check", "resolved"]),
        ([DISK, DATABASE, OK, DISK, DATABASE], ["alert", "alert", "resolved", "alert", "alert"]),
        ([NOTHING, NOTHING, OK, NOTHING], ["could_not_check", "could_not_check"]),
        ([NOTHING, DISK, NOTHING], ["could_not_check", "alert", "could_not_check"]),
    ],
)
def test_only_an_all_clear_resolves_and_a_failure_that_comes_back_is_told(start, said, states):
    replies(run := start(HOURLY), *said)
    assert lines(run, "state") == states


def test_an_alert_stays_open_through_the_night(start):
    replies(run := start(HOURLY, at="20:30"), DISK)
    run.reply = lambda entry: OK
    assert lines(run.live("2027-01-05 07:50"), "state") == ["alert"]
    assert lines(run.live("2027-01-05 10:00"), "state") == ["alert", "resolved"]


@pytest.mark.parametrize(
    ("then", "told"),
    [([OK], ["alert C1", "resolved C1"]), ([DISK, DISK, OK], ["alert C1", "alert C2", "resolved C1", "resolved C2"])],
)
def test_after_a_change_of_route_whoever_got_the_alert_gets_its_end(start, then, told):
    replies(run := start(HOURLY), DISK)
    reconfigure(run, HOURLY | {"notify": "slack:C2"})
    replies(run, *then)
    assert lines(run, "state", "channelId") == told


def test_an_all_clear_that_a_crash_cut_off_is_sent_by_the_same_run_again(start):
    replies(run := start(HOURLY), DISK)

    def conclude(id):
        entry = Entry(Message(id, "the checklist"), source="beat", key="beat")
        return len(run.routine.sources()["beat"].conclude(entry, OK, RunRecord("run", 0, "model")).lines)

    assert [conclude("cut off"), conclude("cut off"), conclude("next")] == [1, 1, 0]


@pytest.mark.parametrize(("said", "then"), [([DISK], ["notice"]), ([DISK, OK], [])])
def test_a_timetable_with_only_the_last_alert_is_taken_over(start, said, then):
    replies(run := start(HOURLY), *said)
    stored = json.loads(run.paths.timetable.read_text())
    stored.pop("alerts", None)
    run.paths.timetable.write_text(json.dumps(stored | {"last_alert": DISK}))
    before = len(lines(run))
    replies(run, OK, DISK)
    assert lines(run, "kind")[before:] == [*then, "alert"]


def test_a_plain_job_sees_its_last_result_repeats_itself_and_resolves_nothing(start):
    replies(run := start(with_job()), DISK, DISK, OK, NOTHING, NOTHING, DATABASE, NOTHING)
    assert [DISK in request for request in run.requests[:4]] == [False, True, True, False]
    assert not any("word for word" in request for request in run.requests)
    assert lines(run, "state") == ["alert", "alert", "could_not_check", "alert", "could_not_check"]


def test_a_job_has_its_own_time_between_repeats(start):
    replies(run := start(with_job(repeat_after="150m")), *[DISK] * 5)
    outcomes = [record.outcome for record in run.queue.history.newest()][::-1]
    assert outcomes == ["alert", "suppressed", "suppressed", "alert", "suppressed"]
