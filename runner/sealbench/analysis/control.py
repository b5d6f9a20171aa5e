"""The baseline against itself: how small a difference this testbed can detect."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sealbench.analysis.cells import collect
from sealbench.analysis.comparison import Comparison, Rules, compare
from sealbench.analysis.intervals import (
    CONFIDENCE,
    corrected_confidence,
    paired_log_ratios,
    t_quantile,
    variance,
)
from sealbench.analysis.study import Study

POWER = 0.8


@dataclass(frozen=True)
class Control:
    comparison: Comparison
    # As a share; None with fewer than two rounds.
    detectable: float | None


def smallest_detectable(log_ratios: Sequence[float]) -> float | None:
    """The true difference whose interval would exclude 1 in four of five sweeps like this one."""
    if len(log_ratios) < 2:
        return None
    freedom = len(log_ratios) - 1
    quantiles = t_quantile((1 + CONFIDENCE) / 2, freedom) + t_quantile(POWER, freedom)
    return math.expm1(quantiles * math.sqrt(variance(log_ratios) / len(log_ratios)))


def controls(study: Study, rules: Rules) -> list[Control]:
    found = []
    for figure, cells in collect([run for run in study.runs if run.trial.control]).items():
        for target, again in cells.items():
            if first := study.cells.get(figure, {}).get(target):
                ratios = paired_log_ratios(again.observations, first.observations)
                found.append(Control(compare(again, first, rules), smallest_detectable(ratios)))
    return sorted(found, key=lambda each: study.workloads.index(each.comparison.cell.figure.workload))


def differs_from_itself(found: Sequence[Control], rules: Rules) -> bool:
    """Corrected for the number of controls, of which one in twenty differs by chance."""
    strict = replace(rules, confidence=corrected_confidence(len(found)))
    verdicts = (compare(each.comparison.cell, each.comparison.baseline, strict).outcome for each in found)
    return any(verdict in ("better", "worse") for verdict in verdicts)
