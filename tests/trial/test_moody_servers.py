"""Servers that answer correctly, and still not as a load tool or a probe assumes."""

from pathlib import Path

import pytest

from sealbench.tools import TOOLS
from sealbench.tools.base import Endpoint, Reading
from sealbench.trial.load.bottleneck import Sides
from sealbench.trial.load.in_flight import with_in_flight_check
from support.cli import figures, write_workload
from support.load_servers import measured, sweep
from support.runtimes import needs_unikraft
from support.trials import measured as measurement
from support.trials import rate, seconds

SOURCE = Path(__file__).with_name("moody.c")
DESCRIPTION = """
description = "moody"
category = "network"
command = ["/usr/bin/moody", "%s"]
server = { port = 8080, probe = { path = "/", expect = "ok" } }
root.compile."/usr/bin/moody" = { sources = ["moody.c"] }
scenarios.load = { tool = "wrk", parameters = { connections = 20, threads = 1, duration = 3, warmup = 0 } }
"""
MOODS = ("calm", "chunked", "picky", "full", "tiring", "starting")


def workload(folder, mood):
    return write_workload(folder, mood, DESCRIPTION % mood, moody_c=SOURCE.read_text())


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    folder = tmp_path_factory.mktemp("moods")
    return sweep(folder, *(workload(folder, mood) for mood in MOODS))[1]


@pytest.mark.system
@pytest.mark.parametrize("mood", ["calm", "chunked", "starting"])
def test_a_healthy_server_is_valid_though_it_never_closes_or_starts_with_503(trials, mood):
    assert (trials[mood].problems, measured(trials[mood])["load"].flags) == ((), ())
    # A probe that waited for the connection to close would take 20 s.
    assert 4 * (mood == "starting") < figures(trials[mood], "startup")["time_to_ready"] < 19


@pytest.mark.system
@pytest.mark.parametrize(("mood", "ignored"), [("picky", 2), ("full", 5)])
def test_a_few_connections_that_are_never_answered_make_a_trial_invalid(trials, mood, ignored):
    (problem,) = trials[mood].problems
    assert f"left {ignored} of 20 connections unanswered" in problem


@pytest.mark.system
def test_littles_law_finds_them_in_a_run_too_short_for_a_long_wait(tmp_path):
    description = (DESCRIPTION % "pickiest").replace("duration = 3", "duration = 1")
    _, found = sweep(tmp_path, write_workload(tmp_path, "pickiest", description, moody_c=SOURCE.read_text()))
    (problem,) = found["pickiest"].problems
    assert "of the 20 requests in flight" in problem


@pytest.mark.system
def test_a_rate_that_collapses_is_flagged(trials):
    assert measured(trials["tiring"])["load"].flags == ("unsteady",)


@pytest.mark.system
@needs_unikraft
def test_a_unikernel_that_exits_at_once_is_not_waited_for(tmp_path):
    _, found = sweep(tmp_path, workload(tmp_path, "gone"), targets="unikraft", start_timeout=150)
    assert "seems to have exited" in found["gone"].problems[0]


@pytest.mark.parametrize("tool", ["wrk", "redis-benchmark", "memtier_benchmark", "vault-benchmark"])
@pytest.mark.parametrize(
    ("answered", "client_use", "valid"),
    [(19, 0.05, True), (10, 0.05, False), (10, 0.6, True), (2, 0.6, False), (2, 0.9, True)],
)
def test_a_busy_client_explains_fewer_requests_in_flight(tool, answered, client_use, valid):
    parameters = TOOLS[tool].resolve(
        {"connections": 20} | ({"token": "t"} if "vault" in tool else {}), "test"
    )
    reading = Reading(measurement("load", rate(answered * 1000), seconds(0.001, "latency_mean")), seconds=10)
    sides = Sides(target=1, target_cpus=1, tool=client_use, tool_threads=1, client_cpus=1)
    assert (not with_in_flight_check(reading, parameters, Endpoint("", 0), sides, False).problems) == valid
