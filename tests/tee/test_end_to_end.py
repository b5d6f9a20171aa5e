"""Doctor, sweep, verify and report on stand-in hosts, whose guests are emulated and whose TEE is faked."""

import os
import re
from dataclasses import dataclass

import pytest

from sealbench.hosts import LocalHost
from sealbench.model.settings import Settings
from sealbench.tee import host_checks
from support.answers import table_rows
from support.cli import Outcome, runner, trials_in
from support.stand_in.host import StandIn
from support.sweeps import TRICKS

TEES = {"snp": "snp", "upstream-tdx": "tdx", "ubuntu-tdx": "tdx"}

pytestmark = pytest.mark.system


@dataclass
class Visit:
    host: StandIn
    tee: str
    doctor: Outcome
    sweep: Outcome

    @property
    def trials(self):
        """The twin's and the confidential guest's."""
        assert self.sweep.status == 0, self.sweep.err + self.sweep.out
        return sorted(trials_in(self.host.folder / "out"), key=lambda trial: trial.target)


@pytest.fixture(
    scope="module",
    params=["snp", *(pytest.param(each, marks=pytest.mark.slow) for each in ("upstream-tdx", "ubuntu-tdx"))],
)
def visit(request, tmp_path_factory):
    """The manual's commands for confidential guests. Ubuntu's kernel does not fit the QEMU they set up."""
    host, tee = StandIn(tmp_path_factory.mktemp("host"), request.param), TEES[request.param]
    host.after_setup_qemu()
    flags = ("--workload", TRICKS, "--target", f"microvm,microvm:{tee}", "--rounds", 1, "--out", "out")
    with host.vendors() as (url, _):
        doctor = host.runner("doctor", "--json", amd_kds=url, intel_pcs=url)
        return Visit(host, tee, doctor, host.runner("sweep", *flags, amd_kds=url, intel_pcs=url))


def test_doctor_accepts_the_host_and_attests_a_guest(visit):
    checks = {check["name"]: check for check in visit.doctor.json["checks"]}
    assert [check for name, check in checks.items() if name.startswith(visit.tee) and not check["ok"]] == []
    assert "attested" in checks[f"{visit.tee}: evidence"]["detail"]
    assert all(checks[f"{runtime}:{visit.tee}"]["ok"] for runtime in ("microvm", "vm"))


def test_a_sweep_attests_the_guest_beside_its_twin(visit):
    twin, guest = visit.trials
    assert (twin.evidence, guest.evidence) == (None, "attested")
    assert guest.details["attestation"]["measurement_checked"]
    assert all(guest.details[key] == twin.details[key] for key in ("firmware", "guest_cpu"))


def test_verify_comes_to_the_same_level(visit):
    done = visit.host.runner("verify", "out", "--json")
    assert done.status == 0, done.err
    assert [trial["level"] for trial in done.json["trials"]] == ["attested"]


def test_an_archive_verifies_alone_and_says_that_it_identifies_the_chip(visit, tmp_path):
    assert "identify its very chip" in visit.host.runner("archive", "out", "--output", tmp_path / "a.zip").err
    done = visit.host.runner("verify", tmp_path / "a.zip", "--json", cache=tmp_path / "empty")
    assert [trial["level"] for trial in done.json["trials"]] == ["attested"]


@pytest.mark.slow
def test_doctor_fits_a_screen_and_leaves_out_the_other_vendors_tees(visit):
    text = visit.host.runner("doctor").out
    assert len(text.splitlines()) <= 40
    assert f"microvm:{visit.tee}" in text.partition("To run more")[0]
    # The plain gramine-vm, which any host can run, is built from a repository that is named after TDX.
    text = re.sub(r"build \S+/gramine-tdx with meson's( -D\w+=enabled)+", "", " ".join(text.split()))
    assert not re.search(r"tdx|sgx" if visit.tee == "snp" else r"sev|snp", text, re.IGNORECASE)


def test_the_report_compares_with_the_twin_and_says_what_is_unequal(visit):
    text = " ".join(visit.host.runner("report", "out", "--all").out.split())
    assert f"microvm:{visit.tee} 1 1.00 s microvm 1.000x" in text
    assert "attested" in text
    assert "differs from its twin: it accepts its memory during the boot" in text
    assert ("differs from its twin: the TDX module" in text) == (visit.tee == "tdx")


def test_the_sweep_ends_in_the_table_with_the_tees_share_and_its_evidence(visit):
    (row,) = [each for each in table_rows(visit.sweep.out) if f"microvm:{visit.tee}" in each]
    assert row[:4] == ["VM-based", f"microvm:{visit.tee}", "1.00x*", "1.00x*"]
    assert re.fullmatch(r"[\d.-]+ s [\d.]+ MiB emulated,( attested)?", " ".join(row[4:]))


def test_a_stand_ins_results_never_pass_for_real_ones(visit):
    assert all("emulated" in trial.flags for trial in visit.trials)
    done = runner("verify", visit.host.folder / "out", "--json")
    (trial,) = done.json["trials"]
    assert (done.status, trial["level"]) == (1, None)
    assert ("not one of AMD's" if visit.tee == "snp" else "does not verify") in trial["problem"]


def test_a_stand_ins_programs_give_the_real_runner_no_tee(visit):
    if host_checks.checks(LocalHost(), Settings(), visit.tee)[0].ok:
        pytest.skip(f"this processor has {visit.tee}")
    folder = visit.host.folder
    env = {"SEALBENCH_CACHE": folder / "cache", "PATH": f"{folder}/bin:{os.environ['PATH']}"}
    flags = ("--workload", TRICKS, "--target", f"microvm:{visit.tee}", "--out", folder / "real")
    assert runner("sweep", *flags, env=env).status == 2
    assert not (folder / "real").exists()
