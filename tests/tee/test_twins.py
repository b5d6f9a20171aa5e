"""The CPU and the memory that a guest and its twin get on stand-in hosts."""

import pytest
from sevsnpmeasure.guest import snp_calc_launch_digest
from sevsnpmeasure.vcpu_types import cpu_sig

from sealbench.hosts import LocalHost
from sealbench.tee.host_facts import HostFacts
from sealbench.tee.vm import find_vm_tee
from support.canned_host import cpuinfo
from support.cli import trials_in
from support.emulated_tee import option
from support.stand_in.host import UPSTREAM, StandIn
from support.stand_in.qemu import pairs
from support.sweeps import TRICKS

pytestmark = pytest.mark.system


def amd_host(folder, family=25, model=17, flags="", **changes):
    processor = cpuinfo(
        "AuthenticAMD", family, model, "Stand-in for an EPYC", f"svm sev sev_es sev_snp {flags}"
    )
    return StandIn(folder, "snp", {"/proc/cpuinfo": processor}, system_qemu=UPSTREAM, **changes)


def lines(host, tee, **settings):
    """The twin's and the confidential guest's."""
    flags = ("--workload", TRICKS, "--target", f"microvm,microvm:{tee}", "--rounds", 1)
    done = host.runner("sweep", *flags, "--dry-run", "--json", **settings)
    return [trial["argv"] for trial in sorted(done.json["trials"], key=lambda trial: trial["target"])]


def cpus(host, **settings):
    return [option(argv, "-cpu")[0] for argv in lines(host, "snp", **settings)]


@pytest.mark.parametrize(("profile", "tee"), [("snp", "snp"), ("snp", "sev"), ("upstream-tdx", "tdx")])
def test_a_twins_memory_is_backed_before_the_boot(tmp_path, profile, tee):
    twin, guest = lines(StandIn(tmp_path, profile, system_qemu=UPSTREAM), tee)
    assert "prealloc=on" in option(twin, "-object")[0]
    # Private memory lies outside this backend, which would double what the guest takes.
    assert ("prealloc=on" in option(guest, "-object")[0]) == (tee == "sev")


@pytest.mark.parametrize("profile", ["upstream-tdx", "ubuntu-tdx"])
def test_a_tds_twin_lacks_what_a_td_lacks(tmp_path, profile):
    twin, guest = lines(StandIn(tmp_path, profile), "tdx")
    absent = ("pmu", "kvm-steal-time", "kvm-asyncpf", "kvm-pv-eoi")
    assert pairs(option(twin, "-cpu")[0]).items() >= {**dict.fromkeys(absent, "off"), "invtsc": "on"}.items()
    assert pairs(option(twin, "-machine")[0]).items() >= {"pic": "off", "kernel-irqchip": "split"}.items()
    assert option(twin, "-cpu") == option(guest, "-cpu")
    # Without it and a PIC, Linux hangs when it cannot calibrate the TSC.
    assert "kvmclock" not in option(twin, "-cpu")[0]


@pytest.mark.parametrize(
    ("family", "model", "expected"),
    [
        (25, 0x01, "EPYC-Milan-v2"),
        (25, 0x11, "EPYC-Genoa-v1"),
        (25, 0xA0, "EPYC-Genoa-v1"),
        (26, 0x02, "EPYC-Turin-v1"),
    ],
)
def test_guests_get_the_hosts_generation(tmp_path, family, model, expected):
    assert cpus(amd_host(tmp_path, family, model)) == [expected] * 2


def test_a_model_that_the_firmware_refuses_gives_way_to_an_older_one(tmp_path):
    assert cpus(amd_host(tmp_path, refused_cpus=["EPYC-Genoa-v1"])) == ["EPYC-Milan-v2"] * 2


def test_an_older_model_keeps_the_hosts_vector_extensions(tmp_path):
    host = amd_host(tmp_path, flags="avx2 avx512f", refused_cpus=["EPYC-Genoa-v1"])
    assert cpus(host) == ["EPYC-Milan-v2,avx512f=on"] * 2


@pytest.mark.system
def test_qemu_knows_each_vector_extension_by_that_name():
    flags = """vaes vpclmulqdq gfni avx_vnni avx512f avx512dq avx512cd avx512bw avx512vl avx512ifma avx512vbmi
        avx512_vbmi2 avx512_vnni avx512_bitalg avx512_vpopcntdq avx512_bf16 avx512_vp2intersect"""
    turin = HostFacts("AuthenticAMD", "", 26, 2, 0, frozenset(flags.split()), "")
    options = pairs(find_vm_tee("snp").cpu_models(turin)[-1])
    names = {name for name, value in options.items() if value == "on"}
    assert len(names) == len(turin.flags)
    assert names <= set(LocalHost().check(["qemu-system-x86_64", "-cpu", "help"]).split())


def test_the_setting_chooses_the_model(tmp_path):
    chosen = "EPYC-Genoa-v1,avx512f=off"
    assert cpus(amd_host(tmp_path), guest_cpu=chosen) == [chosen] * 2


def test_a_chosen_model_that_does_not_start_is_not_replaced(tmp_path):
    flags = ("--workload", TRICKS, "--target", "microvm:tdx", "--out", "out")
    done = StandIn(tmp_path, "upstream-tdx").runner("sweep", *flags, guest_cpu="EPYC-v4")
    assert (done.status, "change the setting `guest_cpu`" in done.err) == (2, True)


@pytest.mark.parametrize(("chosen", "signature"), [(None, (25, 17, 0)), ("EPYC-Milan-v2", (25, 1, 1))])
def test_the_launch_digest_follows_the_model(tmp_path, chosen, signature):
    flags = ("--workload", TRICKS, "--runtime", "microvm", "--tee", "snp", "--json")
    firmware = str(tmp_path / "files/usr/share/ovmf/OVMF.fd")
    (image,) = amd_host(tmp_path).runner("image", *flags, guest_cpu=chosen, firmware=firmware).json["images"]
    expected = snp_calc_launch_digest(1, cpu_sig(*signature), firmware, "", "", "", 1, "")
    assert image["launch_digest"] == expected.hex()


@pytest.mark.slow
def test_private_bounce_buffers_are_allocated_at_boot_and_both_sides_get_the_same_path(tmp_path):
    targets = "microvm:snp,sealed:snp+stock-kernel+lazy-accept,sealed+stock-kernel"
    flags = ("--workload", TRICKS, "--target", targets, "--vcpus", 2, "--rounds", 1, "--out", "out")
    done = StandIn(tmp_path, "snp").after_setup_qemu().runner("sweep", *flags)
    assert done.status == 0, done.err
    trials = sorted(trials_in(tmp_path / "out"), key=lambda trial: ":snp" in trial.target)
    assert [trial.details.get("bounce_buffers_allocated") for trial in trials] == [None, 64 << 20, 64 << 20]
    conditions = [trial.conditions for trial in trials]
    (path,) = {(each.net_backend, each.net_queues, each.page_size) for each in conditions}
    assert path[1:] == (2, 4096)
