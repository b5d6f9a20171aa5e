"""Stand-in hosts that lack something: their trials earn what they can, and the user is told the cause."""

from datetime import UTC, datetime, timedelta

import pytest

from support.attestation import flipped
from support.cli import trials_in
from support.stand_in import firmware
from support.stand_in.amd import MICROCODE
from support.stand_in.host import DEBIAN_12, QUOTING_SOCKET, StandIn
from support.stand_in.intel import LEVEL
from support.sweeps import TRICKS

pytestmark = pytest.mark.system


def sweep(host, target, **settings):
    return host.runner(
        "sweep", "--workload", TRICKS, "--target", target, "--rounds", 1, "--out", "out", **settings
    )


def outcome(host, target, **settings):
    """The level of a valid trial that verifies again, and why it is no higher."""
    done = sweep(host, target, **settings)
    assert done.status == 0, done.err + done.out
    assert host.runner("verify", "out").status == 0
    (trial,) = trials_in(host.folder / "out")
    return trial.evidence, trial.details["attestation"].get("unverified", "")


def test_ubuntus_kernel_is_not_sent_to_an_upstream_qemu(tmp_path):
    done = sweep(StandIn(tmp_path, "ubuntu-tdx", system_qemu=DEBIAN_12), "microvm:tdx")
    assert done.status == 2
    assert "setup-tdx-host.sh" in done.err
    assert "runner setup qemu" not in done.err


@pytest.mark.slow
def test_without_a_quoting_daemon_a_td_is_reported(tmp_path):
    host = StandIn(
        tmp_path, "upstream-tdx", {"/proc/7/comm": None, QUOTING_SOCKET: None}, quoting_daemon=None
    )
    level, reason = outcome(host, "microvm:tdx")
    assert (level, "the host gave no quote" in reason) == ("reported", True)


@pytest.mark.slow
def test_doctor_finds_a_quoting_daemon_that_runs_and_gives_no_quote(tmp_path):
    done = StandIn(tmp_path, "upstream-tdx", quoting_daemon=None).runner("doctor", "--json")
    (failed,) = [each for each in done.json["checks"] if each["name"].startswith("tdx") and not each["ok"]]
    assert "the host gave no quote" in failed["detail"]


@pytest.mark.slow
def test_doctor_names_as_the_hosts_tees_only_those_that_work(tmp_path):
    """Its Xeon does not show SGX, which may be off in the BIOS or absent."""
    assert "TEEs      tdx; see below for sgx\n" in StandIn(tmp_path, "upstream-tdx").runner("doctor").out


def test_a_patch_level_that_intel_does_not_list_is_reported(tmp_path):
    host = StandIn(tmp_path, "cloud-tdx")
    with host.vendors(lowest_level=LEVEL + 1) as (url, _):
        level, reason = outcome(host, "native:tdx", intel_pcs=url)
    assert (level, "No matching TCB level" in reason) == ("reported", True)


def test_a_revoked_patch_level_makes_the_trial_invalid(tmp_path):
    host = StandIn(tmp_path, "cloud-tdx")
    with host.vendors(status="Revoked") as (url, _):
        assert sweep(host, "native:tdx", intel_pcs=url).status == 1
    (trial,) = trials_in(tmp_path / "out")
    assert (trial.evidence, "Revoked" in trial.problems[0]) == (None, True)


@pytest.mark.parametrize(("minutes", "level"), [(30, "attested"), (24 * 60, "reported")])
def test_collateral_may_be_issued_shortly_after_the_quote(tmp_path, minutes, level):
    host = StandIn(tmp_path, "cloud-tdx")
    with host.vendors(issued=datetime.now(UTC) + timedelta(minutes=minutes)) as (url, _):
        assert outcome(host, "native:tdx", intel_pcs=url)[0] == level


def test_on_aws_only_the_issuer_is_asked_for(tmp_path):
    host = StandIn(tmp_path, "aws-snp")
    with host.vendors() as (url, asked):
        assert outcome(host, "native:snp", amd_kds=url) == ("attested", "")
    assert asked == ["/vlek/v1/Genoa/cert_chain"]


def test_on_aws_the_missing_setting_is_named(tmp_path):
    level, reason = outcome(StandIn(tmp_path, "aws-snp"), "native:snp")
    assert (level, "amd_kds" in reason) == ("reported", True)


def test_on_aws_a_key_for_older_firmware_is_named(tmp_path):
    host = StandIn(tmp_path, "aws-snp", microcode=MICROCODE + 1)
    with host.vendors() as (url, asked):
        level, reason = outcome(host, "native:snp", amd_kds=url)
    assert (level, asked) == ("reported", [])
    assert "SEV-VLEK was issued for other firmware" in reason


@pytest.mark.parametrize(("profile", "target"), [("aws-snp", "native:snp"), ("cloud-tdx", "native:tdx")])
def test_certificates_can_be_fetched_after_the_sweep(tmp_path, profile, target):
    host = StandIn(tmp_path, profile)
    assert outcome(host, target)[0] == "reported"
    with host.vendors() as (url, _):
        done = host.runner("verify", "out", "--fetch", amd_kds=url, intel_pcs=url)
    assert done.status == 0, done.err
    report = host.runner("report", "out", "--all").out
    assert ("attested" in report, "reported" in report) == (True, False)


@pytest.mark.slow
def test_a_td_with_other_firmware_is_invalid(tmp_path):
    other = tmp_path / "other.fd"
    other.write_bytes(flipped(firmware.image(tdx=True), 1 << 19))
    host = StandIn(
        tmp_path, "upstream-tdx", replaces=[f"{tmp_path}/files/usr/share/ovmf/OVMF.fd", str(other)]
    )
    assert sweep(host, "microvm:tdx").status == 1
    assert "the launch digest is" in trials_in(tmp_path / "out")[0].problems[0]
