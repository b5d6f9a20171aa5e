"""A program's figures are its own: whole, within its bounds, and with nothing of its setup."""

import pytest

from sealbench.model.quantities import MIB
from sealbench.model.trial import OTHER_WORK
from support.cli import figures
from support.greedy import BEGIN, END, greedy
from support.runtimes import needs_gramine, needs_unikraft
from support.sweeps import sweep

pytestmark = pytest.mark.system
GUESTS = [pytest.param("microvm", marks=pytest.mark.slow), "sealed+stock-kernel"]


def trial_of(workload, target, status=0):
    (trial,) = sweep(workload.parent / "out", "--workload", workload, "--target", target, status=status)
    return trial


def test_a_process_is_charged_nothing_of_setup(tmp_path):
    workload = greedy(tmp_path, BEGIN, "fill=20", "spin=200", END, setup=["fill=300", "spin=1500"])
    found = figures(trial_of(workload, "native"), "one")
    assert 0.2 <= found["cpu_time"] < 1
    assert 20 * MIB < found["peak_memory"] < 40 * MIB


@pytest.mark.parametrize("target", GUESTS)
def test_a_guest_is_charged_no_time_of_setup_and_shows_no_peak_that_setup_made(tmp_path, target):
    trial = trial_of(greedy(tmp_path, BEGIN, END, setup=["fill=300", "spin=6000"]), target)
    assert figures(trial, "one")["cpu_time"] < 1.5
    assert "setup used more" in trial.measurements[0].absent["peak_memory"]
    assert not any("setup left" in each for each in trial.differences)


@pytest.mark.slow
def test_a_guest_shows_the_peak_of_a_program_that_needs_more_than_its_setup(tmp_path):
    trial = trial_of(greedy(tmp_path, BEGIN, "fill=300", END, setup=["fill=100"]), GUESTS[1])
    assert figures(trial, "one")["peak_memory"] > 300 * MIB


def test_a_daemon_of_setup_lives_on_outside_a_process_figures(tmp_path):
    daemon = ["daemon", "fill=200", "sleep=1", "still here\n", "spin=9000"]
    trial = trial_of(greedy(tmp_path, BEGIN, "sleep=4", END, setup=daemon), "native")
    found = figures(trial, "one")
    assert (found["cpu_time"] < 0.3, found["peak_memory"] < 20 * MIB) == (True, True)
    assert "setup left a process running, which is in none of the figures" in trial.differences
    assert "still here" in next((tmp_path / "out/raw").glob("*/*console.log")).read_text()


@pytest.mark.slow
@pytest.mark.parametrize("target", GUESTS)
def test_a_daemon_of_setup_flags_a_guest(tmp_path, target):
    trial = trial_of(greedy(tmp_path, BEGIN, END, setup=["daemon", "sleep=99"]), target)
    assert OTHER_WORK in trial.flags
    assert any("count as the program's" in each for each in trial.differences)


def test_what_setup_prints_is_no_result(tmp_path):
    rehearsal = [BEGIN, "@sealbench metric time 9 s\n@sealbench metric other 9 s\n@sealbench end\n"]
    found = figures(trial_of(greedy(tmp_path, BEGIN, "sleep=1", END, setup=rehearsal), "native"), "one")
    assert (found["time"], "other" in found) == (1, False)


@pytest.mark.parametrize("target", ["native", pytest.param("microvm", marks=pytest.mark.slow)])
@pytest.mark.parametrize("writes", ["files=1x120", "files=120x1", "nameless=120"])
def test_scratch_bounds_a_process_as_it_does_a_guest(tmp_path, target, writes):
    linger = ["sleep=30"] if writes.startswith("nameless") else []
    workload = greedy(tmp_path, BEGIN, writes, *linger, END, scenario={"scratch": "16M"})
    (problem,) = trial_of(workload, target, status=1).problems
    assert "raise `scratch`" in problem


@pytest.mark.parametrize("target", ["native", pytest.param("microvm", marks=pytest.mark.slow)])
def test_both_have_the_same_room_beyond_what_was_asked_for(tmp_path, target):
    assert trial_of(greedy(tmp_path, BEGIN, "files=7x10", END, scenario={"scratch": "16M"}), target).valid


def test_scratch_bounds_setup(tmp_path):
    workload = greedy(tmp_path, BEGIN, END, setup=["files=1x120", "sleep=30"], scenario={"scratch": "16M"})
    assert "raise `scratch`" in trial_of(workload, "native", status=1).problems[0]


@pytest.mark.parametrize(
    "target",
    [
        "native",
        *GUESTS,
        pytest.param("gramine", marks=needs_gramine),
        pytest.param("unikraft", marks=needs_unikraft),
    ],
)
def test_the_last_marker_needs_no_line_break(tmp_path, target):
    workload = greedy(tmp_path, BEGIN, "@sealbench metric time 2 s", "@sealbench end")
    assert figures(trial_of(workload, target), "one")["time"] == 2


def test_a_server_is_ready_without_a_line_break(tmp_path):
    scenarios = {"one": {"tool": "ping", "parameters": {"count": 20}}}
    workload = greedy(tmp_path, "Serving", "sleep=99", server={"ready": "Serving"}, scenarios=scenarios)
    (trial,) = sweep(tmp_path / "out", "--workload", workload, "--target", "native", "--client", "host")
    assert trial.valid
