"""`runner new-workload`, and the commands of docs/how-to/own-workload.md as they stand there."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sealbench.model.catalog import DATA
from support.cli import runner, trials_in

PAGE = (DATA / "docs/how-to/own-workload.md").read_text()


@pytest.mark.system
def test_the_pages_examples_give_valid_trials(tmp_path):
    script = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
    variables = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env=variables, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    trials = {each.workload: each for folder in tmp_path.glob("results/*") for each in trials_in(folder)}
    assert {name: each.valid for name, each in trials.items()} == {"shop": True, "sorter": True}
    assert trials["sorter"].measurements[0].parameters == {"count": 80000}
    assert trials["shop"].measurements[1].samples[0].metric == "throughput"


@pytest.mark.parametrize(
    ("name", "cause"), [("mine", "already exists"), ("redis", "already exists"), ("../out", "is not a name")]
)
def test_nothing_is_overwritten_or_written_elsewhere(tmp_path, name, cause):
    (tmp_path / "workloads/mine").mkdir(parents=True)
    done = runner("new-workload", name, cwd=tmp_path)
    assert done.status == 2
    assert cause in done.err
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["mine", "workloads"]
