from functools import reduce

from hypothesis import given, settings
from hypothesis import strategies as st

from heartbeatd.claude.turn import TRANSITIONS, Clocks, State, Trigger, advance, has_ended


@settings(max_examples=500)
@given(st.booleans(), st.lists(st.sampled_from(Trigger), max_size=8))
def test_any_order_of_events_keeps_the_invariants(released, events):
    events = [Trigger.START, Trigger.RELEASE] * released + events
    states = reduce(lambda seen, event: [*seen, advance(seen[-1], event)], events, [State.STARTING])
    assert len({state for state in states if has_ended(state)}) <= 1
    if states[-1] is State.REPLIED:
        last = states.index(State.REPLIED)
        assert State.RELEASED in states and {Trigger.STOP, Trigger.STOP_WITH_TASKS} & set(events[:last])
    if states[-1] is State.UNUSED:
        assert State.WORKING not in states, "an attempt is refunded only if the model never saw the message"
    if State.RELEASED not in states:
        assert states[-1] in (State.STARTING, State.PARKED, State.UNUSED)


def test_no_state_can_wait_for_ever():
    for state in TRANSITIONS:
        enders = [Trigger.EXIT, Trigger.INTERRUPT]
        enders += [Trigger.STALL, Trigger.DEADLINE] * (state not in (State.STARTING, State.PARKED))
        assert all(has_ended(advance(state, event)) for event in enders)


def test_an_eight_minute_build_outlasts_a_five_minute_stall_limit():
    clocks = Clocks(stall=300, deadline=7200, released=0)
    clocks.tool_started("build", timeout=600, now=0)
    assert (clocks.due(480), clocks.due(900)) == (None, Trigger.STALL)


def test_waiting_for_a_person_counts_toward_neither_limit():
    clocks = Clocks(stall=300, deadline=400, released=0)
    clocks.question_asked(200)
    assert clocks.due(9000) is None
    clocks.question_answered(9000)
    assert (clocks.due(9199), clocks.due(9200)) == (None, Trigger.DEADLINE)
