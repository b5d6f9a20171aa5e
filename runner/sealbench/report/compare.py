"""`runner compare`: two sweeps side by side, and whether the second regressed."""

from dataclasses import dataclass
from itertools import groupby

from sealbench.analysis.cells import ResultCell, unique
from sealbench.analysis.changes import Changes, changes, provenance_changes
from sealbench.analysis.comparability import EMULATION, EXPECTABLE
from sealbench.analysis.comparison import Comparison, Rules
from sealbench.analysis.quality import quality_flags
from sealbench.analysis.study import Study
from sealbench.model.errors import SealbenchError
from sealbench.model.trial import CPU_PER_REQUEST
from sealbench.report import data, numbers, wording
from sealbench.report.contents import tidy
from sealbench.report.document import Column, Document, Footnotes, Group, ReportSection
from sealbench.report.results import mean_texts, ratio_texts
from sealbench.report.selection import ReportFilter
from sealbench.store import Results


@dataclass(frozen=True)
class SideBySide:
    before: Results
    after: Results
    threshold: float
    changes: Changes

    @property
    def broken(self) -> list[ResultCell]:
        """Cells that the second sweep tried to measure and could not."""
        return [cell for cell in self.changes.gone if _failed(cell, self.after)]

    def regressed(self) -> bool:
        """For CI. A comparison that could not have failed is an error and not a pass."""
        if self.changes.regressions or self.broken:
            return True
        comparisons = self.changes.comparisons
        unlike = [d for each in comparisons for d in each.withheld if d.aspect in (*EXPECTABLE, EMULATION)]
        if unlike:
            aspect = unlike[0].aspect
            raise SealbenchError(
                f"the sweeps cannot be judged: {unlike[0].text}",
                "run both alike" + ("" if aspect == EMULATION else f", or add `--expect {aspect}`"),
            )
        if not any(each.outcome for each in comparisons):
            raise SealbenchError(
                "the sweeps share no cell that gets a verdict",
                "run the same plan twice, with two rounds or more",
            )
        return False


def _failed(cell: ResultCell, after: Results) -> bool:
    workload, scenario, metric, _ = cell.figure
    tried = [t for t in after.trials if (t.workload, t.target, t.control) == (workload, cell.target, False)]
    if tried and not any(trial.valid for trial in tried):
        return True
    # It is kept only where the client happens to be the limit.
    if metric == CPU_PER_REQUEST:
        return False
    return any(m.scenario == scenario and metric in m.absent for trial in tried for m in trial.measurements)


def side_by_side(before: Results, after: Results, rules: Rules, selection: ReportFilter) -> SideBySide:
    selection = selection.checked(Study.of([before, after]))

    def wanted(cell: ResultCell) -> bool:
        return selection.has_cell(cell) and selection.tabulates(cell.figure.metric, cell.headline)

    return SideBySide(
        before, after, rules.margin, changes(Study.of([before]), Study.of([after]), rules, wanted)
    )


def compare_document(pair: SideBySide) -> Document:
    found = pair.changes
    flags = [flag for each in found.comparisons for flag in each.marks]
    changed: list[tuple[str, ...]] = [
        (key, old or "-", new or "-")
        for key, old, new in provenance_changes(pair.before.record, pair.after.record)
    ]
    broken = pair.broken
    missing = [(cell, "B failed to measure it" if cell in broken else "only in A") for cell in found.gone]
    missing += [(cell, "only in B") for cell in found.new]
    judged = sum(bool(each.outcome) for each in found.comparisons)
    none = f"None found, with a verdict for {judged} of {numbers.count(len(found.comparisons), 'cell')}."
    sections = [
        _figures(pair),
        ReportSection("Not compared", notes=[f"{_name(cell)}: {reason}" for cell, reason in missing]),
        ReportSection(
            "Provenance",
            columns=(Column("what changed"), Column("A"), Column("B")),
            groups=[Group("", changed)],
            notes=[] if changed else ["Nothing changed."],
        ),
        ReportSection(
            "Regressions",
            notes=[*map(_regression, found.regressions), *map(_name, broken)] or [none],
        ),
    ]
    return Document(
        f"A: {pair.before.path}, B: {pair.after.path}", wording.mark_warnings(flags), tidy(sections)
    )


def _name(cell: ResultCell) -> str:
    return f"{wording.figure_name(cell.figure)} on {cell.target}"


def _regression(comparison: Comparison) -> str:
    flags = "".join(f" ({mark})" for mark in comparison.marks)
    return f"{_name(comparison.cell)}: B is {ratio_texts(comparison)[0]} times A{flags}"


def _figures(pair: SideBySide) -> ReportSection:
    footnotes, groups = Footnotes(), []
    for _, members in groupby(pair.changes.comparisons, key=lambda each: each.cell.figure):
        same_figure = list(members)
        title = wording.figure_title([each.cell for each in same_figure])
        groups.append(Group(title, [_line(each, footnotes) for each in same_figure]))
    numeric = (Column(title, numeric=True) for title in ("n", "A", "B", "B / A", "interval"))
    columns = (Column("target"), *numeric, Column("verdict"), Column("notes"))
    lead = (
        f"Welch intervals at {pair.changes.confidence * 100:.5g}%, so that all of them hold together at 95%. "
        f"A verdict needs a change of more than {numbers.share(pair.threshold)}."
    )
    return ReportSection("Figures", lead, columns, groups, footnotes.lines())


def _line(comparison: Comparison, footnotes: Footnotes) -> tuple[str, ...]:
    sides = (comparison.baseline, comparison.cell)
    flags = unique(flag for side in sides for flag in (*side.flags, *quality_flags(side.observations)))
    return (
        comparison.cell.target,
        ",".join(str(len(side.observations)) for side in sides),
        *(mean_texts(side)[0] for side in sides),
        *ratio_texts(comparison),
        wording.comparison_remarks(comparison, footnotes, flags),
    )


def compare_json(pair: SideBySide) -> str:
    found = pair.changes
    rows = [
        data.cell_record(each.cell)
        | {"n_a": len(each.baseline.observations), "n_b": len(each.cell.observations)}
        | {"mean_a": each.baseline.mean.value, "mean_b": each.cell.mean.value}
        | data.comparison_record(each)
        for each in found.comparisons
    ]
    changed = provenance_changes(pair.before.record, pair.after.record)
    return data.to_json(
        {
            "rows": rows,
            "threshold": pair.threshold,
            "confidence": found.confidence,
            "regressions": len(found.regressions) + len(pair.broken),
            "only_in_a": list(map(data.cell_record, found.gone)),
            "only_in_b": list(map(data.cell_record, found.new)),
            "provenance": [{"key": key, "a": old, "b": new} for key, old, new in changed],
        }
    )
