"""Two sweeps side by side: what changed in the figures and in the provenance."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from pydantic import JsonValue

from sealbench.analysis.cells import ResultCell
from sealbench.analysis.comparison import Comparison, Rules, compare
from sealbench.analysis.intervals import corrected_confidence
from sealbench.analysis.study import Study
from sealbench.model.trial import SweepRecord


@dataclass(frozen=True)
class Changes:
    # Each is the second sweep's cell over the first's.
    comparisons: list[Comparison]
    confidence: float
    # Cells that only the first sweep has, and that only the second has.
    gone: list[ResultCell]
    new: list[ResultCell]

    @property
    def regressions(self) -> list[Comparison]:
        return [each for each in self.comparisons if each.outcome == "worse"]


def changes(before: Study, after: Study, rules: Rules, wanted: Callable[[ResultCell], bool]) -> Changes:
    old, new = (
        {(row.cell.figure, row.cell.target): row.cell for row in study.rows(rules) if wanted(row.cell)}
        for study in (before, after)
    )
    shared = [key for key in old if key in new]
    rules = replace(rules, confidence=corrected_confidence(sum(bool(new[key].better) for key in shared)))
    return Changes(
        comparisons=[compare(_in_own_folder(new[key]), old[key], rules) for key in shared],
        confidence=rules.confidence,
        gone=[cell for key, cell in old.items() if key not in new],
        new=[cell for key, cell in new.items() if key not in old],
    )


def _in_own_folder(cell: ResultCell) -> ResultCell:
    """Round 1 of one sweep has nothing to do with round 1 of another."""
    observations = tuple(each._replace(slot=(-1, each.slot[1])) for each in cell.observations)
    return replace(cell, observations=observations, lost=tuple((-1, number) for _, number in cell.lost))


def flatten(tree: Mapping[str, JsonValue], prefix: str = "") -> dict[str, str]:
    """Nested objects as dotted keys, and every value as text."""
    flat: dict[str, str] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return flat


def provenance(record: SweepRecord) -> dict[str, str]:
    return flatten({"sealbench": record.sealbench_version, **record.provenance, "plan": record.plan})


def provenance_changes(before: SweepRecord, after: SweepRecord) -> list[tuple[str, str | None, str | None]]:
    """Each key that differs, with its value before and after; None where a sweep lacks it."""
    old, new = provenance(before), provenance(after)
    return [(key, old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)]
