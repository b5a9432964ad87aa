from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st

from heartbeatd.claude.ending import Cause, Ending
from heartbeatd.config.agent import Limits
from heartbeatd.mail.ledger import Block
from heartbeatd.supervisor import brief, policy, remedies
from heartbeatd.supervisor.policy import Decision

LIMITS = Limits()


def test_every_ending_has_a_verdict_and_every_block_has_a_remedy():
    for ending in map(Ending, Cause):
        for probe in (None, *map(Ending, Cause)):
            decision = policy.judge(ending, probe, LIMITS.attempts, LIMITS)
            assert decision is not Decision.RETRY
            assert (decision is Decision.ANSWER) == (ending.cause is Cause.REPLIED)
            if decision is Decision.BLOCK:
                assert (policy.outage_shown_by(probe) if probe else ending).cause in remedies.BLOCKS


def test_back_off_doubles_up_to_a_cap():
    assert [policy.retry_delay(LIMITS, failures) for failures in (1, 2, 3, 6, 10**6)] == [10, 20, 40, 300, 300]


def test_a_reset_time_is_awaited_but_not_for_long():
    waits = [policy.next_check(Block("usage_limit", "", "", until=until), LIMITS, 1, now=0) for until in (60, 10**7)]
    assert waits == [61, 900]


def test_a_parked_session_is_fresh_for_an_hour_or_until_the_agents_midnight():
    zone = ZoneInfo("Pacific/Pago_Pago")
    noon, late = (datetime(2026, 3, 1, hour, 50, tzinfo=zone).timestamp() for hour in (12, 23))
    assert [policy.fresh_for(noon, noon + later, zone) for later in (0, 3000, 4000, -4000)] == [3600, 600, 0, 0]
    assert policy.fresh_for(late, late, zone) == 600


@given(st.text(min_size=1, max_size=5), st.integers(1, 40_000), st.integers(0, 60_000))
def test_a_brief_always_fits_and_nothing_of_the_request_is_lost(piece, times, section):
    request = (piece * times).replace("\0", "")
    text, files = brief.compose([brief.Section("Memory", "m\n" * section)], "", request, Path("/run"))
    assert len(text.encode()) <= brief.MAX_BYTES and text.count("\n") <= brief.MAX_LINES
    assert request in text or (files["request.txt"] == request and "/run/request.txt" in text)
