import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sealbench.analysis.intervals import Estimate, Observation, mean, ratio
from sealbench.analysis.quality import quality_flags
from sealbench.analysis.verdicts import verdict_of

TARGET = [90.0, 95.0, 88.0, 97.0, 91.0]
BASELINE = [100.0, 104.0, 99.0, 108.0, 103.0]


def in_rounds(values, source=0, pilot=99):
    return [Observation(value, (source, n), n <= pilot) for n, value in enumerate(values, start=1)]


def test_a_mean_has_scipys_t_interval():
    assert mean(in_rounds(TARGET)).interval == pytest.approx(
        stats.ttest_1samp(TARGET, 0).confidence_interval()
    )


def test_the_interval_of_a_positive_figure_stops_at_zero():
    assert mean(in_rounds([1.0, 3.0])).low == 0


def test_shared_rounds_give_scipys_paired_interval():
    found = ratio(in_rounds(TARGET), in_rounds(BASELINE)[::-1])
    expected = stats.ttest_rel(np.log(TARGET), np.log(BASELINE)).confidence_interval()
    assert (found.method, found.pairs) == ("paired", 5)
    assert found.estimate.interval == pytest.approx(np.exp(expected))
    assert found.estimate.value == pytest.approx(stats.gmean(TARGET) / stats.gmean(BASELINE))


@pytest.mark.parametrize("target", [in_rounds(TARGET[:4], source=1), list(map(Observation, TARGET[:4]))])
def test_another_folder_or_no_rounds_gives_scipys_welch_interval(target):
    found = ratio(target, in_rounds(BASELINE))
    expected = stats.ttest_ind(np.log(TARGET[:4]), np.log(BASELINE), equal_var=False).confidence_interval()
    assert found.method == "welch"
    assert found.estimate.interval == pytest.approx(np.exp(expected))


def test_a_round_that_only_the_baseline_has_is_not_used():
    assert ratio(in_rounds([50.0, 50.0]), in_rounds([100.0, 100.0, 900.0])).estimate.value == pytest.approx(
        0.5
    )


def test_one_sample_gives_a_ratio_and_no_interval():
    assert ratio(in_rounds([50.0]), in_rounds(BASELINE)).estimate == Estimate(pytest.approx(0.5))
    assert mean(in_rounds([50.0])) == Estimate(50)


def test_zeros_give_no_interval_and_no_division():
    assert ratio(in_rounds([0.0, 2.0]), in_rounds([2.0, 2.0])).estimate == Estimate(0.5)
    assert ratio(in_rounds([1.0, 2.0]), in_rounds([0.0, 0.0])) is None


def test_a_search_bracket_widens_an_interval_that_would_have_no_width():
    searched = [Observation(100.0, (0, n), bracket=(100.0, 110.0)) for n in (1, 2, 3)]
    assert mean(searched).interval == (100, 110)
    estimate = ratio(searched, searched).estimate
    assert estimate.interval == pytest.approx((1 / 1.1, 1.1))
    assert verdict_of(estimate, "higher") == "inconclusive"


def test_after_a_pilot_the_interval_is_steins():
    values = [1.0, 1.1, 0.9, 1.0, 1.01, 0.99]
    found = ratio(in_rounds(values, pilot=3), in_rounds([1.0] * 6, pilot=3)).estimate
    reach = stats.t.ppf(0.975, 2) * np.std(np.log(values[:3]), ddof=1) / math.sqrt(6)
    assert found.high / found.value == pytest.approx(math.exp(reach))


def test_a_pilot_that_later_rounds_contradict_is_not_trusted():
    values = [1.0, 1.0, 1.0, 1.5, 0.6, 1.4]
    ones = [1.0] * 6
    assert ratio(in_rounds(values, pilot=3), in_rounds(ones, pilot=3)) == ratio(
        in_rounds(values), in_rounds(ones)
    )


@given(*[st.lists(st.floats(1e-9, 1e12), min_size=2, max_size=6)] * 2)
def test_swapping_the_sides_inverts_the_ratio(above, below):
    one = ratio(in_rounds(above), in_rounds(below)).estimate
    other = ratio(in_rounds(below), in_rounds(above)).estimate.inverse()
    assert one.low <= one.value <= one.high
    assert (one.value, one.low, one.high) == pytest.approx((other.value, other.low, other.high))


@pytest.mark.parametrize(
    ("estimate", "higher", "lower"),
    [
        (Estimate(1.0, 0.99, 1.01), "same", "same"),
        (Estimate(1.01, 1.005, 1.015), "same", "same"),
        (Estimate(1.015, 1.005, 1.03), "inconclusive", "inconclusive"),
        (Estimate(1.03, 1.005, 1.06), "better", "worse"),
        (Estimate(0.9, 0.85, 0.95), "worse", "better"),
        (Estimate(1.5, 0.9, 2.5), "inconclusive", "inconclusive"),
        (Estimate(2.0), None, None),
    ],
)
def test_verdicts(estimate, higher, lower):
    assert (verdict_of(estimate, "higher"), verdict_of(estimate, "lower"), verdict_of(estimate, None)) == (
        higher,
        lower,
        None,
    )


@pytest.mark.parametrize(
    ("values", "flags"),
    [
        ([100, 101, 99, 100.5, 99.5], []),
        ([100, 100, 100, 100, 101], []),
        ([100, 130, 75, 120, 85], ["high-variance"]),
        ([100, 101, 85, 99, 100], ["outlier"]),
        ([100, 98, 96.5, 94, 92], ["drift"]),
        ([100, 100.1, 100.2, 100.3, 100.4], []),
        ([0, 0, 3, 0, 0], []),
    ],
)
def test_quality_flags(values, flags):
    assert quality_flags(in_rounds(values)) == flags
