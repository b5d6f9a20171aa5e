"""The search and its confirmation, on a simulated host with 3% noise."""

import math
from functools import cache
from statistics import fmean

import pytest

from sealbench.commands.tune import space
from sealbench.model.errors import SealbenchError
from sealbench.model.target import Target
from support.simulated_tuning import FULL_GRID, TARGET, TRIAL_SECONDS, simulate

RUNS = range(300)


@pytest.fixture(autouse=True)
def _runtimes_are_looked_up_once(monkeypatch):
    """Each look-up reads the settings, which would be half of a simulation's time."""
    monkeypatch.setattr(space, "runtime_class", cache(space.runtime_class))


def has(target, *names):
    return {*names} <= {*target.tunings}


def nothing_helps(target):
    return 1.0


def one_helps(target):
    return 1.1 if has(target, "no-tsc-deadline") else 1.0


def network_pair(target):
    """iperf3's Gbit/s in an SNP guest with 8 vCPUs, from the logs that TUM-DSE/CVM_eval has published."""
    has_vhost, has_queues = (not has(target, name) for name in ("no-vhost", "single-queue"))
    return {(0, 0): 12.3, (1, 0): 10.0, (0, 1): 11.0, (1, 1): 52.9}[has_vhost, has_queues]


def unforeseen_pair(target):
    return 1.2 if has(target, "huge-pages", "no-tsc-deadline") else 1.0


def two_among_harmful(target):
    effects = {"huge-pages": 1.1, "idle-poll": 1.1, "swiotlb": 0.8, "halt-poll": 0.9}
    return math.prod(effects.get(name, 1) for name in target.tunings)


def share(outcomes):
    return fmean(map(bool, outcomes))


def covers(outcome, speed):
    low, high = outcome.gain.slowdown.interval
    return low <= speed(TARGET) / speed(outcome.candidate) <= high


def test_where_nothing_helps_it_seldom_recommends_anything():
    outcomes = [simulate(nothing_helps, seed) for seed in RUNS]
    assert share(each.winner for each in outcomes) <= 0.05
    assert share(covers(each, nothing_helps) for each in outcomes if each.candidate) >= 0.93
    assert max(each.trials for each in outcomes) <= FULL_GRID / 3


@pytest.mark.parametrize(
    ("speed", "best"),
    [(one_helps, "vm:snp+no-vhost+single-queue+no-tsc-deadline"), (network_pair, "vm:snp")],
)
def test_it_finds_a_gain_and_its_interval_covers_the_truth(speed, best):
    outcomes, best = [simulate(speed, seed) for seed in RUNS], Target.parse(best)
    assert share(each.winner and speed(each.winner) == speed(best) for each in outcomes) >= 0.9
    assert share(covers(each, speed) for each in outcomes if each.winner) >= 0.93
    assert max(each.trials for each in outcomes) <= FULL_GRID / 3
    # Nothing is recommended besides, such as polling that only burns a core.
    assert share(each.winner == best for each in outcomes) >= 0.85


@pytest.mark.parametrize(("speed", "most"), [(unforeseen_pair, 1.2), (two_among_harmful, 1.1 * 1.1)])
def test_it_combines_tunings_of_any_kind(speed, most):
    winners = [simulate(speed, seed).winner for seed in range(100)]
    assert share(each and speed(each) == pytest.approx(most) for each in winners) >= 0.8


def test_the_confirmation_fits_in_the_time_that_cuts_the_search_short():
    outcome = simulate(one_helps, 1, budget=45 * TRIAL_SECONDS)
    assert not outcome.is_complete
    assert outcome.trials <= 45
    assert has(outcome.winner, "no-tsc-deadline")


def test_a_tuning_whose_trial_is_invalid_is_dropped_with_its_cause():
    def fails(trial):
        is_broken = "no-tsc-deadline" in trial.target
        return trial.model_copy(update={"problems": ("the guest hung",)}) if is_broken else trial

    outcome = simulate(one_helps, 1, make_trial=fails)
    assert not outcome.candidate or not has(outcome.candidate, "no-tsc-deadline")
    assert [each.problem for each in outcome.tried if each.problem] == ["the guest hung"]


def test_a_client_bound_target_is_refused_and_not_said_to_gain_nothing():
    with pytest.raises(SealbenchError, match=r"no gain could show on .* the client"):
        simulate(one_helps, 1, make_trial=lambda trial: trial.model_copy(update={"flags": ("client-bound",)}))


def test_a_target_that_does_not_run_ends_it_with_the_cause():
    with pytest.raises(SealbenchError, match=r"has no valid trial .* no reply"):
        simulate(one_helps, 1, make_trial=lambda trial: trial.model_copy(update={"problems": ("no reply",)}))
