"""Sealed guests on stand-in hosts, whose guests are emulated and whose TEE is faked."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import figures, trials_in
from support.stand_in.host import StandIn
from support.sweeps import TRICKS

pytestmark = pytest.mark.system

SEALED = "sealed+stock-kernel"
HOSTS = {"snp": "snp", "sev-es": "snp", "tdx": "upstream-tdx"}


def sweep(host, tee):
    flags = ("--workload", TRICKS, "--target", f"sealed:{tee}+stock-kernel", "--rounds", 1, "--out", "out")
    with host.vendors() as (url, _):
        return host.runner("sweep", *flags, amd_kds=url, intel_pcs=url)


@pytest.mark.parametrize(
    ("tee", "level"),
    [("snp", "attested"), ("tdx", "attested"), pytest.param("sev-es", "reported", marks=pytest.mark.slow)],
)
def test_it_gives_its_own_evidence_and_verify_agrees(tmp_path, tee, level):
    host = StandIn(tmp_path, HOSTS[tee]).after_setup_qemu()
    done = sweep(host, tee)
    assert done.status == 0, done.err
    (trial,) = trials_in(tmp_path / "out")
    assert trial.evidence == level
    assert "agent" not in trial.trusted_code
    assert [each["level"] for each in host.runner("verify", "out", "--json").json["trials"]] == [level]
    if level == "attested":
        assert trial.details["attestation"]["measurement_checked"]
        assert ("attestation_time" in figures(trial, trial.measurements[0].scenario)) == (tee == "snp")
    if tee == "tdx":
        assert trial.details["attestation"]["boot_checked"]
        assert trial.details["attestation"]["firmware_events"][0].startswith("RTMR0 0xa ")
        (log,) = tmp_path.glob("out/raw/*/*evidence.events.bin")
        log.write_bytes(log.read_bytes()[:-95])
        assert "does not replay" in host.runner("verify", "out", "--json").json["trials"][0]["problem"]


@pytest.mark.parametrize(
    ("tee", "cause"),
    [("snp", "the launch digest is"), pytest.param("tdx", "of the command line is", marks=pytest.mark.slow)],
)
def test_a_host_that_changes_an_argument_makes_the_trial_invalid(tmp_path, tee, cause):
    host = StandIn(tmp_path, HOSTS[tee], replaces=["spin,0.01,", "spin,0.02,"]).after_setup_qemu()
    assert sweep(host, tee).status == 1
    (trial,) = trials_in(tmp_path / "out")
    assert trial.evidence is None
    assert cause in trial.problems[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tee", "cause"), [("snp", "the launch digest is"), ("tdx", "of the command line is")]
)
def test_doctor_starts_it_and_finds_what_only_it_would_fail_on(tmp_path, tee, cause):
    host = StandIn(tmp_path, HOSTS[tee], replaces=["busybox,true,", "busybox,false,"]).after_setup_qemu()
    for other in ("sev", "sev_es") if tee == "snp" else ():
        (tmp_path / f"files/sys/module/kvm_amd/parameters/{other}").write_text("N")
    checks = {each["name"]: each for each in host.runner("doctor", "--json").json["checks"]}
    assert checks[f"{tee}: evidence"]["ok"]
    assert cause in checks[f"{tee}: evidence of sealed"]["detail"]


def test_firmware_that_would_boot_any_kernel_is_refused(tmp_path):
    host = StandIn(tmp_path, "snp").after_setup_qemu()
    (tmp_path / "cache/qemu/current/firmware/OVMF.amdsev.fd").unlink()
    done = sweep(host, "snp")
    assert done.status == 2
    assert "leaves the kernel, the initramfs and the arguments unmeasured" in done.err


def test_the_printed_digest_follows_arguments_and_environment_and_agrees_with_sev_snp_measure(tmp_path):
    host, digests = StandIn(tmp_path, "snp").after_setup_qemu(), []
    (tmp_path / "job").mkdir()
    for argument, value in (("a", "1"), ("b", "1"), ("a", "2"), ("a" * 3000, "1"), ("a" * 3001, "1")):
        (tmp_path / "job/workload.toml").write_text(
            f'description = "x"\ncategory = "cpu"\nenvironment.V = "{value}"\n'
            f'scenarios.one.command = ["/x", "{argument}"]\n'
        )
        flags = ("--workload", "./job", "--runtime", SEALED, "--tee", "snp", "--json")
        (image,) = host.runner("image", *flags).json["images"]
        folder = Path(image["path"])
        argv = [
            Path(sys.executable).with_name("sev-snp-measure"),
            "--mode=snp",
            "--vcpus=1",
            "--vcpu-type=EPYC-Genoa",
        ]
        argv += [
            f"--ovmf={tmp_path}/cache/qemu/current/firmware/OVMF.amdsev.fd",
            f"--kernel={folder}/vmlinuz",
        ]
        argv += [f"--initrd={folder}/initrd.img", f"--append={(folder / 'cmdline').read_text()}"]
        assert subprocess.check_output(argv, text=True).strip() == image["launch_digest"], json.dumps(image)
        digests.append(image["launch_digest"])
    assert len(set(digests)) == len(digests)
