"""A job's deadline follows the machine that it runs in, and its usage is never made up."""

import pytest

from sealbench.cli import app
from sealbench.hosts.agent import AgentShell
from sealbench.hosts.speed import Speed
from sealbench.hosts.usage import Usage
from sealbench.runtimes.process import ProcessInstance
from support.cli import figures, trials_in, write_workload
from support.sweeps import TRICKS

SLOW_JOB = f"""
description = "Outlasts its timeout"
category = "cpu"
memory = "256M"
root.compile."/usr/bin/tricks".sources = ["{TRICKS}/tricks.c"]
scenarios.slow = {{ command = ["/usr/bin/tricks", "spin", "2", "1"], timeout = 0.2 }}
scenarios.hang = {{ command = ["/usr/bin/tricks", "hang"], timeout = 0.02 }}
"""

pytestmark = pytest.mark.system


def one_trial(out, *flags):
    app(["sweep", "--rounds", "1", "--json", "--out", str(out), *map(str, flags)], standalone_mode=False)
    (trial,) = trials_in(out)
    return trial


@pytest.mark.slow
def test_a_job_in_a_slow_guest_is_waited_for_and_a_hung_one_is_not(tmp_path, monkeypatch):
    """The guest is real. Only its answer to the speed test is made slow, and the host's is left alone."""
    start = AgentShell.__init__

    def as_slow_guest(shell, *arguments):
        start(shell, *arguments)
        shell.speed = Speed(lambda argv, timeout: "1 processes in 100 ticks")

    monkeypatch.setattr(AgentShell, "__init__", as_slow_guest)
    flags = ("--workload", write_workload(tmp_path, "job", SLOW_JOB), "--target", "microvm")
    trial = one_trial(tmp_path / "out", *flags)
    assert figures(trial, "slow")["time"] == 1
    assert [problem.startswith("hang: the job printed no end marker") for problem in trial.problems] == [True]


def test_a_target_that_is_gone_when_its_usage_is_read_gets_no_zeros(tmp_path, monkeypatch):
    monkeypatch.setattr(ProcessInstance, "usage", lambda instance: Usage(0, 0))
    trial = one_trial(tmp_path, "--workload", TRICKS, "--target", "native")
    assert not {"cpu_time", "cpu_use", "peak_memory"} & figures(trial, "spin").keys()
    assert "had ended" in trial.measurements[0].absent["cpu_time"]
