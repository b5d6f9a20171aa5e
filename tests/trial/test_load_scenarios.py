"""Curves, searches, TLS and `client-bound`, with real servers and tools."""

import os
import signal

import pytest

from support.cli import figures, runner
from support.load_servers import LiveSweep, measured, needs, nginx_with, scenario, sweep

SLOW = "limit_req zone=all burst=100000;"
SHORT = {"duration": 1, "warmup": 0, "connections": 8}


@pytest.mark.system
def test_tls_with_a_key_that_is_never_stored(tmp_path):
    parameters = {"redis": SHORT, "nginx": SHORT}
    outcome, trials = sweep(
        tmp_path, "redis", "nginx", scenarios=["get-tls", "1k-tls"], parameters=parameters
    )
    assert outcome.status == 0, outcome.err
    assert figures(trials["redis"], "get-tls")["hit_rate"] == 1
    files = [path.read_text() for path in (tmp_path / "results").rglob("*") if path.is_file()]
    assert any("https://" in text and ":8443/1k" in text for text in files)
    assert any("-p 6380 --tls" in text for text in files)
    assert not any("PRIVATE KEY" in text for text in files)


def test_tls_is_refused_where_the_workload_has_none(tmp_path):
    (tmp_path / "plan.toml").write_text('workloads = "node"\n[parameters.node]\ntls = true\n')
    outcome = runner("sweep", tmp_path / "plan.toml", "--dry-run")
    assert outcome.status == 2
    assert "node does not offer TLS" in outcome.err


@pytest.mark.system
@needs("memtier_benchmark")
def test_memcached_is_filled_before_it_is_read(tmp_path):
    grid = SHORT | {"protocol": ["memcache_text", "memcache_binary"], "pipeline": 4}
    outcome, trials = sweep(tmp_path, "memcached", parameters={"memcached": grid})
    assert outcome.status == 0, outcome.err
    for protocol in grid["protocol"]:
        assert figures(trials["memcached"], f"mixed/protocol={protocol}")["hit_rate"] == 1


@pytest.mark.system
@pytest.mark.parametrize("tool", [pytest.param(tool, marks=needs(tool)) for tool in ("wrk2", "vegeta")])
def test_a_missed_rate_is_a_saturated_point_of_a_valid_curve(tmp_path, tool):
    curve = scenario(tool, rate=[500, 40], duration=2, timeout=2)
    outcome, trials = sweep(tmp_path, nginx_with(tmp_path, "slow", SLOW, load=curve))
    assert outcome.status == 0, outcome.err
    points = measured(trials["slow"])
    assert list(points) == ["startup", "load/rate=40", "load/rate=500"]
    assert "saturated" not in points["load/rate=40"].flags
    assert "saturated" in points["load/rate=500"].flags
    assert figures(trials["slow"], "load/rate=500")["throughput"] < 250
    assert len(points["load/rate=500"].latency_percentiles) > 10


@pytest.mark.system
def test_a_curve_ends_where_the_server_stops_answering(tmp_path):
    workload = nginx_with(tmp_path, "fragile", load=scenario("wrk", connections=[2, 4, 6], duration=2))
    with LiveSweep(tmp_path, workload) as live:
        live.process("wrk", "--connections 4")
        os.kill(live.process("nginx"), signal.SIGKILL)
        outcome, trials = live.finish()
    assert trials["fragile"].valid
    points = measured(trials["fragile"])
    assert [bool(points[f"load/connections={count}"].samples) for count in (2, 4, 6)] == [True, False, False]
    assert "the curve ends at load/connections=4" in " ".join(outcome.out.split())


@pytest.mark.slow
@pytest.mark.system
def test_a_server_that_ends_at_a_later_rate_did_not_hold_it(tmp_path):
    workload = nginx_with(tmp_path, "fragile", load=scenario("vegeta", rate=[40, 80], duration=4))
    with LiveSweep(tmp_path, workload) as live:
        live.process("vegeta", "-rate=80/")
        os.kill(live.process("nginx"), signal.SIGKILL)
        outcome, trials = live.finish()
    assert trials["fragile"].valid
    assert "native cannot hold 80 a second" in " ".join(outcome.out.split())


@pytest.mark.system
def test_a_search_finds_the_rate_that_a_server_is_held_to(tmp_path):
    search = scenario("vegeta", limit="p90 <= 300ms")
    outcome, trials = sweep(tmp_path, nginx_with(tmp_path, "slow", SLOW, load=search))
    assert outcome.status == 0, outcome.err
    found = measured(trials["slow"])["load"].samples[0]
    assert found.metric == "throughput_at_limit"
    assert 100 < found.bracket[0] == found.value <= found.bracket[1] <= 1.05 * found.value < 240
    assert len(trials["slow"].details["probes of load"]) <= 8


@pytest.mark.slow
@pytest.mark.system
def test_native_redis_behind_an_emulated_client_is_client_bound_and_a_slow_server_is_not(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("SEALBENCH_ACCELERATOR", "tcg")
    slow = nginx_with(tmp_path, "slow", SLOW, rate=50, get=scenario("wrk", duration=3, warmup=1))
    parameters = {"redis": {"duration": 3, "warmup": 0.5, "keys": 1000}}
    outcome, trials = sweep(tmp_path, "redis", slow, client="vm", scenarios="get", parameters=parameters)
    assert outcome.status == 0, outcome.err
    assert measured(trials["redis"])["get"].flags == ("client-bound",)
    assert measured(trials["slow"])["get"].flags == ()
    assert "warning: redis on native is client-bound" in outcome.err
    assert "--client host" in outcome.err
