"""wrk2: HTTP load at a fixed rate, with latencies corrected for coordinated omission."""

import math

from sealbench.hosts import Completed
from sealbench.model.errors import TrialError
from sealbench.tools.base import Endpoint, Format, Invocation, Runner
from sealbench.tools.figures import Figures
from sealbench.tools.http_load import OpenLoopParameters
from sealbench.tools.load import START_SECONDS, LoadTool
from sealbench.tools.wrk.report import COMMAND, read_report
from sealbench.tools.wrk2.report import CALIBRATION_SECONDS, read_paced_report, read_wrk2

_PROGRAM = "/usr/bin/wrk2"
# A schedule that no server keeps makes wrk2 a closed loop.
_UNREACHABLE_RATE = 100_000_000
# A run ends at a thread's first reply after its time is up, and must not reach calibration first.
_RATE_THAT_ENDS_ON_TIME = 200


class Wrk2(LoadTool[OpenLoopParameters]):
    name = "wrk2"
    parameters = OpenLoopParameters

    def estimate(self, parameters: OpenLoopParameters) -> float:
        if parameters.duration > CALIBRATION_SECONDS or _calibrates(parameters):
            return parameters.runs * (max(CALIBRATION_SECONDS, parameters.warmup) + parameters.duration)
        return super().estimate(parameters)

    def prepare(self, run: Runner, endpoint: Endpoint, parameters: OpenLoopParameters) -> Invocation:
        # Its program is also named wrk, and gives the same version.
        if "--rate" not in run("identify", Invocation((_PROGRAM, "--help"), 2 * START_SECONDS)).text:
            raise TrialError(
                "the program supplied as wrk2 has no --rate option, so it is not wrk2",
                "set SEALBENCH_WRK2 to the program built from giltene/wrk2",
            )
        warmup = parameters.warmup - (CALIBRATION_SECONDS if _calibrates(parameters) else 0)
        if warmup > 0:
            self.rehearse(run, "warm-up", _invocation(endpoint, parameters, warmup))
        return _invocation(endpoint, parameters, _length(parameters))

    def read(self, done: Completed, parameters: OpenLoopParameters) -> Figures:
        if parameters.rate:
            figures = read_paced_report(done.text, parameters.rate, calibrated_only=_calibrates(parameters))
        else:
            figures = read_report(done.text)
            # Measured against a schedule that was never meant to be kept.
            figures.latency_mean, figures.latency_max, figures.percentiles = None, None, {}
            figures.rate_variation = 0.0
        figures.intended_seconds = _length(parameters)
        return figures


def _calibrates(parameters: OpenLoopParameters) -> bool:
    if not parameters.rate:
        return False
    if parameters.duration == CALIBRATION_SECONDS:
        return parameters.rate < _RATE_THAT_ENDS_ON_TIME
    return parameters.duration > CALIBRATION_SECONDS


def _length(parameters: OpenLoopParameters) -> float:
    """Long enough that the latencies which wrk2 keeps cover `duration`."""
    return parameters.duration + (CALIBRATION_SECONDS if _calibrates(parameters) else 0)


def _invocation(endpoint: Endpoint, parameters: OpenLoopParameters, seconds: float) -> Invocation:
    rate = parameters.rate or _UNREACHABLE_RATE
    # A connection that waits for its turn for longer than the timeout is counted as timed out.
    timeout = parameters.request_timeout(endpoint) + math.ceil(parameters.connections / rate)
    argv = (
        _PROGRAM,
        *("--threads", str(parameters.even_threads)),
        *("--connections", str(parameters.connections)),
        *("--duration", f"{math.ceil(seconds)}s"),
        *("--timeout", f"{timeout}s"),
        *("--rate", str(rate)),
        "--latency",
        *(() if parameters.is_plain_get else ("--script", "/usr/share/wrk/requests.lua")),
        parameters.url(endpoint),
        *(() if parameters.is_plain_get else ("1",)),
    )
    return Invocation(argv, timeout=seconds + 2 * START_SECONDS, stdin=parameters.for_lua(endpoint))


TOOL = Wrk2()
FORMAT = Format(read_wrk2, "http", "network", COMMAND)
