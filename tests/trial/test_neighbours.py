"""Several copies of a target at once."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sealbench.hosts.cores import allocate
from sealbench.model.trial import Measurement, Sample
from sealbench.tools.base import Reading
from sealbench.trial.neighbours import NeighbourRun, with_neighbours
from support.cli import figures
from support.sweeps import TRICKS, sweep


def two_guests(folder, workload, target, text=""):
    (folder / "plan.toml").write_text(f'guests = 2\nclient = "host"\nquick = true\n{text}')
    (trial,) = sweep(folder / "out", folder / "plan.toml", "--workload", workload, "--target", target)
    return trial, folder / "out/raw" / trial.id


@pytest.mark.system
def test_each_server_gets_the_load_and_the_figure_is_the_firsts(tmp_path):
    trial, raw = two_guests(tmp_path, "redis", "native")
    get = figures(trial, "get/guests=2")
    first, second = (next(raw.glob(name)).read_text() for name in ("*get.measure.out", "*guest2.measure.out"))
    assert f"{get['throughput']:.2f}" in first
    assert f"{get['throughput_all_guests'] - get['throughput']:.2f}" in second
    commands = (raw / "commands.txt").read_text().split()
    assert len({word for word in commands if word.startswith("198.18.")}) == 2


@pytest.mark.parametrize("target", ["native", pytest.param("microvm", marks=pytest.mark.slow)])
@pytest.mark.system
def test_jobs_run_at_the_same_time(tmp_path, target):
    trial, raw = two_guests(tmp_path, TRICKS, target, "parameters.tricks.seconds = 1")
    assert 0.5 <= figures(trial, "spin/guests=2")["guests_overlap"] <= 1
    assert "@sealbench end" in (raw / "1-spin.guest2.log").read_text()


def test_a_neighbour_that_failed_or_was_idle_spoils_the_reading():
    good = Reading(Measurement(scenario="", samples=(Sample(metric="throughput", unit="1/s", value=5),)))
    swamped = Reading(good.measurement, ("timeouts",), overload=("timeouts",))
    assert not with_neighbours(good, 0, 10, [NeighbourRun("guest2", good, 1, 12)]).problems
    (problem,) = with_neighbours(good, 0, 10, [NeighbourRun("guest2", good, 8, 18)]).problems
    assert "only 20% of the run" in problem
    reading = with_neighbours(good, 0, 10, [NeighbourRun("guest2", swamped, 0, 10)])
    assert reading.problems == ("guest2: timeouts",)
    assert not reading.as_curve_point().problems


@given(st.integers(1, 40), st.integers(1, 4), st.integers(0, 4), st.integers(1, 6))
def test_guests_share_a_core_only_when_flagged(cores, vcpus, client, guests):
    allocation = allocate([(core, core + cores) for core in range(cores)], vcpus, client, guests)
    targets = (allocation.target, *allocation.neighbours)
    assert [len(each.work) for each in targets] == [vcpus] * guests
    roles = [role for each in (*targets, allocation.client) for role in (each.work, each.io)]
    physical = [{cpu % cores for cpu in role} for role in roles]
    if not allocation.shared:
        assert sum(map(len, physical)) == len(set().union(*physical))
    if cores >= guests * (vcpus + 1) + client + 1:
        assert not allocation.shared
