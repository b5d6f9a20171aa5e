"""What `runner image --output` writes, and what it refuses."""

import json
import os
import subprocess
import tarfile
import time

import pytest

from sealbench.commands import export as exporting
from sealbench.model.errors import SealbenchError
from sealbench.model.settings import load_settings
from sealbench.runtimes.linux.standalone import checksums
from support.cli import OWN_HASH_SEED, runner, write_workload
from support.disks import STOCK, export
from support.sweeps import TRICKS

MIB, GIB = 1 << 20, 1 << 30
STACK = """
description = "Two programs"
category = "cpu"
services.cache.command = ["/bin/cache"]
scenarios.run.command = ["/bin/job"]
"""


def output_of(*argv):
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--workload nginx", "--output takes one image"),
        ("--workload nginx,redis --runtime vm", "asks for 2"),
        ("--workload nginx --runtime native", "native has no image that starts without sealbench"),
        ("--workload nginx --runtime occlum", "occlum has no image"),
        ("--workload nginx --runtime gramine-vm", "gramine-vm has no image"),
        ("--runtime client", "stays in the cache"),
        ("--workload nginx --runtime vm --format ova", "use one of gcp, azure, aws"),
        ("--workload nginx --runtime gramine --format gcp", "gramine does not boot from a disk"),
        ("--workload nginx --runtime unikraft --report-port 1", "unikraft does not boot from a disk"),
        ("--workload nginx --runtime vm --report-port 8080", "listens on 8080"),
        ("--workload nginx --runtime vm --report-port 65536", "65535"),
        ("--workload nginx --runtime vm --scenario 1k-tls", "TLS needs a key"),
        ("--workload nginx --runtime unikraft --scenario 1k-tls", "TLS needs a key"),
        ("--workload nginx --runtime vm+prealloc", "cannot have the tuning prealloc"),
        ("--workload nginx --runtime vm+halt-poll+idle-poll", "ignores it beside idle-poll"),
        ("--workload fio --runtime vm", "scratch disk"),
        ("--workload ./stack --runtime microvm", "the services cache"),
    ],
)
def test_what_cannot_start_by_itself_is_refused_by_name(tmp_path, flags, cause):
    write_workload(tmp_path, "stack", STACK)
    done = runner("image", *flags.split(), "--output", "new/image", cwd=tmp_path)
    assert done.status == 2
    assert cause in " ".join(done.err.split())
    assert list(tmp_path.iterdir()) == [tmp_path / "stack"]


@pytest.mark.slow
@pytest.mark.system
def test_a_disk_holds_the_kernel_options_of_its_tunings(tmp_path):
    flags = ("--workload", "nginx", "--runtime", "sealed+stock-kernel+halt-poll=50us")
    assert runner("image", *flags, "--output", tmp_path).status == 0
    assert b" haltpoll.guest_halt_poll_ns=50000 " in (tmp_path / "disk.raw").read_bytes()


def test_a_format_needs_a_folder():
    assert "add --output" in runner("image", "--workload", "nginx", "--format", "gcp").err


@pytest.mark.parametrize("name", ["folder", "folder/file", "folder/file/below", "link"])
def test_nothing_is_overwritten(tmp_path, name):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/file").write_text("mine")
    (tmp_path / "link").symlink_to("nowhere")
    done = runner("image", "--workload", "nginx", "--runtime", "vm", "--output", tmp_path / name)
    assert done.status == 2
    assert ("cannot write into" if "below" in name else "exists already") in done.err
    assert [each.read_text() for each in (tmp_path / "folder").iterdir()] == ["mine"]


@pytest.mark.parametrize("exists", [False, True])
def test_the_files_appear_together_or_not_at_all(tmp_path, exists):
    folder = tmp_path / "image"
    if exists:
        folder.mkdir(0o700)

    def write(meanwhile):
        with exporting._drafted(folder) as draft:
            (draft / "disk.raw").write_text("ours")
            meanwhile()

    def intrude():
        folder.mkdir(exist_ok=True)
        (folder / "disk.raw").write_text("theirs")

    with pytest.raises(ZeroDivisionError):
        write(lambda: 1 / 0)
    assert list(tmp_path.rglob("*")) == [folder] * exists
    with pytest.raises(SealbenchError, match="no longer empty"):
        write(intrude)
    assert (folder / "disk.raw").read_text() == "theirs"
    (folder / "disk.raw").unlink()
    if not exists:
        folder.rmdir()
    write(lambda: None)
    assert sorted(tmp_path.rglob("*")) == [folder, folder / "disk.raw"]
    assert not exists or folder.stat().st_mode & 0o777 == 0o700


def test_sha256sum_reads_any_name(tmp_path):
    names = ["a b", "back\\slash", "two\nlines"]
    for name in names:
        (tmp_path / name).touch()
    empty = output_of("sha256sum", os.devnull).split()[0]
    (tmp_path / "sums").write_text(checksums(dict.fromkeys(names, f"sha256:{empty}")))
    subprocess.run(["sha256sum", "--check", "--strict", "sums"], cwd=tmp_path, check=True)


@pytest.mark.system
def test_too_little_memory_is_refused_where_the_firmware_would_hang(tmp_path):
    text = (TRICKS / "workload.toml").read_text().replace('"256M"', '"96M"')
    small = write_workload(tmp_path, "small", text, tricks_c=(TRICKS / "tricks.c").read_text())
    done = runner("image", "--workload", small, "--runtime", STOCK, "--output", tmp_path / "image")
    assert done.status == 2
    assert "of memory to boot from a disk, and has 96M" in done.err


@pytest.mark.slow
@pytest.mark.parametrize(("runtime", "cloud"), [(STOCK, "azure"), ("microvm", "aws"), ("vm", "gcp")])
def test_another_cache_time_and_umask_give_the_same_bytes(tmp_path, runtime, cloud):
    first = export(tmp_path / "first", TRICKS, runtime, "--format", cloud)
    (cache := tmp_path / "another cache").mkdir()
    for downloads in ("index", "resolved", "debs", "apt"):
        (cache / downloads).symlink_to(load_settings().cache / downloads)
    # FAT keeps times to two seconds.
    time.sleep(2)
    usual = os.umask(0o077)
    try:
        environment = {"SEALBENCH_CACHE": cache, "TZ": "Asia/Tokyo", **OWN_HASH_SEED}
        second = export(tmp_path / "second", TRICKS, runtime, "--format", cloud, env=environment)
    finally:
        os.umask(usual)
    assert len(first["files"]) == 4
    assert first["files"] == second["files"]


@pytest.mark.system
@pytest.mark.parametrize("cloud", ["gcp", "azure", "aws"])
def test_each_cloud_gets_the_same_partitions_by_its_own_rules(tmp_path, cloud):
    folder, raw = tmp_path / "image", tmp_path / "disk.raw"
    export(folder, TRICKS, STOCK, "--format", cloud)
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=folder, check=True)
    original = (folder / "disk.raw").read_bytes()
    if cloud == "gcp":
        with tarfile.open(folder / "disk.tar.gz", "r:gz") as archive:
            assert [(each.name, each.type) for each in archive] == [("disk.raw", tarfile.GNUTYPE_SPARSE)]
        output_of("tar", "-xf", folder / "disk.tar.gz", "-C", tmp_path)
    else:
        vhd = (folder / "disk.vhd").read_bytes()
        footer = vhd[-512:]
        assert (footer[:8], footer[63]) == (b"conectix", 2 if cloud == "azure" else 3)
        assert int.from_bytes(footer[64:68], "big") == ~sum(footer[:64] + footer[68:]) & 0xFFFFFFFF
        assert vhd[:-512] == original if cloud == "azure" else vhd[:512] == footer
        output_of("qemu-img", "convert", "-f", "vpc", "-O", "raw", folder / "disk.vhd", raw)
    size = raw.stat().st_size
    assert size == (len(original) if cloud == "azure" else GIB)
    assert size % MIB == 0
    with raw.open("rb") as disk:
        assert disk.read(len(original) - MIB)[1024:] == original[1024:-MIB]
        disk.seek(size - 512)
        assert disk.read(8) == b"EFI PART"
    assert output_of("partx", "--raw", "--noheadings", "--output=NAME,TYPE", raw).split() == [
        "ESP",
        "c12a7328-f81f-11d2-ba4b-00a0c93ec93b",
    ]
    assert json.loads((folder / "image.json").read_text())["trusted_code"]["system"] < 12 << 10
