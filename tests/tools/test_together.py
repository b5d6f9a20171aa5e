"""Several processes of a tool as one run."""

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from sealbench.tools import TOOLS
from sealbench.tools.base import Endpoint
from sealbench.tools.figures import RANKS, Figures, UnreadableError
from sealbench.tools.together import combined, shares


@seed(1)
@settings(max_examples=100, deadline=None)
@given(st.integers(0, 10**9), st.lists(st.integers(1, 500), min_size=1, max_size=40))
def test_shares_add_up_and_keep_their_proportions(total, weights):
    parts = shares(total, weights)
    assert sum(parts) == total
    assert all(
        abs(part - total * each / sum(weights)) <= 1 for part, each in zip(parts, weights, strict=True)
    )


def figures_of(latencies, seconds):
    ranks = (*RANKS, 100)
    return Figures(
        len(latencies) / seconds,
        requests=len(latencies),
        latency_mean=latencies.mean(),
        latency_max=latencies.max(),
        percentiles=dict(zip(map(float, ranks), np.percentile(latencies, ranks), strict=True)),
    )


@pytest.mark.parametrize("slower", [1, 1.3, 3])
def test_the_figures_are_those_of_all_requests_together(slower):
    draw = np.random.default_rng(1)
    fast, slow = draw.lognormal(-7, 0.4, 30_000), slower * draw.lognormal(-7, 0.4, 10_000)
    run, truth = combined([figures_of(fast, 8), figures_of(slow, 10)]), figures_of(np.append(fast, slow), 10)
    # The sum of the two rates, 4,750, would count the seconds in which one process had the server alone.
    assert run.throughput == pytest.approx(4000)
    assert (run.latency_mean, run.latency_max) == pytest.approx((truth.latency_mean, truth.latency_max))
    for rank in (50, 95, 99, 99.9):
        assert run.percentiles[rank] == pytest.approx(truth.percentiles[rank], rel=0.03)


def test_a_process_that_answered_nothing_spoils_the_run():
    with pytest.raises(UnreadableError, match="one of its processes"):
        combined([Figures(100.0, requests=100), Figures(0.0, requests=0)])


def test_processes_share_the_connections_and_the_requests():
    tool = TOOLS["redis-benchmark"]
    parameters = tool.resolve({"test": "set", "processes": 3, "connections": 50}, "a test")
    commands = tool._load(None, Endpoint("192.0.2.1", 1), parameters, 1000, 1000).argv[2:]
    assert [each.split(" -c ")[1].split(" -P")[0] for each in commands] == ["16 -n 320", *2 * ["17 -n 340"]]
