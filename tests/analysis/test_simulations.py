"""Error rates under log-normal noise, through the functions that make a report. `pytest -s` prints them."""

import math

import numpy as np
import pytest

from sealbench.analysis.control import smallest_detectable
from sealbench.analysis.intervals import Observation, corrected_confidence, paired_log_ratios, ratio
from sealbench.analysis.stopping import stein_rounds
from sealbench.analysis.verdicts import verdict_of
from sealbench.plan.schedule import shuffled

RUNS = 10_000
# Large beside the 2% margin, so that the margin does not hide false verdicts.
NOISE = 0.05


def draws(seed, rounds, truth=1.0, noise=NOISE):
    """For each run, the target's figures and the baseline's."""
    values = np.random.default_rng(seed).lognormal(0, noise, (RUNS, 2, rounds))
    values[:, 0] *= truth
    return values.tolist()


def observed(values, source=0, pilot=math.inf):
    return [Observation(value, (source, n), n <= pilot) for n, value in enumerate(values, start=1)]


def estimate(target, baseline, pilot=math.inf):
    return ratio(observed(target, pilot=pilot), observed(baseline, pilot=pilot)).estimate


def differs(found):
    return verdict_of(found, "higher") in ("better", "worse")


def covers(found, truth):
    return found.low <= truth <= found.high


def rate(name, outcomes):
    share = float(np.mean(list(outcomes)))
    print(f"\n{name}: {share:.1%}")
    return share


@pytest.mark.parametrize("rounds", [3, 5, 10])
def test_no_true_difference_rarely_gets_a_verdict(rounds):
    outcomes = (differs(estimate(*run)) for run in draws(rounds, rounds))
    assert rate(f"false verdicts, {rounds} rounds", outcomes) <= 0.06


def drifted(run, order):
    """The host slows by 0.5% with each trial. `order` says which side each trial belongs to."""
    sides = [[], []]
    for position, side in enumerate(order):
        sides[side].append(run[side][len(sides[side])] * 0.995**position)
    return sides


def test_the_sweeps_order_withstands_a_drift_that_fools_one_target_after_the_other():
    runs = draws(20, 10)
    orders = ([side for n in range(1, 11) for side in shuffled([0, 1], seed, n)] for seed in range(RUNS))
    interleaved = (differs(estimate(*drifted(*each))) for each in zip(runs, orders, strict=True))
    assert rate("false verdicts under drift", interleaved) <= 0.06
    in_blocks = (differs(estimate(*drifted(run, [0] * 10 + [1] * 10))) for run in runs)
    assert rate("the same, one target after the other", in_blocks) > 0.3


@pytest.mark.parametrize("rounds", [3, 5, 10])
def test_intervals_cover_the_true_ratio(rounds):
    outcomes = (covers(estimate(*run), 0.8) for run in draws(30 + rounds, rounds, truth=0.8))
    assert 0.94 <= rate(f"coverage, {rounds} rounds", outcomes) <= 0.96


def test_welch_intervals_cover_the_true_ratio():
    found = (ratio(observed(target), observed(base, source=1)) for target, base in draws(50, 5, truth=0.8))
    assert rate("coverage, Welch, 5 trials", (covers(each.estimate, 0.8) for each in found)) >= 0.94


@pytest.mark.parametrize("pilot", [3, 5])
def test_intervals_cover_the_true_ratio_under_the_stopping_rule(pilot):
    precision, most = 0.03, 30
    outcomes, reached = [], []
    for target, baseline in draws(60 + pilot, most, truth=0.8, noise=0.02):
        ratios = paired_log_ratios(observed(target[:pilot]), observed(baseline[:pilot]))
        rounds = stein_rounds(ratios, precision)
        found = estimate(target[:rounds], baseline[:rounds], pilot)
        outcomes.append(covers(found, 0.8))
        if rounds <= most:
            reached.append(found.high / found.value <= 1 + precision)
    assert rate(f"coverage, stopping rule, pilot of {pilot}", outcomes) >= 0.94
    assert rate("precision reached where the rounds sufficed", reached) >= 0.97


def test_a_true_overhead_of_ten_percent_is_found_in_five_rounds():
    outcomes = (verdict_of(estimate(*run), "lower") == "worse" for run in draws(70, 5, truth=1.1, noise=0.02))
    assert rate("10% overhead found", outcomes) >= 0.95


def test_the_smallest_detectable_difference_is_found_four_times_in_five():
    # Log ratios whose standard deviation is exactly that of the simulated ones.
    shape = np.array([-2, -1, 0, 1, 2]) / math.sqrt(2.5)
    detectable = smallest_detectable(list(shape * NOISE * math.sqrt(2)))
    outcomes = (estimate(*run).low > 1 for run in draws(80, 5, truth=1 + detectable))
    assert 0.77 <= rate("smallest detectable difference found", outcomes) <= 0.83


def test_twenty_unchanged_cells_rarely_show_a_regression():
    confidence = corrected_confidence(20)
    found = (ratio(observed(new), observed(old, source=1), confidence) for new, old in draws(90, 5))
    worse = np.reshape([verdict_of(each.estimate, "higher") == "worse" for each in found], (-1, 20))
    assert rate("false regressions among 20 cells", worse.any(axis=1)) <= 0.05
