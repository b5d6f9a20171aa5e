"""Running `runner` as a user does."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from support import fork_server

RUNNER = [sys.executable, "-m", "sealbench"]
# Forks share their hash seed, which would hide a result that depends on the order of a set.
OWN_HASH_SEED = {"PYTHONHASHSEED": "random"}
_run_afresh = partial(subprocess.run, capture_output=True, text=True, check=False)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


def runner(*arguments, cwd=None, env=None, timeout=1200, program=RUNNER):
    """`env` adds to the environment; a value of None removes that variable."""
    variables = {**os.environ, "SEALBENCH_DEBUG": "1", **(env or {})}
    variables = {name: str(value) for name, value in variables.items() if value is not None}
    command = list(map(str, [*program, *arguments]))
    run = fork_server.run if fork_server.can_fork(command, variables) else _run_afresh
    done = run(command, cwd=cwd, env=variables, timeout=timeout)
    assert "Traceback" not in done.stderr, done.stderr
    return Outcome(done.returncode, done.stdout, done.stderr)


def start_runner(arguments, env=None, wrapper=()):
    """A `runner` that goes on while the test acts on it."""
    return subprocess.Popen(
        [*wrapper, *RUNNER, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell that runs the tests in the background has them ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def trials_in(folder):
    from sealbench.store import ResultsFolder

    return ResultsFolder(Path(folder)).read().trials


def figures(trial, scenario):
    """Metric -> value, for one scenario of a trial."""
    (measurement,) = [each for each in trial.measurements if each.scenario == scenario]
    return {sample.metric: sample.value for sample in measurement.samples}


def write_workload(parent, name, description, **files):
    """A workload folder; `main_c="..."` writes main.c."""
    folder = Path(parent) / name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "workload.toml").write_text(description)
    for key, text in files.items():
        (folder / ".".join(key.rsplit("_", 1))).write_text(text)
    return folder
