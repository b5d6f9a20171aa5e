"""A runtime whose start command is the self-booting disk's own run.sh."""

import shutil

import pytest

from sealbench.model.catalog import DATA
from sealbench.model.documents import read_toml
from support.cli import figures, trials_in
from support.stand_in.host import StandIn
from support.sweeps import TRICKS

pytestmark = pytest.mark.system

EXAMPLE = DATA / "examples/runtimes/disk.toml"


@pytest.mark.slow
def test_a_server_is_valid_and_says_that_it_was_emulated(desk):
    shutil.copy(EXAMPLE, desk.folder / "runtimes")
    trial = desk.sweep("redis", "disk", "--quick", env={"SEALBENCH_ACCELERATOR": "tcg"})["disk"]
    assert (trial.conditions.accelerator, "emulated" in trial.flags) == ("tcg", True)
    assert {"throughput", "cpu_time", "peak_memory"} <= figures(trial, "get").keys()
    assert (trial.approach, set(trial.trusted_code)) == ("minimal-TCB", {"kernel", "system", "workload"})
    assert any("user-mode networking" in each for each in trial.differences)


@pytest.mark.slow
def test_it_is_attested_on_a_stand_in_host_and_a_plain_guest_cannot_claim_that(desk):
    host, example = StandIn(desk.folder, "snp").after_setup_qemu(), read_toml(EXAMPLE)
    desk.declare("disk", **example)
    plain = [
        *(shutil.which("qemu-system-x86_64"), "-accel", "tcg", "-machine", "q35", "-cpu", "max,la57=off"),
        *("-m", "{memory_mib}", "-bios", "/usr/share/ovmf/OVMF.fd", "-nographic"),
        *("-drive", "if=virtio,format=raw,readonly=on,file={disk}"),
        *("-nic", "user,model=virtio-net-pci,hostfwd=tcp:{address}:{report_port}-:{report_port}"),
    ]
    desk.declare("liar", **example | {"start": plain})
    with host.vendors() as (url, _):
        done = host.runner(*desk.sweep_arguments(TRICKS, "disk:snp,liar:snp"), amd_kds=url)
    assert done.status == 1, done.err
    honest, liar = sorted(trials_in(desk.out), key=lambda trial: trial.target)
    assert (honest.problems, honest.evidence, "emulated" in honest.flags) == ((), "attested", True)
    assert honest.details["attestation"]["measurement_checked"]
    assert (liar.evidence, liar.conditions.accelerator) == (None, "tcg")
    assert liar.problems == ("no proof of snp: the guest offers no snp report",)


def test_without_the_hardware_its_tee_is_refused(desk):
    shutil.copy(EXAMPLE, desk.folder / "runtimes")
    done = StandIn(desk.folder, "snp").runner(*desk.sweep_arguments(TRICKS, "disk:tdx"))
    assert (done.status, "disk:tdx cannot run" in done.err, desk.out.exists()) == (2, True, False)
