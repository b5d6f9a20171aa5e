"""Real servers that fail under real tools: each fault is caught, with its own cause."""

import os
import re
import signal
import time

import pytest
import tomli_w

from sealbench.model.documents import read_toml
from support.cli import figures
from support.load_servers import LiveSweep, as_slow_variants, needs, nginx_with, redis_with, scenario, sweep

MEMTIER = pytest.param("memtier_benchmark", marks=needs("memtier_benchmark"))
PACED = as_slow_variants("wrk2", "vegeta")
# sealbench's own requests have a connection each, so only the load meets the fault.
UNDER_LOAD = "if ($connection_requests != 1) {{ {} }}".format

pytestmark = pytest.mark.system


def causes(trial):
    return "\n".join(trial.problems)


def http_scenario(tool, **parameters):
    return scenario(tool, **parameters, **({} if tool == "wrk" else {"rate": 400}))


@pytest.mark.parametrize("tool", ["wrk", *PACED])
def test_wrong_replies_that_only_the_load_sees(tmp_path, tool):
    rules = {"missing": "return 404;", "empty": 'return 200 "";', "moved": "return 301 /elsewhere;"}
    workloads = [
        nginx_with(tmp_path, name, UNDER_LOAD(rule), load=http_scenario(tool)) for name, rule in rules.items()
    ]
    outcome, trials = sweep(tmp_path, *workloads)
    assert outcome.status == 1
    assert re.search(r"\d+ error replies \(non-2xx.* in \d+ requests", causes(trials["missing"]))
    assert "an empty body, not 1024 bytes" in causes(trials["empty"])
    assert "status 301" in causes(trials["moved"])


@needs("wrk2")
def test_wrk2_names_a_server_that_closes_idle_connections(tmp_path):
    load = scenario("wrk2", rate=4, duration=3)
    _, trials = sweep(tmp_path, nginx_with(tmp_path, "hasty", "keepalive_timeout 100ms;", load=load))
    assert "raise the server's keep-alive timeout" in causes(trials["hasty"])


@pytest.mark.parametrize("tool", ["wrk", *PACED])
def test_replies_are_checked_inside_tls(tmp_path, tool):
    rules = {"healthy": "", "empty": 'if ($https) { return 200 ""; }'}
    load = http_scenario(tool, tls=True, connections=2)
    _, trials = sweep(
        tmp_path, *(nginx_with(tmp_path, name, rule, load=load) for name, rule in rules.items())
    )
    assert "another body than the probe's; it sent an empty body" in causes(trials["empty"])
    assert [each for each in trials["healthy"].problems if "offered rate" not in each] == []


@pytest.mark.parametrize(("test", "options"), [("get", ("--maxmemory", "3mb")), ("get", ()), ("lpop", ())])
def test_lost_keys_are_noticed_without_the_servers_counters(tmp_path, test, options):
    load = scenario("redis-benchmark", test=test, keys=5000, value_size="4K", requests=2000)
    workload = redis_with(tmp_path, "bare", "--maxmemory-policy", "allkeys-random", *options, load=load)
    description = read_toml(workload / "workload.toml")
    del description["server"]["counters"]
    (workload / "workload.toml").write_text(tomli_w.dumps(description))
    _, trials = sweep(tmp_path, workload)
    assert ["reads missed a cache" in each for each in trials["bare"].problems] == [True] * bool(options)


def test_a_path_from_the_plan_is_checked_for_itself(tmp_path):
    shared = {"duration": 1, "warmup": 0, "path": ["/16k", "/missing"]}
    _, trials = sweep(tmp_path, "nginx", scenarios="1k", parameters={"nginx": shared})
    (problem,) = trials["nginx"].problems
    assert "at /missing, the server answered with status 404" in problem
    assert figures(trials["nginx"], "1k/path=%2F16k")["throughput"] > 0


@pytest.mark.parametrize("tool", ["redis-benchmark", MEMTIER])
def test_redis_that_refuses_writes_or_loses_its_keys(tmp_path, tool):
    writes = {"test": "set"} if tool == "redis-benchmark" else {"ratio": "1:0"}
    reads = {"test": "get"} if tool == "redis-benchmark" else {"ratio": "0:1"}
    data, small = {"keys": 20_000, "value_size": "4K"}, ("--maxmemory", "3mb")
    full = redis_with(tmp_path, "full", *small, load=scenario(tool, **writes, **data))
    evicting = (*small, "--maxmemory-policy", "allkeys-random")
    forgetful = redis_with(tmp_path, "forgetful", *evicting, load=scenario(tool, **reads, **data))
    _, trials = sweep(tmp_path, full, forgetful)
    assert "OOM command not allowed" in causes(trials["full"])
    assert "reads missed a cache that had been filled" in causes(trials["forgetful"])
    assert figures(trials["forgetful"], "load")["hit_rate"] < 0.05


def test_replies_that_the_server_did_not_count(tmp_path):
    """As when something between the two answers in the server's place."""
    workload = nginx_with(tmp_path, "uncounted", load=scenario("wrk"))
    description = workload / "workload.toml"
    connections = r"requests = 'requests\s+(\d+)'"
    description.write_text(re.sub(r"(?m)^requests = .*", lambda _: connections, description.read_text()))
    _, trials = sweep(tmp_path, workload)
    said = r"load: the tool counted (\d+) requests, and the server (\d+)"
    requests, accepted = map(int, re.fullmatch(said, causes(trials["uncounted"])).groups())
    # NGINX ends a connection after 1,000 requests, so a faster machine opens more of them.
    assert accepted < 50 + requests / 1000


def test_a_server_killed_mid_run(tmp_path):
    with LiveSweep(tmp_path, nginx_with(tmp_path, "killed", load=scenario("wrk", duration=3))) as live:
        live.process("wrk")
        time.sleep(0.5)
        os.kill(live.process("nginx"), signal.SIGKILL)
        outcome, trials = live.finish()
    assert outcome.status == 1
    assert "ended by SIGKILL" in causes(trials["killed"])
    assert "socket" in causes(trials["killed"])


@pytest.mark.parametrize(
    ("tool", "start", "cause"),
    [
        ("wrk", 0.5, "the server stalled"),
        # To the run's end, so that no slow reply is ever timed.
        pytest.param("wrk", 2, "the server stalled", marks=pytest.mark.slow),
    ],
)
def test_nginx_frozen_for_half_the_run(tmp_path, tool, start, cause):
    with LiveSweep(tmp_path, nginx_with(tmp_path, "frozen", load=http_scenario(tool, duration=4))) as live:
        live.process(tool, "--duration")
        time.sleep(start - 0.2)
        live.freeze("nginx", 2.7)
        _, trials = live.finish()
    assert cause in causes(trials["frozen"])


@needs("wrk2")
def test_a_freeze_that_no_latency_shows_is_a_rate_that_was_not_held(tmp_path):
    with LiveSweep(tmp_path, nginx_with(tmp_path, "frozen", load=http_scenario("wrk2", duration=4))) as live:
        live.process("wrk2", "--duration")
        time.sleep(1.8)
        live.freeze("nginx", 2.7)
        outcome, _ = live.finish()
    assert "native cannot hold" in outcome.out


@pytest.mark.parametrize("tool", ["redis-benchmark", MEMTIER])
def test_redis_frozen_for_half_the_run(tmp_path, tool):
    counted = {"requests": 54_321} if tool == "redis-benchmark" else {}
    with LiveSweep(
        tmp_path, redis_with(tmp_path, "frozen", load=scenario(tool, duration=4, **counted))
    ) as live:
        live.process(tool, "-n 54321" if counted else "--test-time")
        time.sleep(0.1)
        live.freeze("redis-server", 3.1)
        _, trials = live.finish()
    assert "the server stalled" in causes(trials["frozen"])


@pytest.mark.parametrize("tool", PACED)
def test_a_short_freeze_shows_in_the_p99_of_an_open_loop(tmp_path, tool):
    with LiveSweep(tmp_path, nginx_with(tmp_path, "paused", load=http_scenario(tool, duration=10))) as live:
        live.process(tool, "-duration")
        time.sleep(3)
        live.freeze("nginx", 2)
        _, trials = live.finish()
    assert trials["paused"].problems == ()
    assert trials["paused"].measurements[-1].latency_corrected
    assert figures(trials["paused"], "load")["latency_p99"] > 1.5
