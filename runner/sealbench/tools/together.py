"""One run's figures, from several processes of a tool that shared its connections."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from sealbench.tools.figures import Figures, UnreadableError

# Halvings of the range in which a percentile lies.
_STEPS = 30


def shares(total: int, weights: Sequence[int]) -> list[int]:
    """Whole numbers in proportion to the weights, which add up to the total."""
    marks = [total * sum(weights[:count]) // sum(weights) for count in range(len(weights) + 1)]
    return [marks[index + 1] - marks[index] for index in range(len(weights))]


def combined(parts: Sequence[Figures]) -> Figures:
    """The processes start together, so the run lasts as long as the last of them."""
    if len(parts) == 1:
        return parts[0]
    counts = [each.requests or 0 for each in parts]
    if not all(count > 0 and each.throughput > 0 for count, each in zip(counts, parts, strict=True)):
        raise UnreadableError("one of its processes gave no count of requests or no rate")
    # From the rate, which has more digits than the printed time.
    seconds = max(count / each.throughput for count, each in zip(counts, parts, strict=True))
    if not seconds > 0:
        raise UnreadableError("its processes ended too soon to be timed")
    means = [each.latency_mean for each in parts if each.latency_mean is not None]
    ranks = set.intersection(*(set(each.percentiles) for each in parts))
    return replace(
        parts[0],
        throughput=sum(counts) / seconds,
        requests=sum(counts),
        seconds=seconds,
        latency_mean=fmean(means, counts) if len(means) == len(parts) else None,
        latency_max=max((each.latency_max for each in parts if each.latency_max is not None), default=None),
        latency_cap=next(filter(None, (each.latency_cap for each in parts)), None),
        percentiles={rank: _percentile(parts, counts, rank) for rank in sorted(ranks)},
        silence=max(each.silence for each in parts),
        problems=[text for each in parts for text in each.problems],
    )


def _percentile(parts: Sequence[Figures], counts: Sequence[int], rank: float) -> float:
    """Of all requests together. It lies between the lowest and the highest of the processes' own."""
    own = [each.percentiles[rank] for each in parts]
    low, high = min(own), max(own)
    for _ in range(_STEPS):
        middle = (low + high) / 2
        below = fmean([_rank_of(middle, each) for each in parts], counts)
        low, high = (middle, high) if below < rank else (low, middle)
    return high


def _rank_of(latency: float, figures: Figures) -> float:
    """Between two percentiles that the tool gave, the share of slower requests falls exponentially."""
    last_slower, last_value = 100.0, 0.0
    for rank, value in sorted(figures.percentiles.items()):
        slower = max(100 - rank, 100 / (figures.requests or 1))
        if latency < value:
            way = (latency - last_value) / (value - last_value)
            return 100 - last_slower * math.pow(slower / last_slower, way)
        last_slower, last_value = slower, value
    return 100.0
