"""What a job sees and what is recorded of it, as a process and in a Linux guest."""

import pytest

from sealbench.cli import app
from sealbench.runtimes import RUNTIMES
from sealbench.runtimes.native import Native
from support.cli import figures, runner, trials_in
from support.sweeps import TRICKS, TRICKS_TEXT, console_of, sweep, trick

CONFINED = {"uid": 65534, "cpus": 1, "variables": 3, "sees_host": 0, "writes_root": 0, "writes_tmp": 1}

pytestmark = pytest.mark.system


@pytest.mark.parametrize("target", ["native", "microvm"])
def test_a_program_is_confined_and_its_text_stays_text(tmp_path, target):
    trial = trick(tmp_path, target, "confined,text")
    assert figures(trial, "confined").items() >= CONFINED.items()
    assert set(TRICKS_TEXT) <= set(console_of(tmp_path, trial).splitlines())


def test_cpu_time_and_peak_memory_are_the_programs(tmp_path):
    (tmp_path / "plan.toml").write_text("[parameters.tricks]\nseconds = 0.5\nmegabytes = 100")
    used = figures(trick(tmp_path / "out", "native", "spin", tmp_path / "plan.toml"), "spin")
    assert 0.5 <= used["cpu_time"] < 0.6
    assert 100 << 20 <= used["peak_memory"] < 105 << 20


@pytest.mark.parametrize(
    ("target", "scenario", "words"),
    [
        ("native", "crash", ["SIGILL", "last words"]),
        ("native", "hang", ["no end marker in 2 s", "last words"]),
        ("native", "bad-exit", ["exited with 3"]),
        ("native", "missing", ["/usr/bin/absent: No such file"]),
        ("native", "hoard", ["out of room"]),
        # A slow guest is given longer.
        pytest.param("microvm", "hang", ["no end marker in", "last words"], marks=pytest.mark.slow),
        pytest.param("microvm", "hoard", ["ran out of memory"], marks=pytest.mark.slow),
    ],
)
def test_a_failed_job_is_stored_with_its_cause(tmp_path, target, scenario, words):
    (problem,) = trick(tmp_path, target, scenario, status=1).problems
    assert all(word in problem for word in words), problem
    assert not any(row["valid"] for row in runner("export", tmp_path, "--format", "json").json)


def test_a_guest_that_cannot_boot_fails_alone(tmp_path):
    flags = ("--workload", TRICKS, "--target", "microvm,native", "--memory", "32M")
    trials = {each.target: each for each in sweep(tmp_path, *flags, status=1)}
    assert trials["native"].valid
    assert not trials["microvm"].valid


def test_precision_spends_more_rounds_and_a_control_runs_twice(tmp_path, monkeypatch):
    """A second name for `native` gives a ratio without booting a guest in every round."""
    monkeypatch.setitem(RUNTIMES, "other", type("Other", (Native,), {"name": "other"}))
    plan = 'targets = ["native", "other"]\nscenarios = "syscalls"\nworkloads = "kernels"\ncontrol = true\n'
    plan += "rounds = 3\nmax_rounds = 4\nprecision = 1e-9\n[parameters.kernels]\nseconds = 0.05"
    (tmp_path / "plan.toml").write_text(plan)
    assert app(["sweep", f"{tmp_path}/plan.toml", "--out", f"{tmp_path}/out"], standalone_mode=False) == 0
    cells = [("native", False), ("native", True), ("other", False)]
    ran = sorted((each.round, each.target, each.control) for each in trials_in(tmp_path / "out"))
    assert ran == [(number, *cell) for number in range(1, 5) for cell in cells]


def with_parameters(tmp_path, scenario, parameters, status=0):
    (tmp_path / "plan.toml").write_text(f"[parameters.tricks]\n{parameters}")
    return trick(tmp_path / "out", "native", scenario, tmp_path / "plan.toml", status=status)


def test_a_metric_amid_200_mb_of_output_is_still_the_headline(tmp_path):
    (measurement,) = trick(tmp_path, "native", "chatty").measurements
    assert [sample.metric for sample in measurement.samples[:2]] == ["middle", "time"]


@pytest.mark.parametrize(
    ("scenario", "metric", "cause"),
    [("chatty", "middle nan s", "cannot be read"), ("report", "own 1e308 s", "not a usable number")],
)
def test_a_metric_that_is_no_measurement_makes_the_trial_invalid(tmp_path, scenario, metric, cause):
    assert cause in with_parameters(tmp_path, scenario, f'metric = "{metric}"', status=1).problems[0]


def test_a_jobs_metric_does_not_replace_the_runners(tmp_path):
    names = ("peak_memory", "cpu_time", "time_to_ready")
    trial = with_parameters(tmp_path, "report", f"metric = {[f'{name} 77 -' for name in names]}")
    for name, measurement in zip(names, trial.measurements, strict=True):
        found = figures(trial, measurement.scenario)
        assert found[f"job_{name}"] == 77 != found[name]


def test_the_memory_of_forked_children_adds_up(tmp_path):
    assert "memory" in with_parameters(tmp_path, "family", "own = 60", status=1).problems[0]


def test_pages_that_they_share_count_once(tmp_path):
    peak = figures(with_parameters(tmp_path, "family", "shared = 60\nown = 10"), "family")["peak_memory"]
    assert 120 << 20 <= peak < 130 << 20


def test_shared_memory_does_not_outlive_a_trial(tmp_path):
    for out in ("first", "second"):
        assert figures(trick(tmp_path / out, "native", "share"), "share")["fresh"] == 1
