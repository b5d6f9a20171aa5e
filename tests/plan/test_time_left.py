"""The time that a sweep says is left."""

from sealbench.plan.schedule import TimeLeft


def test_a_slow_host_shows_in_the_time_left_after_one_trial():
    left = TimeLeft([10, 20, 30])
    assert left.of([0, 1, 2]) == 60
    left.note(0, 110)
    assert left.of([1, 2, 0]) == 120 + 130 + 110


def test_a_trial_that_failed_at_once_makes_no_other_shorter():
    left = TimeLeft([10, 20])
    left.note(0, 1)
    left.drop(0)
    assert left.of([0, 1]) == 20
