"""The formats of a report, by name."""

from collections.abc import Callable
from pathlib import Path

from sealbench.report import data, latex, markdown, terminal
from sealbench.report.contents import report_document
from sealbench.report.document import Document
from sealbench.report.gate import Gate
from sealbench.report.model import StudyReport
from sealbench.report.paper_table import paper_table

LAYOUTS: dict[str, Callable[[Document], str]] = {
    "table": terminal.render,
    "md": markdown.render,
    "latex": latex.render,
}
_SUFFIXES = {".md": "md", ".csv": "csv", ".json": "json", ".tex": "latex", ".html": "html"}


def suggested_by(output: Path | None) -> str:
    return _SUFFIXES.get(output.suffix.lower() if output else "", "table")


def render_report(report: StudyReport, form: str, gate: Gate | None = None) -> str:
    if form == "html":
        # Matplotlib takes a second to import, and only the page needs it.
        from sealbench.report.page import render_page

        return render_page(report, gate)
    wants_more = report.selection.all_metrics or report.selection.metrics or gate or report.prices
    if form == "latex" and not wants_more and (table := paper_table(report)):
        return table
    if form in LAYOUTS:
        return LAYOUTS[form](report_document(report, narrow=form == "table", gate=gate))
    return data.report_json(report, gate) if form == "json" else data.report_csv(report)
