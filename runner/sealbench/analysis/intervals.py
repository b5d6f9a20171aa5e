"""Student's t intervals for a mean and for a ratio. See docs/method/statistics.md."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean
from typing import Literal, NamedTuple

from scipy import special

CONFIDENCE = 0.95
# How surely later rounds must be noisier than the pilot before the pilot's variance is given up.
_PILOT_DOUBT = 0.99

Method = Literal["paired", "welch", "means"]
# A results folder's index and a round in it. Only trials of one slot ran side by side.
Slot = tuple[int, int | None]


class Observation(NamedTuple):
    """One trial's figure."""

    value: float
    slot: Slot = (0, None)
    # False in the rounds that a stopping rule added.
    pilot: bool = True
    bracket: tuple[float, float] | None = None

    @property
    def bounds(self) -> tuple[float, float]:
        return self.bracket or (self.value, self.value)


# A target's, and its baseline's.
Sides = tuple[Sequence[Observation], Sequence[Observation]]


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None = None
    high: float | None = None

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.low is None or self.high is None else (self.low, self.high)

    def inverse(self) -> "Estimate":
        if not self.low or not self.high:
            return Estimate(1 / self.value)
        return Estimate(1 / self.value, 1 / self.high, 1 / self.low)


@dataclass(frozen=True)
class Ratio:
    estimate: Estimate
    method: Method
    # The rounds that both sides have, when paired.
    pairs: int = 0


# A value, the ends of its bracket, and whether it is the pilot's; on the scale on which it is averaged.
# A plain tuple, because a large table makes millions.
_Term = tuple[float, float, float, bool]


@lru_cache(maxsize=1024)
def t_quantile(probability: float, freedom: float) -> float:
    return float(special.stdtrit(freedom, probability))


def corrected_confidence(cells: int) -> float:
    """Bonferroni's, which holds however the cells are correlated."""
    return 1 - (1 - CONFIDENCE) / max(cells, 1)


def variance(values: Sequence[float]) -> float:
    # statistics.variance works in exact fractions, which is too slow for the simulations.
    centre = fmean(values)
    return math.fsum((value - centre) ** 2 for value in values) / (len(values) - 1)


def mean(observations: Sequence[Observation]) -> Estimate:
    terms = [(each.value, *each.bounds, each.pilot) for each in observations]
    value, low, high = _centres(terms)
    if len(terms) < 2:
        return Estimate(value)
    reach = _half_width([terms], CONFIDENCE)
    floor = 0.0 if all(each.bounds[0] >= 0 for each in observations) else -math.inf
    return Estimate(value, max(low - reach, floor), high + reach)


def ratio(
    target: Sequence[Observation], baseline: Sequence[Observation], confidence: float = CONFIDENCE
) -> Ratio | None:
    """Target over baseline, as a geometric mean: paired by round where rounds are shared, else Welch."""
    if not target or not baseline:
        return None
    if not has_logarithm([*target, *baseline]):
        above, below = (fmean(each.value for each in side) for side in (target, baseline))
        return Ratio(Estimate(above / below), "means") if below > 0 and above >= 0 else None
    samples, centres = _log_ratio(target, baseline)
    estimate = _estimate(samples, centres, confidence)
    return Ratio(estimate, "paired", len(samples[0])) if len(samples) == 1 else Ratio(estimate, "welch")


def change_of_ratio(later: Sides, earlier: Sides, confidence: float) -> Ratio | None:
    """One sweep's ratio over another's. Each keeps its own pairing, and the sweeps are independent."""
    if not all(side and has_logarithm(side) for side in (*later, *earlier)):
        return None
    (above, (value, low, high)), (below, (base, base_low, base_high)) = (
        _log_ratio(*later),
        _log_ratio(*earlier),
    )
    centres = (value - base, low - base_high, high - base_low)
    return Ratio(_estimate([*above, *below], centres, confidence), "welch")


def _log_ratio(
    target: Sequence[Observation], baseline: Sequence[Observation]
) -> tuple[list[list[_Term]], tuple[float, float, float]]:
    """The independent samples behind it, one if it is paired, and its value with its bracket."""
    pairs, fewest = _pairs(target, baseline), min(len(target), len(baseline))
    if len(pairs) >= max(min(fewest, 2), fewest / 2):
        return [pairs], _centres(pairs)
    samples = [[_logged(each) for each in side] for side in (target, baseline)]
    return samples, _difference(*samples)[:3]


def _estimate(samples: list[list[_Term]], centres: tuple[float, float, float], confidence: float) -> Estimate:
    value, low, high = centres
    if min(map(len, samples)) < 2:
        return Estimate(math.exp(value))
    reach = _half_width(samples, confidence)
    return Estimate(math.exp(value), _exp(low - reach), _exp(high + reach))


def has_logarithm(observations: Sequence[Observation]) -> bool:
    return all(value > 0 and (not bracket or bracket[0] > 0) for value, _, _, bracket in observations)


def paired_log_ratios(target: Sequence[Observation], baseline: Sequence[Observation]) -> list[float]:
    """One for each round that both sides have; none if a figure is zero or less."""
    return [pair[0] for pair in _pairs(target, baseline)] if has_logarithm([*target, *baseline]) else []


def _exp(power: float) -> float:
    # Two wild rounds under a corrected confidence can reach past what a float holds.
    return math.exp(max(-200.0, min(power, 200.0)))


def _logged(observation: Observation) -> _Term:
    value, _, pilot, bracket = observation
    logged = math.log(value)
    low, high = map(math.log, bracket) if bracket else (logged, logged)
    return logged, low, high, pilot


def _centres(terms: Sequence[_Term]) -> tuple[float, float, float]:
    if len(terms) == 1:
        return terms[0][:3]
    values, lows, highs, _ = zip(*terms, strict=True)
    return fmean(values), fmean(lows), fmean(highs)


def _difference(above: Sequence[_Term], below: Sequence[_Term]) -> _Term:
    (value, low, high), (base, base_low, base_high) = _centres(above), _centres(below)
    return value - base, low - base_high, high - base_low, above[0][3]


def _pairs(target: Sequence[Observation], baseline: Sequence[Observation]) -> list[_Term]:
    above, below = _by_round(target), _by_round(baseline)
    return [_difference(terms, below[slot]) for slot, terms in above.items() if slot in below]


def _by_round(observations: Sequence[Observation]) -> dict[Slot, list[_Term]]:
    rounds = defaultdict(list)
    for each in observations:
        if each.slot[1] is not None:
            rounds[each.slot].append(_logged(each))
    return rounds


def _half_width(samples: Sequence[Sequence[_Term]], confidence: float) -> float:
    """For the mean of one sample, or by Welch and Satterthwaite for a sum or difference of several."""
    parts = [(spread / len(terms), freedom) for terms in samples for spread, freedom in [_spread(terms)]]
    total = sum(part for part, _ in parts)
    if total == 0:
        return 0.0
    freedom = 1 / sum((part / total) ** 2 / freedom for part, freedom in parts)
    return t_quantile((1 + confidence) / 2, freedom) * math.sqrt(total)


def _spread(terms: Sequence[_Term]) -> tuple[float, int]:
    """The variance and its degrees of freedom.

    Where a pilot chose the number of rounds, only the pilot's own variance keeps the coverage (Stein).
    """
    values = [value for value, _, _, _ in terms]
    pilot = [value for value, _, _, in_pilot in terms if in_pilot]
    added = len(values) - len(pilot)
    if added and len(pilot) > 1:
        spread, freedom = variance(pilot), len(pilot) - 1
        added_spread = (variance(values) * (len(values) - 1) - spread * freedom) / added
        if added_spread <= spread * special.fdtri(added, freedom, _PILOT_DOUBT):
            return spread, freedom
    return variance(values), len(values) - 1
