"""Trusted execution environments: one module each, behind `base.Tee` and listed in `model/tees.py`."""

from sealbench.model.tees import REGISTRY, facts_of
from sealbench.tee.base import Tee


def find_tee(name: str) -> Tee:
    tee = facts_of(name)
    assert isinstance(tee, Tee)
    return tee


def all_tees() -> list[Tee]:
    return [find_tee(name) for name in REGISTRY]
