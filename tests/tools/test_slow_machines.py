"""The stall check and the tools' own timeouts, on machines of different speed."""

import re

import pytest

from sealbench.hosts import Completed
from sealbench.tools import TOOLS
from sealbench.tools.base import Endpoint
from support.load_outputs import figures, own

FAST, SLOW = (Endpoint("192.0.2.1", 1, process_start=seconds) for seconds in (0.001, 0.4))


def judged(tool, text, endpoint, seconds, **parameters):
    done = Completed((), 0, text.encode(), b"", seconds)
    return TOOLS[tool].check_run(done, endpoint, TOOLS[tool].resolve(parameters, "a test"))


def wrk_with_pause(pause, seconds):
    text = own("wrk.txt").replace("4.97ms", f"{pause}s").replace("in 1.10s", f"in {seconds}.00s")
    return text.replace("Running 1s", f"Running {seconds}s").replace("97058.74", f"{106775 / seconds:.2f}")


@pytest.mark.parametrize(
    ("endpoint", "pause", "seconds", "stalled"),
    [(FAST, 1, 2, False), (FAST, 5, 10, True), (SLOW, 5, 10, False), (SLOW, 20, 30, True)],
)
def test_a_pause_is_a_stall_unless_the_machines_speed_explains_it(endpoint, pause, seconds, stalled):
    problems = judged("wrk", wrk_with_pause(pause, seconds), endpoint, seconds, duration=seconds).problems
    assert ["the server stalled" in each for each in problems] == [True] * stalled


@pytest.mark.parametrize(
    ("endpoint", "longest", "silent", "ignored"),
    [
        (FAST, 0.05, [9900], True),
        # Too little of the run to matter.
        (FAST, 0.05, [1600], False),
        (FAST, 0.05, [1600] * 20, True),
        (FAST, 0.05, [1400] * 20, False),
        # Waiting in the queue that all requests wait in.
        (FAST, 3, [3500] * 20, False),
        (SLOW, 0.05, [5000] * 20, False),
    ],
)
def test_a_connection_is_ignored_if_nothing_explains_its_wait(endpoint, longest, silent, ignored):
    text = wrk_with_pause(longest, 10).replace("4 connections", "50 connections")
    text += "".join(f"@silent {each}\n" for each in silent)
    problems = judged("wrk", text, endpoint, 10, duration=10).problems
    assert (f"left {len(silent)} of 50 connections unanswered" in " ".join(problems)) == ignored


def test_latencies_that_redis_benchmark_cut_off_are_never_kept():
    lines = own("redis-benchmark.txt").rstrip().splitlines()
    capped = "\n".join([*lines[:-1], re.sub(r"\S+$", "3000.319", lines[-1]), ""])
    assert "the server stalled" in judged("redis-benchmark", capped, FAST, 5).problems[0]
    slow = judged("redis-benchmark", capped, SLOW, 5)
    assert slow.problems == ()
    assert {"throughput", "latency_p50"} <= figures(slow.measurement).keys()
    assert not {"latency_max", "latency_mean"} & figures(slow.measurement).keys()


def test_a_silence_that_redis_benchmark_shows_only_in_its_progress_is_a_stall():
    silence = "GET: rps=0.0 (overall: 900.0) avg_msec=-nan (overall: 0.2)\r" * 80
    reading = judged("redis-benchmark", silence + own("redis-benchmark.txt"), SLOW, 21)
    assert "unanswered for 20." in reading.problems[0]


@pytest.mark.parametrize(("endpoint", "timeout"), [(FAST, "10s"), (SLOW, "94s")])
def test_a_request_may_take_longer_on_a_slow_machine(endpoint, timeout):
    argv = TOOLS["wrk"].prepare(None, endpoint, TOOLS["wrk"].resolve({"warmup": 0}, "a test")).argv
    assert argv[argv.index("--timeout") + 1] == timeout
