"""Writable folders and setup commands, and what a failed start shows."""

import pytest

from support.cli import figures, runner, write_workload
from support.sweeps import sweep

pytestmark = pytest.mark.system

JOB = """
description = "Reads what its setup wrote"
category = "cpu"
root = { packages = ["busybox"], keep = ["/bin/busybox"] }
writable = { "/data" = "memory", "/data/inner" = "%s" }
setup = [["/bin/busybox", "sh", "-c", "%s"], ["/bin/busybox", "mv", "/data/a", "/data/inner/b"]]
scenarios.one.command = ["/bin/busybox", "sh", "-ec", '''
    echo @sealbench begin; echo >/etc/x || echo @sealbench metric read $(busybox cat /data/inner/b) s
    echo @sealbench end
''']
"""


def job(folder, setup, place="memory"):
    return write_workload(folder, "job", JOB % (place, setup))


def test_setup_runs_first_in_the_same_folders_and_outside_the_start_time(tmp_path):
    flags = (
        "--workload",
        job(tmp_path, "busybox sleep 3; echo {vcpus}7 >/data/a"),
        "--target",
        "native,sealed+stock-kernel",
    )
    for trial in sweep(tmp_path / "out", *flags):
        found = figures(trial, "one")
        assert found["read"] == 17
        assert found["time_to_ready"] < trial.seconds - 3


@pytest.mark.slow
def test_a_failed_setup_shows_its_first_error_and_its_last_lines(tmp_path):
    flags = (
        "--workload",
        job(tmp_path, "busybox cat /absent; busybox seq 50; exit 4"),
        "--target",
        "native,sealed+stock-kernel",
    )
    for trial in sweep(tmp_path / "out", *flags, status=1):
        (problem,) = trial.problems
        assert "a setup command failed: the program exited with 4" in problem
        assert "its first error is \"cat: can't open '/absent': No such file or directory\"" in problem
        assert "\n50\n" in problem
        assert "`writable`" not in problem


@pytest.mark.slow
def test_a_write_to_the_root_names_the_key_that_allows_it(tmp_path):
    flags = ("--workload", job(tmp_path, "busybox mkdir /state"), "--target", "native,sealed+stock-kernel")
    problems = [" ".join(trial.problems) for trial in sweep(tmp_path / "out", *flags, status=1)]
    assert ["add the folder that it writes to `writable`" in each for each in problems] == [True, True]


def test_a_script_whose_interpreter_is_absent_is_not_called_absent(tmp_path):
    described = 'description = ""\ncategory = "cpu"\nroot.files."/run.sh" = "run.sh"\n'
    workload = write_workload(
        tmp_path, "job", f'{described}scenarios.one.command = ["/run.sh"]', run_sh="#!/bin/sh"
    )
    (workload / "run.sh").chmod(0o755)
    (trial,) = sweep(tmp_path / "out", "--workload", workload, "--target", "native", status=1)
    assert "(add that file to the rootfs)" in trial.problems[0]
    assert "/run.sh: the rootfs lacks its interpreter" in trial.problems[0]


def test_a_runtime_without_a_disk_is_refused_with_the_reason(tmp_path):
    done = runner(
        "sweep", "--workload", job(tmp_path, "", "disk"), "--target", "sealed+stock-kernel", cwd=tmp_path
    )
    assert done.status == 2
    assert "it needs disk, and a sealed guest writes to no disk" in done.err
