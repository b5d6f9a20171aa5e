"""Real outputs from other people's machines, each with the verdict and the values that it must give."""

import json

import pytest

from sealbench.importing import Labels, import_files
from sealbench.model.errors import SealbenchError
from support.load_outputs import PUBLIC, figures

TOOLS = ("wrk", "wrk2", "redis-benchmark", "memtier_benchmark", "vegeta")
INDEX = PUBLIC / "expected.json"
ENTRIES = (
    [entry for entry in json.loads(INDEX.read_text()) if entry["tool"] in TOOLS] if INDEX.exists() else []
)
METRICS = {
    "requests_per_s": "throughput",
    "ops_per_s": "throughput",
    "per_s": "throughput",
    "bytes_per_s": "bandwidth",
    "requests": "requests",
    "count": "requests",
    **{f"latency_{name}_s": f"latency_{name}" for name in ("mean", "p50", "p95", "p99", "max")},
}
CAUSES = {
    "wrk/unitless-latency.txt": "latency_mean is not a usable number",
    "wrk/all-timeout-nan-percent.txt": "735 error replies",
    "wrk/made-3s-stall.txt": "4 timeouts",
    "wrk2/pkb-all-404.txt": "451 error replies",
    "wrk2/minutes-read-errors.txt": "socket read errors",
    "wrk2/zero-requests-nan.txt": "no request was answered",
    "wrk2/663-million-rps.txt": "timed as 0.00125 s",
    "redis-benchmark/6.2.0-header-only.csv": "a header and no rows",
    "redis-benchmark/old-plain-inf.txt": "not a usable number: inf",
    "redis-benchmark/made-5s-stall-capped.csv": "latency reached 3 s",
    "memtier_benchmark/gramine-sgx-memcached.txt": "hit rate 0.0%",
    "memtier_benchmark/tdx-vm-memcached.txt": "hit rate 0.0%",
    "memtier_benchmark/format2-defaults.json": "hit rate 0.0%",
    "memtier_benchmark/made-2.3.1-histogram.txt": "hit rate 0.0%",
    "memtier_benchmark/2020-zero-ops.txt": "no request was answered",
    "memtier_benchmark/made-2.3.1-refused.txt": "no request was answered",
}

pytestmark = pytest.mark.skipif(not ENTRIES, reason="../shared/tool-outputs is absent")


def imported(file, tmp_path):
    return import_files([PUBLIC / file], tmp_path / "results", Labels(target="t")).added


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["file"])
def test_verdict_and_values(entry, tmp_path):
    trials = []
    try:
        trials = imported(entry["file"], tmp_path)
        causes = " ".join(problem for trial in trials for problem in trial.problems)
    except SealbenchError as error:
        causes = error.message
    if entry["expect"] == "valid":
        assert not causes
    elif entry["expect"] != "either":
        assert causes
        assert CAUSES.get(entry["file"], "") in causes
    if not trials:
        return
    assert {measurement.tool for trial in trials for measurement in trial.measurements} == {entry["tool"]}
    expected = entry["values"]
    assert len(trials) == expected.get("runs", len(trials))
    rows = sum(len(trial.measurements) for trial in trials)
    assert rows == expected.get("rows", rows)
    for measurement in trials[0].measurements:
        found = figures(measurement)
        for prefix in ("", measurement.scenario + "_"):
            for key, metric in METRICS.items():
                if prefix + key in expected:
                    assert found.get(metric) == pytest.approx(expected[prefix + key]), key


def test_identical_repeats_in_one_file_are_all_kept(tmp_path):
    assert len(imported("redis-benchmark/unikraft-2col-5runs.csv", tmp_path)) == 5


def test_the_empty_histogram_of_an_average_gives_no_percentiles(tmp_path):
    (trial,) = imported("memtier_benchmark/made-2.3.1-multirun.json", tmp_path)
    assert "latency_p99" not in figures(trial.measurements[0])


def test_idle_connections_are_not_timeouts(tmp_path):
    (trial,) = imported("wrk2/made-false-timeouts.txt", tmp_path)
    assert trial.valid
    assert trial.measurements[0].flags == ("short-latency-window",)


def test_queueing_for_seconds_shows_a_missed_rate(tmp_path):
    (trial,) = imported("wrk2/rate-not-reached-seconds.txt", tmp_path)
    assert "rate was missed" in trial.problems[0]
