"""--rate and --limit against real servers whose speed is known, with the vegeta that sealbench compiles."""

from pathlib import Path

import pytest

from support.cli import figures, runner, trials_in, write_workload
from support.load_servers import measured

pytestmark = pytest.mark.system

DESCRIPTION = """
description = "sluggish"
category = "network"
command = ["/usr/bin/sluggish", "%s"]
server = { port = 8080, probe = { path = "/", expect = "ok" } }
root.compile."/usr/bin/sluggish" = { sources = ["sluggish.c"] }
scenarios.load = { tool = "wrk", parameters = { connections = 20, duration = 6, warmup = 1, timeout = 4 } }
scenarios.own = { tool = "hey", default = false, parameters = { duration = 2, warmup = 0 } }
"""
HEY = r"""
command = ["/usr/bin/hey", "-c", "1", "-q", "{rate}", "-z", "{duration}s", "http://{address}:{port}/"]
parameters = { connections = 1 }
root = { packages = ["hey"], keep = ["/usr/bin/hey"] }
[figures]
throughput = 'Requests/sec:\s+(\S+)'
requests = '\[200\]\s+(\d+) responses'
errors = { pattern = '\[(\d+)\]\s+Get', optional = true }
duration = { pattern = 'Total:\s+(\S+)', unit = "s" }
latency = { unit = "s", p50 = '50% in (\S+)' }
first_byte = { pattern = 'resp wait:\s+(\S+)', unit = "s" }
"""
LOAD = "load/rate=200"


def workload(folder, mode):
    source = Path(__file__).with_name("sluggish.c").read_text()
    return write_workload(folder, mode, DESCRIPTION % mode, sluggish_c=source, hey_toml=HEY)


def sweep(folder, *flags):
    common = ("--target", "native", "--client", "host", "--rounds", 1, "--out", folder / "out")
    done = runner("sweep", *flags, *common)
    assert done.status == 0, done.out + done.err
    return " ".join(done.out.split()), {trial.workload: trial for trial in trials_in(folder / "out")}


def at_200(folder, mode):
    text, trials = sweep(
        folder, "--workload", workload(folder, mode), "--rate", 200, "--limit", "p99 <= 400ms"
    )
    return text, trials[mode]


def test_a_stall_of_a_second_is_in_the_p99(tmp_path):
    text, trial = at_200(tmp_path, "stalling")
    found = figures(trial, LOAD)
    # 200 of 1,200 requests fall in the stall, and the slowest 12 wait for nearly all of it.
    assert found["latency_p99"] > 0.85
    assert found["latency_p50"] < found["latency_p99"] / 4
    assert found["cpu_per_request"] > 0
    assert "p99 <= 400ms is missed on native" in text


@pytest.mark.slow
def test_a_server_that_is_too_slow_is_a_result_with_the_rate_that_it_reached(tmp_path):
    text, trial = at_200(tmp_path, "serial")
    reached = figures(trial, LOAD)["throughput"]
    # Most of its requests time out, which must not halve the figure.
    assert 20 < reached < 1 / 0.035
    assert f"native cannot hold 200 a second: it reached {reached:.0f}" in text


@pytest.mark.slow
def test_slow_replies_get_the_connections_that_they_need(tmp_path):
    _, trial = at_200(tmp_path, "distant")
    measurement, found = measured(trial)[LOAD], figures(trial, LOAD)
    assert "saturated" not in measurement.flags
    assert 0.6 < found["latency_p50"] < 1
    assert found["throughput"] > 190


@pytest.mark.slow
def test_an_own_tool_is_told_its_rates_and_searches_under_a_limit_on_its_own_figure(tmp_path):
    folder = workload(tmp_path, "serial")
    (tmp_path / "plan.toml").write_text("[parameters.serial]\nduration = 2\n")
    flags = ("--workload", folder, "--scenario", "own", "--limit", "first_byte <= 500ms")
    _, trials = sweep(tmp_path, tmp_path / "plan.toml", *flags)
    # A short run may lack a quarter of a second of requests.
    assert 16 <= figures(trials["serial"], "own/limit=first_byte <= 500ms")["throughput_at_limit"] <= 33


def test_pgbench_paces_itself(tmp_path):
    text, trials = sweep(tmp_path, "--workload", "postgres", "--quick", "--rate", 20)
    measurement = measured(trials["postgres"])["read-write/rate=20"]
    assert (measurement.tool, measurement.latency_corrected, measurement.offered_rate) == (
        "pgbench",
        True,
        20,
    )
    assert 25 < figures(trials["postgres"], "read-write/rate=20")["requests"] < 100
    assert "postgres read-write at 20 a second: p99 is" in text
