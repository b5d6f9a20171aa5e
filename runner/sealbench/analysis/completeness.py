"""How much of its plan a sweep has run."""

from collections import Counter
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from pydantic import JsonValue

from sealbench.analysis.stopping import rounds_needed
from sealbench.model.trial import IMPORTED, RETRY, SweepRecord
from sealbench.store import Results


@dataclass(frozen=True)
class Completeness:
    path: Path
    # Trials, valid or not. A retry takes the place of the trial that it repeats.
    done: int
    planned: int

    def __str__(self) -> str:
        return f"{self.path} is unfinished: {self.done} of {self.planned} planned trials have run."


def completeness(results: Results) -> Completeness:
    plan = results.record.plan
    stored = (*results.trials, *results.counted_elsewhere)
    first_tries = [trial for trial in stored if IMPORTED not in trial.flags and RETRY not in trial.id]
    rounds, most, precision = (plan.get(key) for key in ("rounds", "max_rounds", "precision"))
    if not isinstance(rounds, int):
        return Completeness(results.path, len(first_tries), len(first_tries))
    sizes = _sizes(results.record)
    controls = {workload: count for (workload, _), count in sizes.items()} if plan.get("control") else {}
    planned = rounds * (sizes.total() + sum(controls.values()))
    if isinstance(precision, float) and isinstance(most, int) and len(first_tries) >= planned:
        targets = _names(plan.get("targets"))
        needed = rounds_needed(first_tries, precision=precision, pilot_rounds=rounds, targets=targets)
        sizes.update(
            {
                (each.workload, each.target): controls.get(each.workload, 0)
                for each in first_tries
                if each.control
            }
        )
        planned += sum(
            count * (min(most, needed.get(cell, rounds)) - rounds) for cell, count in sizes.items()
        )
    return Completeness(results.path, len(first_tries), max(planned, len(first_tries)))


def _sizes(record: SweepRecord) -> Counter[tuple[str, str]]:
    """At how many sizes each workload was to run on each target."""
    cells = list(product(_names(record.plan.get("workloads")), _names(record.plan.get("targets"))))
    if isinstance(images := record.provenance.get("images"), dict):
        packaged = Counter(name.partition("/")[0] for name in images)
        return Counter({cell: packaged[" ".join(cell)] for cell in cells if " ".join(cell) in packaged})
    refused = {
        (gap.workload, gap.target) for gap in record.unavailable if not gap.reason.startswith("scenario ")
    }
    return Counter(cell for cell in cells if cell not in refused)


def _names(listed: JsonValue) -> list[str]:
    return list(map(str, listed)) if isinstance(listed, list) else []
