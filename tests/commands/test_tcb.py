"""`runner tcb`, held against the real images as cpio, debugfs, zstd and binutils read them."""

import os
import re
import struct
from pathlib import Path

import pytest

from sealbench.build.disk import Ownership, write_disk
from sealbench.model.errors import SealbenchError
from sealbench.runtimes.linux.trusted_code import _unpack_disk
from support.binutils import code_sections, elf_files, tool
from support.cli import runner

TARGETS = "native,microvm,microvm+uefi,vm"


def rows_of(targets, **options):
    outcome = runner("tcb", "--workload", "redis", "--target", targets, "--json", **options)
    assert outcome.status == 0, outcome.err
    return {row["target"]: row for row in outcome.json["rows"]}


def image_of(runtime):
    (image,) = runner("image", "--workload", "redis", "--runtime", runtime, "--json").json["images"]
    return Path(image["path"])


def code_in(*files):
    return sum(code_sections(*files))


@pytest.fixture(scope="module")
def rows():
    return rows_of(TARGETS)


@pytest.fixture(scope="module")
def initramfs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("initramfs")
    tool("cpio", "-id", stdin=(image_of("microvm") / "initrd.img").read_bytes(), cwd=folder)
    return folder


@pytest.mark.system
def test_every_program_in_the_initramfs_is_counted_once(rows, initramfs):
    row = rows["microvm"]
    userland = [file for file in elf_files(initramfs) if file.suffix != ".ko"]
    assert row["parts"]["workload"] == code_in(*elf_files(initramfs / "workload"))
    assert row["parts"]["workload"] + row["parts"]["system"] + row["agent"] == code_in(*userland)


@pytest.mark.system
def test_a_library_that_the_agent_shares_counts_as_system(rows, initramfs):
    needed = re.findall(r"NEEDED +(\S+)", tool("objdump", "-p", initramfs / "bin/busybox").decode())
    assert "libc.so.6" in needed
    libraries = [initramfs / "usr/lib/x86_64-linux-gnu" / name for name in needed]
    system = code_in(initramfs / "bin/busybox", initramfs / "lib64/ld-linux-x86-64.so.2", *libraries)
    assert rows["microvm"]["parts"]["system"] == system


@pytest.mark.system
def test_the_kernel_is_its_sections_without_padding_and_its_modules(rows, initramfs, tmp_path):
    image = (image_of("microvm") / "vmlinuz").read_bytes()
    offset, size = struct.unpack_from("<II", image, 0x248)
    start = (image[0x1F1] + 1) * 512 + offset
    (tmp_path / "vmlinux").write_bytes(tool("zstd", "-dc", stdin=image[start : start + size - 4]))
    tool("objcopy", "-O", "binary", "--only-section=.text", "vmlinux", "text", cwd=tmp_path)
    padding = 4096 * (tmp_path / "text").read_bytes().count(b"\xcc" * 4096)
    assert padding > 1_000_000
    sections = code_in(tmp_path / "vmlinux", *initramfs.rglob("*.ko")) - padding
    stub = rows["microvm"]["parts"]["kernel"] - sections
    assert 50_000 < stub < len(image) - size


@pytest.mark.system
def test_the_full_guest_counts_what_its_disk_holds(rows, initramfs, tmp_path):
    tool("debugfs", "-R", "rdump /usr /sealbench .", image_of("vm") / "system.img", cwd=tmp_path)
    programs = {file.read_bytes(): file for file in elf_files(tmp_path)}.values()
    row, small = rows["vm"], rows["microvm"]
    userland = row["parts"]["system"] - small["parts"]["system"] + row["agent"]
    assert userland == pytest.approx(code_in(*programs), rel=0.005)
    assert code_in(tmp_path / "usr/sbin/qemu-ga", tmp_path / "sealbench/launch") < row["agent"] < userland / 5

    tool("xz", "-d", *tmp_path.rglob("*.ko.xz"))
    more_modules = code_in(*tmp_path.rglob("*.ko")) - code_in(*initramfs.rglob("*.ko"))
    assert row["parts"]["kernel"] - small["parts"]["kernel"] == pytest.approx(more_modules, rel=0.005)


def test_a_disk_that_cannot_be_unpacked_is_not_counted_as_empty(tmp_path):
    (tmp_path / "disk").write_bytes(bytes(1 << 16))
    with pytest.raises(SealbenchError, match="cannot unpack"):
        _unpack_disk(tmp_path / "disk", tmp_path)


def test_a_file_without_permissions_is_unpacked_readable(tmp_path):
    for folder in ("in", "out"):
        (tmp_path / folder).mkdir()
    (tmp_path / "in/gshadow").write_text("text")
    write_disk(tmp_path / "disk", tmp_path / "in", "system", 16 << 20, {"gshadow": Ownership(0, 42, 0)})
    _unpack_disk(tmp_path / "disk", tmp_path / "out")
    assert (tmp_path / "out/gshadow").stat().st_mode & 0o400


@pytest.mark.system
def test_the_total_leaves_out_the_agent_and_the_workload_is_the_same_everywhere(rows):
    assert list(rows) == TARGETS.split(",")
    assert all(row["total"] == sum(row["parts"].values()) for row in rows.values())
    assert {row["parts"]["workload"] for row in rows.values()} == {rows["native"]["total"]}
    assert rows["microvm+uefi"]["parts"]["firmware"] == rows["vm"]["parts"]["firmware"] > 1_000_000


@pytest.mark.system
def test_each_target_says_what_it_trusts_unmeasured():
    rows = rows_of("native,microvm,microvm:sev-es,microvm:snp,microvm:tdx")
    trusted = {target: " ".join(row["unmeasured"]) for target, row in rows.items()}

    def trusting(words):
        return [target for target, text in trusted.items() if words in text]

    assert trusting("host's kernel") == ["native", "microvm"]
    assert trusting("QEMU") == ["microvm"]
    assert trusting("secure processor") == ["microvm:sev-es", "microvm:snp"]
    assert trusting("TDX module") == ["microvm:tdx"]
    assert trusting("ACPI tables") == ["microvm:snp", "microvm:tdx"]
    assert trusting("CPU firmware") == trusting("interpreted") == list(rows)
    assert [target for target in rows if not rows[target]["trusts_host"]] == ["microvm:snp", "microvm:tdx"]


@pytest.mark.system
def test_a_plain_total_is_never_printed_bare():
    lines = runner("tcb", "--workload", "redis", "--target", "native,microvm:snp").out.splitlines()
    native, confidential = (
        next(x for x in lines if x.startswith(f"  {t} ")) for t in ("native", "microvm:snp")
    )
    assert re.search(r"\d +\+ host", native)
    assert "host" not in confidential


@pytest.mark.system
def test_a_target_that_cannot_be_counted_is_skipped_with_the_reason():
    missing = {"SEALBENCH_FIRMWARE": os.devnull + "/absent.fd"}
    some = runner("tcb", "--workload", "redis", "--target", "native,microvm+uefi", "--json", env=missing)
    assert (some.status, [row["target"] for row in some.json["rows"]]) == (0, ["native"])
    assert "no firmware" in some.json["skipped"][0]["reason"]
    none = runner("tcb", "--workload", "redis", "--target", "microvm+uefi", env=missing)
    assert (none.status, none.out) == (2, "")
    assert "skipped redis for microvm+uefi: there is no firmware" in none.err
