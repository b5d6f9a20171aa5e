"""A plan's pauses, repetitions and additions to a root."""

import re
from statistics import fmean

import pytest

from sealbench.model.errors import SealbenchError
from sealbench.plan.request import make_request
from sealbench.plan.schedule import estimate_seconds
from support.cli import figures, runner, trials_in

KERNELS = 'workloads = "kernels"\ntargets = "native"\nscenarios = ["integer", "syscalls"]\nrounds = 1\n'


def request_for(tmp_path, plan, **flags):
    (tmp_path / "plan.toml").write_text(plan)
    return make_request(tmp_path / "plan.toml", flags)


def test_the_most_specific_value_wins_and_quick_ignores_them(tmp_path):
    plan = KERNELS + 'repetitions = 2\n[pause]\nkernels = 3\n"kernels/syscalls" = "1min"\nredis = 9'
    request = request_for(tmp_path, plan)
    (cell,) = request.cells
    assert [(step.name, step.pause) for step in cell.steps] == [("integer", 3)] * 2 + [("syscalls", 60)] * 2
    assert estimate_seconds(cell, request.plan) > 126
    assert [step.pause for step in request_for(tmp_path, plan, quick=True).cells[0].steps] == [0, 0]


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        (KERNELS + "pause.kernel = 1", "unknown workload 'kernel'"),
        (KERNELS + 'repetitions."kernels/integers" = 2', "unknown scenario 'integers'"),
        (KERNELS + "repetitions = 0", "repetitions"),
        (KERNELS + 'root.kernels.wheels = ["--index-url=elsewhere"]', "is not a Python package"),
        (KERNELS + 'root.kernels.wheels = ["numpy @ file:///numpy.whl"]', "is not a Python package"),
        (KERNELS + 'root.kernels.wheels = ["numpy=2"]', "is not a Python package"),
        ('workloads = "redis"\nrepetitions.redis = 2', "redis is a server"),
    ],
)
def test_a_wrong_key_is_refused(tmp_path, plan, cause):
    with pytest.raises(SealbenchError, match=cause):
        request_for(tmp_path, plan)


def test_added_files_are_named_from_the_plans_folder(tmp_path):
    (cell,) = request_for(tmp_path, KERNELS + 'root.kernels.files."/data" = "mine"').cells
    assert cell.workload.root.files == {"/data": str(tmp_path / "mine")}
    assert cell.workload.root.compile


@pytest.mark.system
def test_repetitions_become_one_mean(tmp_path):
    plan = KERNELS + 'repetitions."kernels/syscalls" = 3\npause = "10ms"\nparameters.kernels.seconds = 0.05'
    (tmp_path / "plan.toml").write_text(plan)
    done = runner("sweep", tmp_path / "plan.toml", "--out", tmp_path / "out")
    assert done.status == 0, done.err
    (trial,) = trials_in(tmp_path / "out")
    logs = [log.read_text() for log in tmp_path.glob("out/raw/*/*syscalls.console.log")]
    printed = [float(re.search(r"metric throughput (\S+)", log)[1]) for log in logs]
    assert len(printed) == trial.measurements[1].parameters["repetitions"] == 3
    assert figures(trial, "syscalls")["throughput"] == pytest.approx(fmean(printed))
