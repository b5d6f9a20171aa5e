"""A workload's large read-only files, and the facts that its program prints."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sealbench.build import data_files
from sealbench.build.builder import Builder
from sealbench.hosts import LocalHost
from sealbench.model.catalog import load_workload
from sealbench.model.data_source import DataSource
from sealbench.model.errors import SealbenchError, TrialError
from sealbench.model.quantities import MIB
from sealbench.model.settings import Settings
from sealbench.model.trial import Conditions
from sealbench.runtimes.staging import start_folder
from support.cli import runner
from support.data import has_read, reader, sha256, skip_without_its_program
from support.sweeps import console_of, sweep
from support.trials import series, write_folder

DIGEST = "sha256:" + "ab" * 32
# It ends inside a sector, and its hash tree has two levels.
SIZE = MIB + 7


def files_of(folder, cache):
    builder = Builder.create(Settings(cache=cache))
    return data_files.data_files(builder, load_workload(str(folder), builder.settings))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" 8B ", ("seeded", "8b", "")),
        ("./8b", ("file", "./8b", "")),
        ("me@home/a.gguf", ("file", "me@home/a.gguf", "")),
        (f"a.gguf@{DIGEST.upper()}", ("file", "a.gguf", DIGEST)),
        (f"hf:o/r/sub/a.gguf@{DIGEST}", ("hub", "o/r/sub/a.gguf", DIGEST)),
        ("https://huggingface.co/o/r/resolve/main/a%20b.gguf?download=true", ("hub", "o/r/a b.gguf", "")),
    ],
)
def test_a_source_is_read_as_people_write_it(text, expected):
    assert DataSource.parse(text) == DataSource(*expected)


@pytest.mark.parametrize("text", ["", "hf:o/r", "hf:o/r/../../x", "https://example.invalid/a", "a@sha256:12"])
def test_a_wrong_source_is_refused(text):
    with pytest.raises(ValueError, match=r"name of a file|OWNER/REPOSITORY/FILE|64 digits"):
        DataSource.parse(text)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["hf:", "a", "/", "..", "@", DIGEST, "1b", "é", ","])).map("".join))
def test_a_source_that_is_written_out_is_read_the_same(text):
    try:
        source = DataSource.parse(text)
    except ValueError:
        return
    assert DataSource.parse(str(source)) == source


def test_a_file_is_hashed_once_and_again_when_it_changes(tmp_path, monkeypatch):
    folder, (large, _) = reader(tmp_path, SIZE)
    hashed, digest = [], data_files.file_digest
    monkeypatch.setattr(data_files, "file_digest", lambda file: hashed.append(file) or digest(file))
    first = files_of(folder, tmp_path / "cache")
    assert files_of(folder, tmp_path / "cache") == first
    assert (first[0].path, hashed.count(large)) == (large, 1)
    before = large.stat()
    large.write_bytes(bytes(SIZE))
    os.utime(large, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert files_of(folder, tmp_path / "cache")[0].digest == f"sha256:{sha256(large)}" != first[0].digest
    with pytest.raises(TrialError, match="has changed since"), start_folder(LocalHost(), None, {}, first):
        pass


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: None, "cannot read"),
        (lambda file: file.mkdir(), "not a file"),
        (os.mkfifo, "not a file"),
        (lambda file: file.touch(), "is empty"),
    ],
)
def test_what_is_no_file_is_refused(tmp_path, change, message):
    folder, (large, _) = reader(tmp_path, 1)
    large.unlink()
    change(large)
    with pytest.raises(SealbenchError, match=message):
        files_of(folder, tmp_path / "cache")


def test_data_in_a_writable_folder_is_refused(tmp_path):
    folder, _ = reader(tmp_path, 1)
    description = folder / "workload.toml"
    description.write_text('writable = { "/srv" = "memory" }' + description.read_text())
    with pytest.raises(SealbenchError, match="/srv/small is read-only"):
        files_of(folder, tmp_path / "cache")


def test_a_stored_workload_cannot_name_a_file_of_this_machine(tmp_path):
    write_folder(tmp_path / "results", [])
    folder, _ = reader(tmp_path / "results/inputs/workloads", 1)
    with pytest.raises(SealbenchError, match="names data outside it"):
        files_of(folder, tmp_path / "cache")


@pytest.mark.parametrize("target", ["unikraft", "occlum", "gramine-vm", "microvm+lean"])
def test_a_runtime_that_cannot_mount_data_says_why_before_anything_is_built(tmp_path, target):
    folder, _ = reader(tmp_path, 1)
    description = folder / "workload.toml"
    description.write_text(description.read_text().replace('needs = ["fork"]', ""))
    flags = ("--workload", folder, "--target", target, "--out", tmp_path / "out")
    done = runner("sweep", *flags, env={"SEALBENCH_CACHE": tmp_path / "cache"})
    assert (done.status, "it needs data, and" in done.err, "building" in done.err) == (2, True, False)


@pytest.mark.parametrize(("theirs", "differs"), [("haswell", True), ("zen4", False)])
def test_different_facts_get_no_verdict(tmp_path, theirs, differs):
    trials = [
        trial
        for target, rates, choice in (("vm", [1000, 1001, 999], "zen4"), ("vm:snp", [500, 501, 499], theirs))
        for trial in series(target, rates, conditions=Conditions(facts=(("CPU back end", choice),)))
    ]
    write_folder(tmp_path / "out", trials)
    text = " ".join(runner("report", tmp_path / "out").out.split())
    assert ("no answer for vm:snp, as the CPU back end differs (haswell against zen4)" in text) == differs


@pytest.mark.system
@pytest.mark.parametrize(
    "target",
    [
        "native",
        "gramine",
        "runc",
        "gvisor",
        "sealed+stock-kernel",
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in ("microvm", "vm", "sealed", "gramine+allowed-files")
        ),
    ],
)
def test_a_program_reads_its_data_and_cannot_change_it(tmp_path, target):
    skip_without_its_program(target)
    folder, files = reader(tmp_path, SIZE)
    files[1].chmod(0o600)
    (trial,) = sweep(tmp_path / "out", "--workload", folder, "--target", target)
    assert has_read(console_of(tmp_path / "out", trial), files)
    assert [file.stat().st_size for file in files] == [SIZE, 5]
    assert trial.conditions.facts == (("choice", "plenty"),)
    assert not any(file.stat().st_size >= SIZE for file in (tmp_path / "out").rglob("*"))


@pytest.mark.system
def test_other_data_makes_another_workload_and_a_missing_fact_an_invalid_trial(tmp_path):
    folder, files = reader(tmp_path, SIZE)
    (first,) = sweep(tmp_path / "a", "--workload", folder, "--target", "native")
    files[1].write_text("other")
    (second,) = sweep(tmp_path / "b", "--workload", folder, "--target", "native")
    assert first.conditions.image_digest == second.conditions.image_digest
    assert first.conditions.root_digest != second.conditions.root_digest
    description = folder / "workload.toml"
    description.write_text(description.read_text().replace("chose (", "picked ("))
    (third,) = sweep(tmp_path / "c", "--workload", folder, "--target", "native", status=1)
    assert third.problems[0].startswith("it did not print its choice")


@pytest.mark.system
def test_a_sealed_guest_reads_no_block_that_the_host_has_changed(tmp_path):
    folder, (large, _) = reader(tmp_path, SIZE)
    altered = tmp_path / "altered"
    altered.write_bytes(bytes(byte ^ (at == MIB // 2) for at, byte in enumerate(large.read_bytes())))
    qemu = tmp_path / "qemu"
    qemu.write_text(
        f'#!/bin/sh\n[ ! -e data/0 ] || ln -sf "{altered}" data/0\nexec qemu-system-x86_64 "$@"\n'
    )
    qemu.chmod(0o755)
    flags = ("--workload", folder, "--target", "sealed+stock-kernel")
    (trial,) = sweep(tmp_path / "out", *flags, status=1, env={"SEALBENCH_QEMU": qemu})
    assert "does not match the hash tree that was measured" in trial.problems[0]
    assert sha256(altered) not in console_of(tmp_path / "out", trial)
