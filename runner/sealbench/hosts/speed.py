"""How slow a machine is at the moment, and deadlines that follow it."""

import re
import time
from collections.abc import Callable

# Starting a process takes system calls, page faults and the scheduler, as most that is waited for does.
# The machine's own clock keeps the way to it out of the figure.
_TEST = """
clock() { read -r now _ </proc/uptime; now=$((${now%.*} * 100 + 1${now#*.})); }
clock; began=$now count=0
while [ $((now - began)) -lt 10 ] || [ $count -lt 3 ]; do /bin/sh -c :; count=$((count + 1)); clock; done
echo "$count processes in $((now - began)) ticks"
"""
_TEST_TIMEOUT = 120.0
_TICK_SECONDS = 0.01
# Deadlines hold as written until a process takes this long to start. A server takes about 1 ms.
_HOST_START = 0.005
# Those that apply inside a guest are written with emulation in mind.
_GUEST_START = 0.04
# However slow the machine seems, a hang must end.
MOST_STRETCH = 100.0
_FRESH_SECONDS = 60.0


class Speed:
    """A machine's speed, measured when it is first needed. No server under test has a say in it."""

    def __init__(self, output_of: Callable[[list[str], float], str], host: "Speed | None" = None) -> None:
        """`output_of` runs a command under a deadline that is not stretched, and never raises.

        A guest has a `host`, and is never taken to be faster than that.
        """
        self._output_of = output_of
        self._host = host
        self._measured_at: float | None = None
        # Seconds that the machine takes to start a process; 0 while that is unknown.
        self.process_start = 0.0

    def measure(self) -> None:
        """A machine that gives no answer keeps its last figure."""
        if self._host:
            self._host.measure()
        printed = self._output_of(["sh", "-c", _TEST], _TEST_TIMEOUT)
        if found := re.search(r"([1-9]\d*) processes in (\d+) ticks", printed):
            self.process_start = int(found[2]) * _TICK_SECONDS / int(found[1])
        self._measured_at = time.monotonic()

    def refresh(self) -> None:
        if self._measured_at is None or time.monotonic() - self._measured_at > _FRESH_SECONDS:
            self.measure()

    @property
    def stretch(self) -> float:
        """The factor for deadlines, by the last measurement."""
        least, usual = (self._host.stretch, _GUEST_START) if self._host else (1.0, _HOST_START)
        return min(MOST_STRETCH, max(least, self.process_start / usual))


class Deadline:
    """Passes only if the machine, measured anew at that moment, is not slow enough to explain the wait."""

    def __init__(self, seconds: float, speed: Speed | None) -> None:
        """Without a speed it is never stretched."""
        self._began, self._seconds, self._speed = time.monotonic(), seconds, speed
        self._allowed = seconds * (speed.stretch if speed else 1)

    @property
    def left(self) -> float:
        return max(0.0, self._began + self._allowed - time.monotonic())

    def passed(self) -> bool:
        if not self.left and self._speed:
            self._speed.measure()
            self._allowed = self._seconds * self._speed.stretch
        return not self.left
