"""Other people's outputs of the benchmarks that are no HTTP or key-value load, and damage done to them."""

import json
import re

import pytest

from sealbench.importing import Labels, import_files
from sealbench.model.errors import SealbenchError
from sealbench.tools import FORMATS
from sealbench.tools.figures import UnreadableError
from sealbench.tools.job import read_output
from support.load_outputs import PUBLIC, figures

TOOLS = ("fio", "iperf3", "mbw", "npb", "ping", "tinymembench", "vault-benchmark")
INDEX = PUBLIC / "expected.json"
ENTRIES = [each for each in json.loads(INDEX.read_text()) if each["tool"] in TOOLS] if INDEX.exists() else []
# The index's name for a value -> which measurement has it, and as which metric.
METRICS = {
    "job0_read_iops": (0, "throughput"),
    "job0_read_bytes_per_s": (0, "bandwidth"),
    "job0_latency_mean_s": (0, "latency_mean"),
    "job0_clat_p99_s": (0, "completion_latency_p99"),
    **{
        f"job{job}_write_{key}": (job, metric)
        for job in (0, 1)
        for key, metric in (
            ("iops", "throughput"),
            ("bytes_per_s", "bandwidth"),
            ("latency_mean_s", "latency_mean"),
        )
    },
    **{f"{name}_bytes_per_s": (0, name) for name in ("memcpy", "memset", "dumb", "mcblock")},
    **{f"{name}_s": (0, name) for name in ("jitter", "latency_mean", "latency_p99")},
    "sent_bytes_per_s": (0, "bandwidth_sent"),
    "received_bytes_per_s": (0, "bandwidth"),
    "retransmits": (0, "retransmits"),
    "rtt_mean_s": (0, "latency_mean"),
    "random_read_64mib_s": (0, "random_read_64m"),
    "time_s": (0, "run_time"),
    "ops_per_s": (0, "throughput"),
    "requests": (0, "requests"),
    "throughput_per_s": (0, "throughput"),
}
CAUSES = {
    "fio/sev-3.36-leading-warnings.json": "failed with error 2",
    "iperf3/3.9-truncated.json": "cut short",
    "iperf3/3.0.11-error.json": "No route to host",
    "iperf3/made-3.12-refused.json": "Connection refused",
    "ping/iputils-unreachable.txt": "none of 3 echoes",
    "ping/iputils-duplicates.txt": "19 duplicates",
    "npb/sp-unsuccessful.txt": "UNSUCCESSFUL",
    "vault-benchmark/constellation-500s-and-307s.json": "24467 error replies (non-2xx: 307)",
}

pytestmark = pytest.mark.skipif(not ENTRIES, reason="../shared/tool-outputs is absent")
each_entry = pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["file"])


@each_entry
def test_verdict_and_values(entry, tmp_path):
    try:
        (trial,) = import_files([PUBLIC / entry["file"]], tmp_path / "results", Labels(target="t")).added
        causes = " ".join(trial.problems)
    except SealbenchError as error:
        causes = error.message
    if entry["expect"] in ("invalid", "warned"):
        assert CAUSES[entry["file"]] in causes
        return
    assert not causes
    assert {measurement.tool for measurement in trial.measurements} == {entry["tool"]}
    compared = entry["values"].keys() & METRICS.keys()
    assert compared
    for key in compared:
        index, metric = METRICS[key]
        assert figures(trial.measurements[index])[metric] == pytest.approx(entry["values"][key], rel=1e-4), (
            key
        )


@each_entry
def test_damage_is_read_or_refused_and_never_a_crash(entry):
    text, read = (PUBLIC / entry["file"]).read_text(), FORMATS[entry["tool"]].read
    for cut in range(0, len(text), len(text) // 10):
        for damaged in (
            text[:cut],
            text[cut:],
            text[:cut] + text[cut + 9 :],
            text.replace(str(cut % 10), "0"),
        ):
            try:
                readings = [reading for run in read(damaged) for reading in run]
            except UnreadableError:
                continue
            assert all(each.problems or each.measurement.samples[0].value > 0 for each in readings)


@pytest.mark.parametrize(
    ("file", "received", "loss"),
    [
        ("snp-udp-97pct-loss.txt", 381250, 1 - (7030464 - 6970946) / 7165260),
        ("3.1.3-udp.json", 104338898.627 * (1 - 69 / 9996), 69 / 9996),
    ],
)
def test_the_headline_of_udp_is_what_arrived(file, received, loss):
    ((reading,),) = FORMATS["iperf3"].read((PUBLIC / "iperf3" / file).read_text())
    assert reading.measurement.samples[0].value == pytest.approx(received)
    assert reading.value("loss") == pytest.approx(loss)


def test_a_job_that_ignored_its_parameters_is_invalid():
    text = (PUBLIC / "npb/3.3.1-omp-mg-S.txt").read_text()
    assert not read_output(text, "npb", {"threads": "1", "class": "S"}).problems
    assert read_output(text, "npb", {"threads": 4}).problems == ("it ran with threads = 1, and not with 4",)


def test_copies_of_a_fio_job_are_added_up():
    text = (PUBLIC / "fio/tdx-3.28-normal.txt").read_text()
    parts = re.findall(r"iops randread: \(groupid.*\n +read: IOPS=([\d.]+)(k?)", text)
    (run,) = FORMATS["fio"].read(text)
    (total,) = [each for each in run if each.measurement.scenario.startswith("iops-randread/")]
    assert total.measurement.scenario.endswith("/numjobs=4")
    assert len(parts) == 4
    assert total.value("throughput") == pytest.approx(sum(float(n) * (1000 if k else 1) for n, k in parts))
