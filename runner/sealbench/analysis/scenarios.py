"""The parts of a grid point's name: BASE/KEY=VALUE/KEY=VALUE."""

import re
from collections.abc import Collection, Sequence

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


def magnitude(value: str) -> float | None:
    """Of a coordinate such as 8, 0.5, 64k or 2G."""
    found = re.fullmatch(r"(\d{1,30}(?:\.\d+)?) ?(?:([kmgt])i?b?)?", value, re.IGNORECASE | re.ASCII)
    return float(found[1]) * 1024.0 ** " kmgt".index((found[2] or " ").lower()) if found else None


def in_natural_order(scenarios: Sequence[str]) -> list[str]:
    """Each grid's points together and by rising numbers. Names stay in the order in which they first come."""
    names: dict[str, int] = {}

    def rank(part: str) -> tuple[float, ...]:
        key, equals, value = part.partition("=")
        number = magnitude(value) if equals else None
        place = names.setdefault(key, len(names))
        return (place, 1, names.setdefault(part, len(names))) if number is None else (place, 0, number)

    return sorted(scenarios, key=lambda scenario: list(map(rank, scenario.split("/"))))
