"""The main job: the core workloads on a process and the Linux guests, driven from the client VM."""

import json
import shlex
from itertools import product

import pytest

from support.cli import figures, runner, trials_in

ALL_TARGETS = ["native", "microvm", "vm", "sealed+stock-kernel"]
# The full guest takes the longest to boot by far.
MATRICES = [
    pytest.param((["redis"], ALL_TARGETS), id="redis"),
    pytest.param((["nginx", "node", "kernels"], ["native", "sealed+stock-kernel"]), id="the others"),
    pytest.param(
        (["nginx", "node", "kernels"], ["microvm", "vm"]), id="the others in VMs", marks=pytest.mark.slow
    ),
]

pytestmark = pytest.mark.system


@pytest.fixture(scope="module", params=MATRICES)
def matrix(request):
    return request.param


@pytest.fixture(scope="module")
def flags(matrix):
    workloads, targets = map(",".join, matrix)
    return ["--quick", "--seed", 7, "--workload", workloads, "--target", targets]


@pytest.fixture(scope="module")
def out(tmp_path_factory, matrix, flags):
    folder = tmp_path_factory.mktemp("matrix") / "results/a, b"
    done = runner("sweep", *flags, "--out", folder, "--json")
    assert done.status == 0, done.err
    assert done.json == {"dir": str(folder), "trials": len([*product(*matrix)]), "invalid": 0}
    return folder


def test_every_cell_is_valid_and_a_workload_has_one_root(out, matrix):
    trials = trials_in(out)
    assert {(each.workload, each.target) for each in trials if each.valid} == set(product(*matrix))
    assert len({(each.workload, each.conditions.root_digest) for each in trials}) == len(matrix[0])
    assert len({each.conditions.image_digest for each in trials}) == len(trials)


def test_a_server_trial_records_load_start_and_resources(out):
    for trial in trials_in(out):
        if trial.workload != "kernels":
            measured = figures(trial, trial.measurements[-1].scenario)
            assert measured["errors"] == 0
            assert 0 < measured["latency_p50"] <= measured["latency_p99"]
            assert min(measured[name] for name in ("throughput", "cpu_time", "peak_memory")) > 0
            assert 0 < figures(trial, "startup")["time_to_ready"] < trial.seconds


def test_emulation_is_said_wherever_it_took_part(out):
    emulated_host = (
        json.loads((out / "sweep.json").read_text())["provenance"]["programs"]["accelerator"] == "tcg"
    )
    for row in runner("export", out, "--format", "json").json:
        bare_job = (row["workload"], row["target"]) == ("kernels", "native")
        assert ("emulated" in row["flags"]) == (emulated_host and not bare_job)
    assert ("emulated" in runner("report", cwd=out.parents[1]).out) == emulated_host


def test_a_dry_run_prints_the_order_and_the_commands_that_ran(out, flags):
    planned = runner("sweep", *flags, "--dry-run", "--json").json["trials"]
    for plan, trial in zip(planned, trials_in(out), strict=True):
        assert (plan["workload"], plan["target"], plan["round"]) == (trial.workload, trial.target, 1)
        assert shlex.join(plan["argv"]) in (out / "raw" / trial.id / "commands.txt").read_text().splitlines()


def test_provenance(out, matrix):
    record = json.loads((out / "sweep.json").read_text())
    host, programs = record["provenance"]["host"], record["provenance"]["programs"]
    assert (record["format_version"], record["seed"]) == (2, 7)
    assert {"microcode", "governor"} <= host.keys()
    assert all(host[key] for key in ("cpu_model", "kernel", "mitigations"))
    assert {"qemu", "redis-benchmark" if "redis" in matrix[0] else "wrk"} <= programs.keys()
    assert any(
        name.startswith("firmware") and value.startswith("sha256:") for name, value in programs.items()
    )


def test_guests_record_their_cpu_flags_and_firmware(out):
    for trial in trials_in(out):
        if trial.target in ("microvm", "vm"):
            assert "sse2" in trial.details["guest_cpu_flags"]
        if trial.target == "vm":
            assert "OVMF" in trial.details["firmware"]
