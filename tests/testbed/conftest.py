import pytest

from support.lab import make_lab
from support.sweeps import sweep, trick


@pytest.fixture(scope="session")
def filled_cache(tmp_path_factory):
    """The lab reaches no mirror, so sweeps outside it build what its tests run."""
    redis = ("--workload", "redis", "--scenario", "get", "--target", "native,microvm")
    sweep(tmp_path_factory.mktemp("redis") / "out", *redis, "--quick", "--client", "host")
    trick(tmp_path_factory.mktemp("tricks") / "out", "native", "text")


@pytest.fixture(scope="module")
def lab(filled_cache):
    with make_lab() as made:
        yield made


@pytest.fixture(scope="module")
def one(lab):
    return lab.add("one")


@pytest.fixture(scope="module")
def two(lab):
    return lab.add("two")


@pytest.fixture
def short(tmp_path):
    """Makes the arguments of a brief sweep of Redis."""

    def arguments(seconds=0.5):
        plan = tmp_path / "plan.toml"
        plan.write_text(
            'workloads = ["redis"]\nscenarios = ["get"]\nrounds = 1\n'
            f"[parameters.redis]\nduration = {seconds}\nwarmup = 0.2\nkeys = 100\nconnections = 4\n"
        )
        return ("sweep", plan, "--json")

    return arguments
