"""Confidential targets on a machine without a TEE, with the system's QEMU and firmware."""

import json
import os
from pathlib import Path

import pytest

from sealbench.hosts import LocalHost
from sealbench.model.settings import Settings
from sealbench.tee import host_checks
from sealbench.tee.evidence import Evidence
from sealbench.tee.failures import explain
from sealbench.tee.vm import find_vm_tee
from support.cli import runner, trials_in
from support.emulated_tee import command_lines, option, pretend_host_has, qemu_without_tee, run_here
from support.tees import VM_TEES

OVMF = Path("/usr/share/ovmf/OVMF.fd")
needs_ovmf = pytest.mark.skipif(not OVMF.exists(), reason="ovmf is not installed")


@pytest.mark.parametrize("tee", ["snp", "tdx"])
def test_a_missing_tee_is_refused_with_its_cause_and_nothing_is_written(tmp_path, tee):
    link = host_checks.checks(LocalHost(), Settings(), tee)[-1]
    if link.ok:
        pytest.skip(f"this host has {tee}")
    done = runner("sweep", "--workload", "redis", "--target", f"vm:{tee}", "--out", tmp_path / "out")
    assert done.status == 2
    assert link.detail in done.err
    assert not (tmp_path / "out").exists()


@pytest.mark.system
def test_doctor_checks_every_tee_and_reports_noise():
    checks = runner("doctor", "--json").json["checks"]
    names = {check["name"] for check in checks}
    assert {f"{tee}: CPU" for tee in (*VM_TEES, "sgx")} | {"noise: governor"} <= names
    assert all(check["ok"] or check["remedy"] for check in checks if ": " in check["name"])


@pytest.mark.parametrize(
    ("tee", "debug", "start", "policy"),
    [
        ("sev", False, "sev-guest,", "0x1"),
        ("sev-es", False, "sev-guest,", "0x5"),
        ("snp", False, "sev-snp-guest,", "0x30000"),
        ("sev-es", True, "sev-guest,", "0x4"),
        ("snp", True, "sev-snp-guest,", "0xb0000"),
    ],
)
@pytest.mark.system
def test_policy_forbids_debugging_unless_asked(tee, debug, start, policy):
    (argv,) = command_lines(f"vm:{tee}", **({"debug_guests": "true"} if debug else {})).values()
    confidential = option(argv, "-object")[-1]
    assert confidential.startswith(start)
    assert f"policy={policy}" in confidential.split(",")
    assert option(argv, "-accel") == ["kvm"]


@pytest.mark.system
def test_tdx_is_given_the_quoting_daemon():
    (argv,) = command_lines("microvm:tdx").values()
    assert "quote-generation-socket" in json.loads(option(argv, "-object")[-1])
    assert option(argv, "-cpu")[0].startswith("host,")


@needs_ovmf
@pytest.mark.parametrize("runtime", ["microvm", "vm"])
@pytest.mark.parametrize("tee", VM_TEES)
@pytest.mark.system
def test_a_twin_differs_in_the_tee_alone(monkeypatch, runtime, tee):
    pretend_host_has(monkeypatch, tee)
    (plain,), (sealed,) = (
        command_lines(each, firmware=OVMF).values() for each in (runtime, f"{runtime}:{tee}")
    )
    last_object = sealed.index(option(sealed, "-object")[-1])
    del sealed[last_object - 1 : last_object + 1]
    if find_vm_tee(tee).private_memory:
        plain = [word.replace(",prealloc=on", "") for word in plain]
    assert [word.removesuffix(",confidential-guest-support=tee") for word in sealed] == plain


@needs_ovmf
@pytest.mark.system
def test_a_launch_that_fails_is_given_its_cause(tmp_path, monkeypatch):
    if host_checks.checks(LocalHost(), Settings(), "tdx")[0].ok or not os.access("/dev/kvm", os.W_OK):
        pytest.skip("it needs /dev/kvm on a processor without TDX")
    pretend_host_has(monkeypatch, "tdx")
    sweep = (
        "sweep",
        "--quick",
        "--workload",
        "kernels",
        "--target",
        "microvm:tdx",
        "--out",
        tmp_path / "out",
    )
    assert run_here(*sweep, firmware=OVMF)[0] == 1
    (trial,) = trials_in(tmp_path / "out")
    (log,) = tmp_path.glob("out/raw/*/*console.log")
    assert (
        explain(LocalHost(), Settings(firmware=OVMF), find_vm_tee("tdx"), log.read_text())
        in trial.problems[0]
    )
    assert trial.evidence is None


@needs_ovmf
@pytest.mark.system
def test_a_guest_without_evidence_gives_an_invalid_trial_and_no_label(tmp_path, monkeypatch):
    pretend_host_has(monkeypatch, "snp")
    out = tmp_path / "out"
    sweep = ("sweep", "--quick", "--workload", "kernels", "--target", "microvm:snp", "--out", out)
    status, answer = run_here(*sweep, qemu=qemu_without_tee(tmp_path), firmware=OVMF)
    assert (status, answer["invalid"]) == (1, 1)
    (trial,) = trials_in(out)
    assert trial.evidence is None
    assert "the guest offers no snp report" in trial.problems[0]
    # The kernel's report interface was there, and had no hardware behind it.
    assert "No such device or address" in trial.problems[0]
    (record,) = (out / "raw" / trial.id).glob("*evidence.json")
    assert Evidence.model_validate_json(record.read_bytes()).monitor["object"] is None
    assert not any(row["valid"] for row in runner("export", out, "--format", "json").json)
    assert runner("verify", out).status == 1
