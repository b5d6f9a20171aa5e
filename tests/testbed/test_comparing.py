"""What a report makes of paths and of hosts' prices. The trials are invented."""

import pytest

from sealbench.analysis.comparison import Rules
from sealbench.analysis.cost import costs
from sealbench.analysis.prices import Prices
from sealbench.analysis.study import Study
from sealbench.model.trial import Conditions
from support.trials import GIB, results, series


@pytest.mark.parametrize(
    ("network", "round_trip", "verdict"),
    [
        ("forwarded", 120e-6, "worse"),
        ("forwarded", 190e-6, "worse"),
        ("forwarded", 900e-6, None),
        ("bridged", 100e-6, None),
    ],
)
def test_another_path_withholds_the_verdict(network, round_trip, verdict):
    near = series("native@a", [100, 101, 99], conditions=Conditions(network="forwarded", round_trip=100e-6))
    far = series("native@b", [50, 51, 49], conditions=Conditions(network=network, round_trip=round_trip))
    row = Study.of([results(near + far)]).rows(Rules(), "native@a")[-1]
    assert (row.cell.target, row.comparison.verdict) == ("native@b", verdict)


def test_a_hosts_price_makes_it_an_instance():
    size = Conditions(vcpus=2, memory=GIB)
    trials = series("native:snp@a", [1000, 1000], conditions=size) + series(
        "native@b", [9, 9], conditions=size
    )
    machine = {"host": {"cpus": 2, "memory": 8 * GIB}}
    study = Study.of(
        [results(trials, provenance={"hosts": {"a": machine | {"dollars_per_hour": 3.6}, "b": machine}})]
    )
    goal = {"workload": "redis", "scenario": "get", "throughput": 2000}
    priced, unpriced = costs(study, Prices(source="test", goal=[goal]))
    assert (priced.offer.instance.name, priced.offer.count, priced.offer.dollars_per_hour) == ("a", 2, 7.2)
    assert unpriced.offer is None
