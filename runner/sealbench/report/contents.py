"""The sections of a report, in order."""

from collections.abc import Iterable

from sealbench.analysis.control import differs_from_itself
from sealbench.analysis.stopping import misses_precision
from sealbench.report import numbers, summaries, wording
from sealbench.report.costs import cost_section
from sealbench.report.decision import decision_section
from sealbench.report.document import Document, ReportSection
from sealbench.report.gate import Gate
from sealbench.report.model import StudyReport
from sealbench.report.results import missing_section, remarks_section, result_sections, tabulated


def report_document(report: StudyReport, *, narrow: bool = False, gate: Gate | None = None) -> Document:
    """A narrow page has no room for the decision table, and gets the columns that no other table has."""
    sections = [
        *([] if narrow else [decision_section(report)]),
        *result_sections(tabulated(report)),
        *([summaries.footprint_section(report)] if narrow else []),
        *analysis_sections(report, brief=narrow and not report.selection.all_metrics),
        missing_section(report),
        remarks_section(report),
        method_section(report),
        *([gate.section()] if gate else []),
    ]
    return Document(title(report), warnings(report), tidy(sections))


def analysis_sections(report: StudyReport, *, brief: bool = False) -> list[ReportSection]:
    return [
        summaries.summary_section(report),
        summaries.ladder_section(report, brief=brief),
        summaries.control_section(report),
        cost_section(report),
    ]


def tidy(sections: Iterable[ReportSection]) -> list[ReportSection]:
    return [section.without_empty_columns() for section in sections if not section.empty]


def title(report: StudyReport) -> str:
    folders = ", ".join(str(results.path) for results in report.study.sources)
    invalid = sum(not trial.valid for trial in report.trials)
    return f"{folders}: {numbers.count(len(report.trials), 'trial')}, {invalid} invalid"


def warnings(report: StudyReport) -> list[str]:
    flags = [flag for trial in report.trials for flag in trial.flags]
    found = wording.mark_warnings([*flags, *(flag for row in report.rows for flag in row.flags)])
    if report.speeds:
        factors = ", ".join(f"{name} {numbers.factor(f)}" for name, f in report.speeds.factors.items())
        found.append(f"Speed factors, {report.speeds.origin}: {factors}.")
    if len({trial.conditions.cpu_model for trial in report.trials} - {""}) > 1:
        found.append("These trials ran on several CPU models. Compare each TEE's ratio to its own twin.")
    if differs_from_itself(report.controls, report.rules):
        found.append("A baseline differs from itself: see the control before trusting a small difference.")
    if missed := sum(misses_precision(row, report.study) for row in report.rows):
        found.append(f"{numbers.count(missed, 'ratio')} did not reach the precision that the plan asked for.")
    found += [*map(str, report.unfinished), *wording.damage_warnings(report.study.sources)]
    return found if tabulated(report) else [*found, "There is no valid figure to show."]


def method_section(report: StudyReport, *, folded: bool = False) -> ReportSection:
    """`folded` says that the other metrics are there, out of sight."""
    rows = tabulated(report)
    if not rows:
        return ReportSection("Method")
    notes = [
        "n counts fresh starts, and CI is the confidence interval. A ratio is target / baseline, "
        "a geometric mean over rounds. "
        f"Verdicts use a margin of {numbers.share(report.rules.margin)}."
    ]
    if any(len(row.cell.observations) == 1 for row in rows):
        notes.append("One trial gives no interval and no verdict: run more rounds.")
    if any(row.cell.figure.metric.startswith("latency") and wording.correction([row.cell]) for row in rows):
        notes.append("Uncorrected latencies suffer from coordinated omission: they understate stalls.")
    hidden = {row.cell.figure.metric for row in report.rows} - {row.cell.figure.metric for row in rows}
    if hidden and not folded and not report.selection.metrics:
        notes.append(f"Headline metrics only: `runner report --all` shows {len(hidden)} more.")
    return ReportSection("Method", notes=notes)
