"""What a guest gets without any tuning: its network path, its page size and its memory's acceptance."""

import re
import shutil
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from sealbench.hosts import LocalHost
from sealbench.hosts.network import as_root
from sealbench.model.quantities import GIB, MIB
from sealbench.qemu import pages
from sealbench.qemu.argv import HUGE_PAGE, SMALL_PAGE, Guest, Platform, qemu_argv
from sealbench.qemu.installation import QEMU
from sealbench.qemu.machine import Machine
from sealbench.qemu.vhost import VhostSupport, vhost_support
from sealbench.runtimes import bounce, guest_network
from sealbench.runtimes.linux import base
from sealbench.runtimes.linux.idle_guest import MEMORY, idle_guest
from sealbench.tee.twin import differences
from sealbench.tee.vm import find_vm_tee
from support.canned_host import CannedHost
from support.emulated_tee import option, pretend_host_has, run_here
from support.runtimes import local_runtime

pytestmark = pytest.mark.system

needs_huge_pages = pytest.mark.skipif(
    bool(pages.huge_page_refusal(LocalHost())), reason="the host gives no transparent huge pages"
)
THP = "/sys/kernel/mm/transparent_hugepage"


@pytest.fixture
def line_of(tmp_path):
    def line_of(target, plan="vcpus = 4", **settings):
        (tmp_path / "plan.toml").write_text(f"quick = true\n{plan}")
        flags = ("--dry-run", "--workload", "redis", "--target", target)
        return run_here("sweep", tmp_path / "plan.toml", *flags, **settings)[1]["trials"][0]["argv"]

    return line_of


def path_in(argv):
    (tap,) = option(argv, "-netdev")
    return "vhost=on" in tap, int(tap.partition("queues=")[2] or 1)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("vm", (True, 4)),
        ("vm:snp", (True, 4)),
        ("microvm", (True, 4)),
        ("sealed:snp", (True, 4)),
        ("sealed+single-queue", (True, 1)),
        ("vm+no-vhost", (False, 4)),
        ("vm:snp+no-vhost+single-queue", (False, 1)),
        ("unikraft+uefi", (True, 1)),
    ],
)
def test_a_host_with_vhost_gives_it_and_a_queue_for_each_vcpu(monkeypatch, line_of, target, expected):
    pretend_host_has(monkeypatch, "snp")
    monkeypatch.setattr(guest_network, "vhost_support", lambda host, qemu: VhostSupport())
    assert path_in(line_of(target)) == expected


def test_an_emulated_guest_gets_no_vhost_unless_it_insists(monkeypatch, line_of):
    monkeypatch.setattr(guest_network, "vhost_support", lambda host, qemu: VhostSupport())
    assert path_in(line_of("microvm", accelerator="tcg")) == (False, 4)
    assert path_in(line_of("microvm+vhost", accelerator="tcg")) == (True, 4)


def test_a_host_without_vhost_refuses_nothing(monkeypatch, line_of):
    pretend_host_has(monkeypatch, "snp")
    monkeypatch.setattr(guest_network, "vhost_support", lambda host, qemu: VhostSupport(("none", "")))
    assert path_in(line_of("vm:snp")) == (False, 4)
    assert not [each for each in local_runtime("vm:snp").host_checks() if not each.ok]


@pytest.mark.parametrize(
    ("target", "plan", "queues"),
    [
        ("vm", "vcpus = 100", 32),
        ("vm+multiqueue", "vcpus = 100", 100),
        ("vm", 'vcpus = 8\nguest.swiotlb = "4M"', 2),
        ("vm+swiotlb", 'vcpus = 8\nguest.swiotlb = "4M"', 2),
        ("vm+swiotlb=8M", "vcpus = 8", 4),
    ],
)
def test_default_queues_leave_bounce_buffers_free(line_of, target, plan, queues):
    assert path_in(line_of(target, plan))[1] == queues


class HostWithTheDevice(LocalHost):
    def run(self, argv, **options):
        return super().run(["true"] if "/dev/vhost-net" in argv[-1] else argv, **options)


def test_a_qemu_that_cannot_use_the_device_gives_no_vhost(tmp_path):
    qemu = tmp_path / "qemu"
    qemu.write_text("#!/bin/sh\necho 'vhost-net requested but could not be initialized' >&2; exit 1\n")
    qemu.chmod(0o755)
    assert "could not be initialized" in vhost_support(HostWithTheDevice(), str(qemu)).refusal[0]


def test_workers_that_cannot_be_seen_give_no_vhost(tmp_path):
    qemu = tmp_path / "qemu"
    without = 'for word; do shift; set -- "$@" "${word%,vhost=on*}"; done'
    qemu.write_text(f'#!/bin/sh\n{without}\nexec {shutil.which("qemu-system-x86_64")} "$@"\n')
    qemu.chmod(0o755)
    assert vhost_support(HostWithTheDevice(), str(qemu)).refusal[0] == "vhost's threads cannot be pinned"


@pytest.mark.parametrize("runtime", ["microvm", "vm", "sealed"])
def test_linux_accepts_its_memory_at_boot_unless_told_otherwise(line_of, runtime):
    def told(tunings):
        return re.findall(r"accept_memory=(\w+)", option(line_of(f"{runtime}:snp{tunings}"), "-append")[0])

    assert [told(""), told("+eager-accept"), told("+lazy-accept")] == [["eager"], ["eager"], ["lazy"]]


@pytest.mark.parametrize(("accepting", "is_named"), [("eager", False), ("lazy", True)])
def test_only_lazy_acceptance_differs_from_the_twin(plain, accepting, is_named):
    large = replace(plain.guest, memory=16 * GIB, command_line=f"accept_memory={accepting}")
    found = differences(find_vm_tee("snp"), large, plain.platform, plain.platform)
    assert any("14G of its memory" in each for each in found) == is_named


@pytest.mark.parametrize(
    ("private", "target", "backend"),
    [
        (SMALL_PAGE, "vm", "memfd"),
        (SMALL_PAGE, "vm:sev", "memfd"),
        (SMALL_PAGE, "vm+huge-pages", "ram"),
        (SMALL_PAGE, "vm:sev+huge-pages", "ram"),
        (HUGE_PAGE, "vm", "ram"),
        (HUGE_PAGE, "vm:sev", "ram"),
        (HUGE_PAGE, "vm:snp", "memfd"),
    ],
)
def test_every_guest_follows_the_hosts_private_memory(monkeypatch, line_of, private, target, backend):
    pretend_host_has(monkeypatch, "snp", private)
    assert option(line_of(target), "-object")[0].startswith(f"memory-backend-{backend},")


@pytest.mark.parametrize("private", [SMALL_PAGE, HUGE_PAGE])
def test_private_memory_takes_huge_pages_only_where_it_has_them(monkeypatch, private):
    pretend_host_has(monkeypatch, "snp", private)
    refused = [each.detail for each in local_runtime("vm:snp+huge-pages").host_checks() if not each.ok]
    assert ["has only small pages" in each for each in refused] == [True] * (private == SMALL_PAGE)


@pytest.mark.parametrize(
    ("general", "own", "culprit"),
    [
        ("[always] never", None, None),
        ("[madvise] never", "[inherit] never", None),
        ("madvise [never]", "[madvise] never", None),
        ("madvise [never]", "[inherit] never", f"{THP}/enabled"),
        ("[always] never", "inherit [never]", f"{THP}/hugepages-2048kB/enabled"),
        (None, None, "a kernel that has them"),
    ],
)
def test_the_setting_that_forbids_huge_pages_is_named(tmp_path, general, own, culprit):
    host = CannedHost(tmp_path, {f"{THP}/enabled": general, f"{THP}/hugepages-2048kB/enabled": own})
    refusal = pages.huge_page_refusal(host)
    assert refusal[1].endswith(culprit) if culprit else refusal is None


@seed(22)
@given(st.permutations(range(3)), st.integers(0, 512), st.integers(0, 512))
def test_the_guests_memory_is_told_from_other_mappings(order, small, huge):
    entries = [
        "7f0000000000-7f0040000000 rwxp 00000000 00:00 0\nRss: 8192 kB\nAnonHugePages: 8192 kB\n",
        "7f1000000000-7f1000001000 rw-p 00000000 00:00 0\nRss: 4 kB\n",
        f"7f2000000000-7f2040000000 rw-s 00000000 00:01 7 /memfd:x (deleted)\nRss: {small + huge} kB\n"
        f"AnonHugePages: 0 kB\nShmemPmdMapped: {huge} kB\nVmFlags: rd wr sh\n",
    ]
    found = pages.find_mapping("".join(entries[each] for each in order), GIB)
    assert found == pages.Mapping("7f2000000000", pages.Pages(small * 1024, huge * 1024))


@pytest.fixture(scope="module")
def plain():
    with pytest.MonkeyPatch.context() as patch:
        # With this, Linux logs where its bounce buffers are, as it does in a confidential guest.
        patch.setattr(base, "COMMAND_LINE", f"{base.COMMAND_LINE} iommu=soft")
        with idle_guest(local_runtime("microvm+swiotlb+no-vhost")) as instance:
            yield instance


def test_a_guest_has_small_pages_whatever_the_host_allows(plain):
    findings = plain.findings()
    assert (findings.conditions["page_size"], findings.problems) == (SMALL_PAGE, [])
    assert re.search(r"THP_enabled:\s+0", Path(f"/proc/{plain.process.pid}/status").read_text())


def test_a_wrong_page_size_is_a_problem(plain, monkeypatch):
    monkeypatch.setattr(plain, "guest", replace(plain.guest, page_size=HUGE_PAGE))
    findings = plain.findings()
    assert findings.conditions["page_size"] == SMALL_PAGE
    assert findings.problems == plain.problems_after_load()
    assert findings.problems[0].startswith("only 0% of the guest's memory is in pages of 2M")


def test_a_vhost_that_failed_to_start_is_stored_as_qemu(plain, monkeypatch):
    monkeypatch.setattr(plain, "guest", replace(plain.guest, vhost=True))
    monkeypatch.setattr(plain, "_vhost_workers", [1])
    assert plain.net_backend == "vhost"
    plain.console.feed(
        b"qemu-system-x86_64: unable to start vhost net: 7: falling back on userspace virtio\n"
    )
    findings = plain.findings()
    assert (findings.conditions["net_backend"], findings.problems) == ("qemu", [])
    assert "vhost failed to start" in findings.differences[0]


def test_bounce_buffers_that_the_host_has_not_touched_are_allocated(plain):
    log = plain.shell.check(["dmesg"])
    first, end = (int(each, 16) for each in re.findall(bounce.PLACE, log)[0])
    (memory,) = [
        each for each in Path(f"/proc/{plain.process.pid}/fd").iterdir() if "memfd" in each.readlink().name
    ]
    # As sharing them leaves them. The guest's devices are using the start.
    half = (end - first) // 2
    subprocess.run(
        ["fallocate", "--punch-hole", f"--offset={end - half}", f"--length={half}", memory], check=True
    )
    before = pages.mapping_of(plain.machine, MEMORY).pages.total
    assert bounce.allocate_on_host(plain.machine, log) == 64 * MIB
    assert pages.mapping_of(plain.machine, MEMORY).pages.total - before == pytest.approx(32 * MIB, abs=MIB)


@pytest.mark.slow
@needs_huge_pages
def test_huge_pages_combine_with_the_other_tunings_of_memory():
    numa = "+numa" if Path("/sys/devices/system/node").exists() else ""
    with idle_guest(local_runtime(f"microvm+huge-pages+prealloc+lazy-accept{numa}")) as instance:
        findings = instance.findings()
    assert (findings.conditions["page_size"], findings.problems) == (HUGE_PAGE, [])


@needs_huge_pages
@pytest.mark.parametrize("size", [SMALL_PAGE, HUGE_PAGE])
def test_shared_memory_has_huge_pages_only_when_it_is_meant_to(tmp_path, size):
    """On a file system that always gives them, as the host's settings can make a memfd's."""
    host, cache = LocalHost(), local_runtime("microvm").builder.cache
    shared = Guest(1, 64 * MIB, prealloc=True, page_size=HUGE_PAGE, shares_memory=True)
    prefix = [*as_root(host), *pages.with_page_size(cache, host, shared)]
    prefix += pages.with_page_size(cache, host, replace(shared, page_size=size, shares_memory=False))
    argv = qemu_argv(Platform(QEMU, "tcg", "qemu64"), shared)
    with host.scratch() as folder, Machine.start(host, [*prefix, *argv], folder) as machine:
        machine.connect(time.monotonic() + 300)
        assert pages.mapping_of(machine, shared.memory).pages.share(size) > 0.9
