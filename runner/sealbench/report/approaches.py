"""The three approaches to confidential computing, by which a report groups its targets."""

from collections.abc import Iterable
from typing import get_args

from sealbench.analysis.baselines import parse_target
from sealbench.analysis.decisions import Decision
from sealbench.model.target import Approach

APPROACHES: tuple[str, ...] = get_args(Approach)


def approach_of(name: str) -> str:
    """A twin counts with its TEE target. Empty for a plain process, and for an unknown imported target."""
    from sealbench.runtimes import RUNTIMES  # They take a while to load.

    target = parse_target(name)
    if target is None or not (runtime := RUNTIMES.get(target.runtime)):
        return ""
    return "VM-based" if target.tee in runtime.host_tees else runtime.approach or ""


def by_approach(decisions: Iterable[Decision]) -> list[Decision]:
    """Within a workload and an approach, the order stays."""
    decisions = list(decisions)
    workloads, approaches = [each.workload for each in decisions], ("", *APPROACHES)
    return sorted(
        decisions,
        key=lambda each: (workloads.index(each.workload), approaches.index(approach_of(each.target))),
    )
