"""One LaTeX table of workloads by targets, which fits one column of a paper at its own size."""

import re
from collections.abc import Iterator, Mapping, Sequence

from sealbench.analysis.cells import unique
from sealbench.analysis.comparison import marks
from sealbench.analysis.overheads import Overhead
from sealbench.report import numbers
from sealbench.report.approaches import by_approach
from sealbench.report.client_limits import bound_overhead
from sealbench.report.document import printable
from sealbench.report.latex import escape
from sealbench.report.model import StudyReport
from sealbench.report.results import missing_section

LABEL = "tab:sealbench"
# More targets go into further blocks below.
_TARGETS_ACROSS = 3
_LONGEST_PIECE = 10
_RELATIONS = {">=": r"\geq", "<=": r"\leq"}
_NO_VERDICT = r"^\dagger"

# A target and its baseline.
Pair = tuple[str, str]


def paper_table(report: StudyReport) -> str | None:
    """None where no target has a ratio to a baseline."""
    cells = {
        (each.workload, (each.target, each.baseline)): each.overhead
        for each in by_approach(report.decisions)
        if each.baseline and each.overhead
    }
    if not cells:
        return None
    pairs = list(dict.fromkeys(pair for _, pair in cells))
    across = min(_TARGETS_ACROSS, len(pairs))
    lines = [
        r"% Needs \usepackage{booktabs}.",
        *(f"% {printable(note)}" for note in missing_section(report).notes),
        *(r"\begin{table}[t]", r"\centering\footnotesize\setlength{\tabcolsep}{3pt}"),
        rf"\caption{{{_caption(report, list(cells.values()))}}}",
        rf"\label{{{LABEL}}}",
        rf"\begin{{tabular}}{{@{{}}l{'r' * across}@{{}}}}",
    ]
    for start in range(0, len(pairs), across):
        lines += [r"\midrule" if start else r"\toprule", *_block(pairs[start : start + across], cells)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


def _caption(report: StudyReport, overheads: Sequence[Overhead]) -> str:
    """The table will be copied without the report, so it carries the warnings."""
    parts = [r"Slowdown against each target's baseline, with 95\% confidence intervals."]
    if any(not each.verdict and not each.bound for each in overheads):
        parts.append(r"$\dagger$: no verdict, as the sides differ otherwise or have one trial.")
    warned = [
        f"Includes {mark} figures." for mark in marks(*(mark for each in overheads for mark in each.marks))
    ]
    warned += map(str, report.unfinished)
    return " ".join([*parts, *(rf"\textbf{{{escape(text)}}}" for text in warned)])


def _block(pairs: Sequence[Pair], cells: Mapping[tuple[str, Pair], Overhead]) -> Iterator[str]:
    headings = (
        _boxed(rf"{_breakable(target)}\\vs.\ {_breakable(baseline)}", "b", "left")
        for target, baseline in pairs
    )
    yield from (" & ".join(["workload", *headings]) + r" \\", r"\midrule")
    for workload in unique(name for name, pair in cells if pair in pairs):
        row = (_cell(cells.get((workload, pair))) for pair in pairs)
        yield " & ".join([_boxed(_breakable(workload), "t", "right"), *row]) + r" \\[2pt]"


def _boxed(text: str, position: str, ragged: str) -> str:
    return rf"\parbox[{position}]{{0.23\columnwidth}}{{\ragged{ragged} {text}\strut}}"


def _breakable(name: str) -> str:
    pieces = re.findall(rf"\S[^\s+:@/-]{{0,{_LONGEST_PIECE - 1}}} ?", name, re.DOTALL)
    return r"\allowbreak{}".join(escape(piece) + " " * piece.endswith(" ") for piece in pieces)


def _cell(overhead: Overhead | None) -> str:
    if overhead and overhead.bound:
        text = bound_overhead(overhead.bound)
        return rf"${{{_RELATIONS[text[:2]]}}}{text[2:-1]}\times$"
    if not overhead or not (slowdown := overhead.slowdown):
        return "--"
    value = rf"${numbers.factor_digits(slowdown.value)}\times{'' if overhead.verdict else _NO_VERDICT}$"
    span = "--".join(map(numbers.factor_digits, slowdown.interval or ()))
    return _boxed(value + (rf"\\{{\scriptsize {span}$\times$}}" if span else ""), "t", "left")
