"""The flag for a trial whose cores ran something else."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from sealbench.hosts import LocalHost
from sealbench.hosts.activity import Activity
from sealbench.hosts.usage import Task
from sealbench.trial.other_work import Moment, other_seconds
from support.cli import runner, write_workload
from support.sweeps import sweep
from support.trials import series, write_folder

KERNEL = {2: Task(2, 0, "kthreadd", 0)}


def over_ten_seconds(working, own, others, *, otherwise=None, tasks=KERNEL, cpus=(0,), is_own_complete=True):
    """CPU 0 was at work for `working` seconds, and CPU 1 all the time."""
    otherwise = 10 - working if otherwise is None else otherwise
    before = Activity(100, {0: 5, 1: 5}, {0: 95, 1: 95}, tasks, frozenset())
    after = Activity(110, {0: 5 + working, 1: 15}, {0: 95 + otherwise, 1: 95}, tasks, frozenset())
    return other_seconds(
        Moment(before, 1, 2, True), Moment(after, 1 + own, 2 + others, is_own_complete), {*cpus}
    )


def test_work_that_is_not_the_trials_is_counted():
    assert over_ten_seconds(10, own=5, others=15) == 5
    assert over_ten_seconds(10, own=9, others=11) == 1
    assert over_ten_seconds(10, own=10, others=10, cpus=(0, 1)) == 10


@pytest.mark.parametrize(
    "case",
    [
        pytest.param({"working": 10, "own": 10, "others": 10}, id="on another core"),
        pytest.param({"working": 10, "own": 9.7, "others": 10}, id="too little"),
        pytest.param({"working": 10, "own": 0, "others": 0.05}, id="own children that nobody waited for"),
        pytest.param(
            {"working": 8, "own": 2, "others": 10, "otherwise": 8}, id="a load in step with the ticks"
        ),
        pytest.param({"working": 6, "own": 6, "others": 10, "otherwise": 4}, id="interrupts"),
    ],
)
def test_no_other_work(case):
    assert over_ten_seconds(**case) == 0


def test_a_process_that_takes_its_time_with_it_when_it_ends_hides_no_other():
    def moment(uptime, own, *others):
        activity = Activity(
            uptime, {0: uptime}, {0: 0}, KERNEL | {each.pid: each for each in others}, frozenset()
        )
        return Moment(activity, own, sum(each.cpu_seconds for each in others), True)

    before = moment(100, 1, Task(7, 1, "ends", 60), Task(8, 1, "stays", 2))
    assert other_seconds(before, moment(110, 6, Task(8, 1, "stays", 7)), {0}) == 5
    assert other_seconds(before, moment(110, 6, Task(8, 1, "stays", 2)), {0}) == 0


def test_a_container_notices_much_work_of_processes_that_it_cannot_see():
    assert over_ten_seconds(10, own=5, others=0, tasks={}) == 5
    assert over_ten_seconds(10, own=8, others=0, tasks={}) == 0
    assert over_ten_seconds(10, own=5, others=0, tasks={}, is_own_complete=False) == 0


def test_own_processes_are_those_that_descend_from_the_runner():
    with LocalHost().spawn(["env", "--ignore-signal=CHLD", "sh", "-c", "echo up; exec sleep 600"]) as child:
        assert child.console.wait_for("^up$", 60)
        activity = Activity.read(LocalHost())
    assert {os.getpid(), child.pid} <= activity.own
    assert os.getppid() not in activity.own | activity.kernel
    assert activity.working.keys() >= os.sched_getaffinity(0)


@pytest.mark.parametrize("flags", [(), ("--all",), ("--format", "md")])
def test_a_report_names_and_explains_it(tmp_path, flags):
    trials = [*series("native", [100, 101, 99], flags=("other-work",)), *series("vm", [90, 91, 89])]
    text = " ".join(runner("report", write_folder(tmp_path, trials), *flags).out.split())
    assert "other-work: the measured cores also ran another program" in text
    assert "3 trials on native" in text


JOB = """
description = "Spins for up to three seconds"
category = "cpu"
root.compile."/spin".sources = ["spin.c"]
scenarios.one.command = ["/spin"]
"""
SPIN = r"""
#include <stdio.h>
#include <time.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc > 1 && fork()) return 0;
    if (argc == 1) dprintf(1, "@sealbench begin\n");
    for (time_t end = time(0) + (argc > 1 ? 60 : 3); time(0) < end;) {}
    dprintf(1, "@sealbench metric rate 1 1/s\n@sealbench end\n");
}
"""


@contextmanager
def spinning_on_the_first_cpus():
    spin = ("timeout", "600", "sh", "-c", "while :; do :; done")
    spinners = [
        subprocess.Popen(["taskset", "-c", str(cpu), *spin]) for cpu in sorted(os.sched_getaffinity(0))[:2]
    ]
    try:
        yield
    finally:
        for each in spinners:
            each.terminate()
            each.wait()


@pytest.mark.system
def test_a_job_beside_a_busy_program_is_flagged_and_stays_valid(tmp_path):
    flags = ("--workload", write_workload(tmp_path, "spin", JOB, spin_c=SPIN), "--target", "native")
    assert runner("image", *flags[:2], "--runtime", "native").status == 0
    with spinning_on_the_first_cpus():
        (trial,) = sweep(tmp_path / "out", *flags)
    assert trial.valid
    assert "other-work" in trial.flags
    assert 0.05 < trial.details["other_work"] <= 1.05


@pytest.mark.system
def test_a_busy_daemon_that_setup_left_is_other_work(tmp_path):
    workload = write_workload(tmp_path, "spin", 'setup = [["/spin", "daemon"]]' + JOB, spin_c=SPIN)
    (trial,) = sweep(tmp_path / "out", "--workload", workload, "--target", "native")
    assert "other-work" in trial.flags


@pytest.mark.slow
@pytest.mark.system
def test_a_server_its_guest_and_its_client_are_no_other_work(tmp_path):
    def of_others():
        activity = Activity.read(LocalHost())
        return activity.cpu_seconds(activity.tasks.keys() - activity.own - activity.kernel)

    before = of_others()
    flags = ("--quick", "--workload", "redis", "--target", "native,microvm", "--client", "host")
    flagged = [trial.target for trial in sweep(tmp_path / "out", *flags) if "other-work" in trial.flags]
    if flagged and abs(of_others() - before) > 0.1:
        pytest.skip("this machine did run other work")
    assert flagged == []
