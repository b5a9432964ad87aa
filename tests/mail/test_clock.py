from heartbeatd.mail.clock import Reading

DAY = 86400


def believed(reading):
    return reading.seen - reading.doubt


def test_a_leap_forward_is_believed_only_after_a_week():
    leapt = Reading(seen=100 * DAY).followed_by(465 * DAY, vouched=0)
    assert believed(leapt) == 100 * DAY
    assert believed(later := leapt.followed_by(471 * DAY, vouched=6 * DAY)) == 106 * DAY
    assert believed(later.followed_by(473 * DAY, vouched=2 * DAY)) == 473 * DAY


def test_a_clock_that_is_put_right_is_not_doubted_for_the_length_of_its_error():
    leapt = Reading(seen=100 * DAY).followed_by(465 * DAY, vouched=0)
    assert believed(mended := leapt.followed_by(101 * DAY, vouched=0)) == 100 * DAY
    assert believed(mended.followed_by(109 * DAY, vouched=8 * DAY)) == 109 * DAY


def test_a_long_idle_time_is_no_leap():
    assert believed(Reading(seen=100 * DAY).followed_by(130 * DAY, vouched=30 * DAY)) == 130 * DAY
