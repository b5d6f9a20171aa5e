"""Little's law for a closed loop: a tool never counts a request that is never answered."""

from dataclasses import replace

from sealbench.tools.base import Endpoint, Reading, ToolParameters
from sealbench.tools.checks import END_OF_RUN_SECONDS, LEAST_SHARE_IN_FLIGHT, describe_in_flight
from sealbench.trial.load.bottleneck import BUSY, Sides

# Expected of an idle client, whose every connection is waiting for the server.
_SHARE_IN_FLIGHT = 0.8
# The time between a reply and the next request grows with the client's use of its CPUs.
_LOSS_FOR_BUSY_CLIENT = 2


def with_in_flight_check(
    reading: Reading, parameters: ToolParameters, endpoint: Endpoint, sides: Sides, shares_cpus: bool
) -> Reading:
    throughput, mean = reading.value("throughput"), reading.value("latency_mean")
    if not parameters.is_closed_loop or reading.problems or not (throughput and mean and reading.seconds):
        return reading
    busy = max(sides.tool_share, sides.emulator or 0)
    if busy >= BUSY:
        return reading
    # A client that shares the target's CPUs may wait for them however little it uses.
    share = max(LEAST_SHARE_IN_FLIGHT, 0 if shares_cpus else _SHARE_IN_FLIGHT - _LOSS_FOR_BUSY_CLIENT * busy)
    # No latency covers the handshakes at the run's start, or the requests that its end cuts off.
    uncovered = endpoint.patience(END_OF_RUN_SECONDS) + (reading.value("latency_max") or mean)
    uncovered += endpoint.longest_pause if parameters.uses_tls else 0
    if throughput * mean >= share * parameters.in_flight * (1 - uncovered / reading.seconds):
        return reading
    problem = (
        f"{describe_in_flight(throughput * mean, parameters.in_flight)}, so the server left connections "
        "unanswered and the latencies leave those out: use no more connections than it serves"
    )
    return replace(reading, problems=(problem,), overload=(problem,))
