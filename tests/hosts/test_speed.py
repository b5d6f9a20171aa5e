"""Deadlines that follow a machine's speed. A slow machine is a stand-in here, and real in `make test-kvm`."""

import pytest

from sealbench.hosts import LocalHost
from sealbench.hosts.speed import MOST_STRETCH, Deadline, Speed


class Machine:
    """Answers the speed test as a machine does that takes `seconds` to start a process."""

    def __init__(self, seconds):
        self.seconds = seconds

    def __call__(self, argv, timeout):
        return f"1000 processes in {round(self.seconds * 100_000)} ticks" if self.seconds else ""


def speed_of(seconds, host=None):
    speed = Speed(Machine(seconds), host)
    speed.measure()
    return speed


def test_a_real_machine_is_timed():
    speed = LocalHost().speed
    speed.measure()
    assert speed.process_start > 0


@pytest.mark.parametrize(("seconds", "stretch"), [(0.001, 1), (0.005, 1), (0.07, 14), (30, MOST_STRETCH)])
def test_deadlines_stretch_with_a_slow_host_and_never_shrink(seconds, stretch):
    assert speed_of(seconds).stretch == pytest.approx(stretch)


def test_a_guest_is_never_taken_to_be_faster_than_its_host():
    assert speed_of(0.001, host=speed_of(0.05)).stretch == pytest.approx(10)
    assert speed_of(0.4, host=speed_of(0.001)).stretch == pytest.approx(10)


def test_a_machine_that_stops_answering_earns_no_more_time():
    machine = Machine(0.01)
    speed = Speed(machine)
    speed.measure()
    machine.seconds = None
    speed.measure()
    assert speed.stretch == pytest.approx(2)


def test_a_deadline_waits_for_a_host_that_has_slowed_down_but_not_for_ever(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("sealbench.hosts.speed.time.monotonic", lambda: now[0])
    machine = Machine(0.001)
    deadline = Deadline(10, Speed(machine))
    machine.seconds, now[0] = 0.02, 11
    assert not deadline.passed()
    now[0] = 41
    assert deadline.passed()


def test_a_command_gets_longer_on_a_slow_host_and_a_hung_one_is_still_ended():
    host = LocalHost()
    host.speed = Speed(Machine(0.5))
    assert host.run(["sleep", "0.3"], timeout=0.2).ok
    assert host.run(["sleep", "infinity"], timeout=0.002).timed_out
