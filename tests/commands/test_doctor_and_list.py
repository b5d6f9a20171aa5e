"""`runner list` and `runner doctor`, and the refusal of what cannot run."""

import pytest

from support.cli import runner, trials_in
from support.sweeps import TRICKS

NO_QEMU = {"SEALBENCH_QEMU": "/absent/qemu"}

pytestmark = pytest.mark.system


def test_every_gap_has_a_reason():
    cells = runner("list", "--workload", "redis,kernels", "--json", env=NO_QEMU).json["cells"]
    by_target = {cell["target"]: cell for cell in cells if cell["workload"] == "redis"}
    assert {"native", "vm:snp", "microvm:tdx", "unikraft:snp", "gramine:sgx", "occlum"} <= by_target.keys()
    assert by_target["native"]["available"]
    assert "/absent/qemu" in by_target["microvm"]["reason"]
    assert all(cell["available"] != bool(cell["reason"]) for cell in cells)
    assert "/absent/qemu" in runner("list", "--workload", "redis", env=NO_QEMU).out


def test_every_failed_check_has_a_remedy():
    checks = {check["name"]: check for check in runner("doctor", "--json", env=NO_QEMU).json["checks"]}
    assert checks["mmdebstrap"]["ok"]
    assert "apt-get install qemu-system-x86" in checks["microvm"]["remedy"]
    assert all(check["remedy"] for check in checks.values() if not check["ok"])


def test_a_missing_unikraft_kernel_names_its_setting():
    env = {"SEALBENCH_UNIKRAFT_KERNEL": "/absent/kernel"}
    checks = {check["name"]: check for check in runner("doctor", "--json", env=env).json["checks"]}
    assert checks["unikraft"]["remedy"] == "correct SEALBENCH_UNIKRAFT_KERNEL"


def test_a_named_target_that_cannot_run_stops_the_sweep_unless_skipped(tmp_path):
    flags = (
        "sweep",
        "--workload",
        TRICKS,
        "--target",
        "native,microvm",
        "--quick",
        "--out",
        tmp_path / "out",
    )
    refused = runner(*flags, env=NO_QEMU)
    assert refused.status == 2
    assert "--skip-unavailable" in refused.err
    assert not (tmp_path / "out").exists()
    skipped = runner(*flags, "--skip-unavailable", env=NO_QEMU)
    assert skipped.status == 0
    assert [trial.target for trial in trials_in(tmp_path / "out")] == ["native"]
    assert "/absent/qemu" in skipped.out


def test_doctor_fits_a_screen_and_names_a_cause_once():
    brief, whole = (runner("doctor", *flags, env=NO_QEMU).out for flags in ([], ["--verbose"]))
    assert len(brief.splitlines()) <= 40 < len(whole.splitlines())
    assert brief.count("apt-get install qemu-system-x86") == 1
    assert "mmdebstrap" in whole


def test_list_is_a_grid_and_a_workloads_name_gives_scenarios_and_reasons():
    lines = [line.split() for line in runner("list", env=NO_QEMU).out.splitlines()]
    assert len(lines) <= 40
    redis = dict(zip(lines[0], next(line for line in lines if line[0] == "redis")[1:], strict=True))
    assert (redis["native"], redis["microvm"]) == ("yes", "-")
    details = runner("list", "redis", env=NO_QEMU).out
    assert "get-tls" in details
    assert "/absent/qemu" in details
