"""How often a bound is wrong, from invented trials through a report's rows. `pytest -s` prints the rates."""

import random
from statistics import fmean

import pytest

from sealbench.analysis.comparison import Rules
from sealbench.analysis.overheads import summarise
from sealbench.analysis.study import Study
from support.trials import LIMITED, costing, measured, rate, results, trial

RUNS = 1000
NOISE = 0.05


def trials_of(noise, rounds, servers, client, workload="redis"):
    """A trial gets the lower of what its server and its client can do, and the flag if the client's."""
    for number in range(1, rounds + 1):
        for target, server in servers.items():
            can, gets = (speed * noise.lognormvariate(0, NOISE) for speed in (server, client))
            figure = measured("get", rate(min(can, gets)), **(LIMITED if gets < can else {}))
            yield trial(target, number, figure, workload=workload)


def check(name, bounds, truth, least_stated):
    stated = list(filter(None, bounds))
    wrong = sum(b.slowdown > truth if b.direction == "worse" else b.slowdown < truth for b in stated)
    print(f"\n{name}: a bound in {len(stated) / RUNS:.1%} of sweeps, a wrong one in {wrong / RUNS:.1%}")
    assert wrong <= 0.035 * RUNS
    assert len(stated) >= least_stated * RUNS
    # Without a true difference every bound is wrong, and what counts is that they are rare.
    assert wrong <= 0.05 * len(stated) or not least_stated


@pytest.mark.parametrize(
    ("native", "vm", "client", "rounds", "least_stated"),
    [
        (200, 50, 100, 3, 0.9),
        # The client is only just the limit, and only in some trials: the bound has nothing to spare.
        (100, 60, 103, 3, 0.5),
        (100, 60, 110, 10, 0.5),
        (60, 100, 103, 5, 0.8),
        (100, 100, 110, 5, 0),
    ],
)
def test_a_bound_holds(native, vm, client, rounds, least_stated):
    noise = random.Random(client + rounds)
    sweeps = (trials_of(noise, rounds, {"native": native, "vm": vm}, client) for _ in range(RUNS))
    bounds = (Study.of([results(each)]).rows(Rules(), "native")[-1].comparison.bound for each in sweeps)
    check(f"native {native}, vm {vm}, client {client}, {rounds} rounds", bounds, native / vm, least_stated)


def test_a_bound_over_workloads_holds():
    noise, clients = random.Random(1), {"a": 105, "b": 105, "c": 1000}

    def bound():
        servers = {"native": 100, "vm": 70}
        trials = [
            each for name, client in clients.items() for each in trials_of(noise, 5, servers, client, name)
        ]
        (summary,) = summarise(Study.of([results(trials)]).rows(Rules()), list(clients), 0.02)
        return summary.bounded and summary.bounded.overhead.bound

    check("three workloads", (bound() for _ in range(RUNS)), 100 / 70, 0.8)


@pytest.mark.parametrize("load", [1, 0.96, 1.04])
def test_cpu_time_per_request_covers_the_ratio_at_one_load(load):
    """Most of this server's CPU time is spent whatever the load, which is the worst case."""
    noise = random.Random(1)

    def side(target, speed, cost):
        rates = [speed * noise.lognormvariate(0, 0.01) for _ in range(5)]
        return costing(target, rates, [cost * (0.1 + 0.9 / r) * noise.lognormvariate(0, 0.01) for r in rates])

    sweeps = (Study.of([results(side("native", 1, 1) + side("vm", load, 1.5))]) for _ in range(RUNS))
    found = filter(None, (study.rows(Rules())[1].comparison.cpu_per_request for study in sweeps))
    covered = [each.ratio.estimate.low <= 1.5 <= each.ratio.estimate.high for each in found]
    print(f"\nload {load}: compared in {len(covered) / RUNS:.1%}, covered in {fmean(covered):.1%} of those")
    assert len(covered) >= 0.85 * RUNS
    assert fmean(covered) >= 0.95
