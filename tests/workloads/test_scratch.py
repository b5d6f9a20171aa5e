"""The scratch disk: where it is made, what is left of it, and what the host can read in it."""

from pathlib import Path

import pytest

from support.cli import runner, trials_in
from support.sweeps import in_background, sweep, wait_until

MARKER = Path(__file__).parents[1] / "support/workloads/marker"
SECRET = b"a secret in plain text"
LINES = 4096

pytestmark = pytest.mark.system


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "disks, mine").mkdir()
    return tmp_path / "disks, mine"


def test_a_process_leaves_the_users_folder_as_it_was(tmp_path, folder):
    for name in ("text", "scratch"):
        (folder / name).write_text("mine")
    flags = ("--workload", MARKER, "--target", "native")
    (trial,) = sweep(tmp_path / "out", *flags, env={"SEALBENCH_SCRATCH": str(folder)})
    assert trial.measurements[0].samples[0].value == LINES
    assert trial.details["scratch"]["folder"] == str(folder)
    assert {file.name: file.read_text() for file in folder.iterdir()} == {"text": "mine", "scratch": "mine"}


def test_a_folder_in_memory_is_no_disk(tmp_path):
    flags = ("--workload", MARKER, "--target", "native")
    (trial,) = sweep(tmp_path / "out", *flags, status=1, env={"SEALBENCH_SCRATCH": "/dev/shm"})
    assert "is in memory" in trial.problems[0]


def test_a_kernel_without_file_systems_is_refused(tmp_path):
    done = runner("sweep", "--workload", MARKER, "--target", "microvm+lean", "--out", tmp_path / "out")
    assert done.status == 2
    assert "it needs disk" in done.err or "compiling the lean kernel needs" in done.err


@pytest.mark.slow
@pytest.mark.parametrize("target", ["microvm", "microvm+luks", "microvm+scsi", "vm+luks+scsi"])
def test_only_luks_keeps_plain_text_out_of_the_disk_file(target, tmp_path, folder):
    flags = ("--workload", MARKER, "--target", target, "--rounds", 1, "--out", tmp_path / "out")
    with in_background("sweep", *flags, env={"SEALBENCH_SCRATCH": str(folder)}) as background:
        wait_until(
            lambda: any(folder.glob("*/scratch")) or background.process.poll() is not None, "a disk", 900
        )
        # Held open, because the file is removed when its trial ends.
        with next(folder.glob("*/scratch")).open("rb") as disk:
            status, _, errors = background.finish()
            content = disk.read()
    (trial,) = trials_in(tmp_path / "out")
    assert status == 0, (trial.problems, errors)
    assert trial.measurements[0].samples[0].value == LINES
    assert trial.details["scratch"]["disk"].startswith("sd" if "scsi" in target else "vd")
    if "luks" in target:
        assert content.startswith(b"LUKS")
        assert trial.details["scratch"]["cipher"] == "aes-xts-plain64"
        assert SECRET not in content
    else:
        assert content.count(SECRET) == LINES
    assert not any(folder.iterdir())
