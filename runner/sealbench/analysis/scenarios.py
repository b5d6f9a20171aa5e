"""The parts of a grid point's name: BASE/KEY=VALUE/KEY=VALUE."""

from collections.abc import Collection

from sealbench.model.trial import STARTUP_SCENARIO

RATE = "rate"
GUESTS = "guests"
LOAD_KEYS = (RATE, "connections")
SIZE_KEYS = ("vcpus", "memory")


def coordinates(scenario: str) -> dict[str, str]:
    parts = (part.partition("=") for part in scenario.split("/")[1:])
    return {key: value for key, equals, value in parts if equals}


def without(scenario: str, keys: Collection[str]) -> str:
    base, *parts = scenario.split("/")
    return "/".join([base, *(part for part in parts if "=" not in part or part.split("=")[0] not in keys)])


def is_within(scenario: str, name: str) -> bool:
    """Whether `name` is the scenario, or the grid that it is a point of."""
    return scenario == name or scenario.startswith(name + "/")


def is_startup(scenario: str) -> bool:
    return is_within(scenario, STARTUP_SCENARIO)
