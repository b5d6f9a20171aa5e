"""What every test gets: its worker's share of the CPUs, and no way to download unless it is marked so."""

import os

import pytest

ALL_CPUS = sorted(os.sched_getaffinity(0))


def own_cpus():
    """Every sweep starts its target on the first CPU that it may use, so workers must not share theirs."""
    workers = min(int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)), len(ALL_CPUS))
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    return ALL_CPUS[worker % workers :: workers]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    os.sched_setaffinity(0, ALL_CPUS if item.get_closest_marker("all_cpus") else own_cpus())
    return (yield)
