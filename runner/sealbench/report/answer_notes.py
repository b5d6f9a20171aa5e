"""What a figure in the answer's table does not say by itself."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sealbench.analysis.comparability import EMULATION
from sealbench.analysis.comparison import Comparison
from sealbench.analysis.overheads import Overhead
from sealbench.analysis.standings import Contrast
from sealbench.report import client_limits, numbers, wording
from sealbench.report.model import StudyReport
from sealbench.report.obstacles import obstacle

SEE_NOTE, INCONCLUSIVE = "*", "?"
# A scenario this far from the mean is named even if it agrees with the mean's verdict.
_FAR = 1.25
_MOST_NAMED = 3


class Caveat(NamedTuple):
    text: str
    remedy: str = ""


def caveats(contrast: Contrast, report: StudyReport) -> Iterator[Caveat]:
    overhead, figures = contrast.overhead, report.headlines[contrast.workload].cells
    if why := obstacle(contrast, report):
        yield Caveat(f"no {'verdict' if overhead else 'ratio'}, as {why.cause}", why.remedy)
    if overhead is None:
        return
    if contrast.left_out:
        reasons = wording.merged((reason, figure) for figure, reason in contrast.left_out.items())
        gaps = "; ".join(f"{wording.some_figures(each, figures)}, as {why}" for why, each in reasons.items())
        used = len(overhead.used)
        yield Caveat(f"covers {used} of {used + len(contrast.left_out)} scenarios, and lacks {gaps}")
    if overhead.verdict == "mixed":
        yield Caveat("mixed: the mean shows no difference, but its scenarios do")
    if overhead.outcome and any(each.is_network_bound for each in overhead.used):
        yield Caveat("the host's packet thread was the limit, so the ratio holds for this network path alone")
    if len(overhead.used) == 1 and (cpu := overhead.used[0].cpu_per_request):
        yield Caveat(f"the server's CPU time for a request is {client_limits.cpu_ratio_text(cpu)} as much")


def caveat_notes(
    contrasts: Sequence[tuple[str, Contrast]], report: StudyReport, advice: Mapping[str, str] | None
) -> list[str]:
    """Each text once, with the names of the figures that it holds for.

    What a workload's `advice` says is not repeated. Without advice, as in a paper, there are no remedies.
    """
    workloads = {contrast.workload for _, contrast in contrasts}
    by_workload = wording.merged(
        ((f"{text}: {remedy}" if remedy and advice else text, contrast.workload), name)
        for name, contrast in contrasts
        for text, remedy in caveats(contrast, report)
        if not (advice and remedy and f"{text.partition(', ')[2]}: {remedy}" in advice[contrast.workload])
    )
    by_names = wording.merged(((text, ", ".join(names)), on) for (text, on), names in by_workload.items())
    return [
        f"{SEE_NOTE} {names}{'' if {*own} == workloads else ' on ' + ', '.join(own)}: {text}."
        for (text, names), own in by_names.items()
    ]


def spread_notes(contrasts: Sequence[tuple[str, Contrast]], report: StudyReport) -> list[str]:
    """For each workload, the scenarios that its means hide."""
    hidden = wording.merged(
        (contrast.workload, f"{name} {', '.join(_in_scenario(each, report) for each in apart)}")
        for name, contrast in contrasts
        if (apart := _far_from_the_mean(contrast))
    )
    return [f"{workload}, in single scenarios: {'; '.join(texts)}." for workload, texts in hidden.items()]


def _far_from_the_mean(contrast: Contrast) -> list[Comparison]:
    overhead = contrast.overhead or Overhead(())
    bounds = [each for each in contrast.comparisons if each.bound and each.cell.figure in contrast.left_out]
    of_emulation = any(each.aspect == EMULATION for each in overhead.withheld)
    if len(overhead.used) < 2 or not overhead.slowdown or of_emulation:
        return bounds[:_MOST_NAMED]
    (best, *_, worst), mean = overhead.ranked, overhead.slowdown.value
    named = [each for each in overhead.differing if each.verdict != overhead.verdict]
    named += [worst] if _value(worst) > mean * _FAR else []
    named += [best] if overhead.verdict != "better" and _value(best) * _FAR < min(mean, 1) else []
    return [
        *(part for part in reversed(overhead.ranked) if any(part is each for each in named)),
        *bounds[:_MOST_NAMED],
    ]


def _value(comparison: Comparison) -> float:
    return comparison.slowdown.value if comparison.slowdown else 1.0


def _in_scenario(comparison: Comparison, report: StudyReport) -> str:
    figure = comparison.cell.figure
    value = (
        wording.round_bound(comparison.bound)
        if comparison.bound
        else numbers.round_factor(_value(comparison))
    )
    return f"{value} in {wording.some_figures([figure], report.headlines[figure.workload].cells)}"


def side_metric_notes(report: StudyReport) -> list[str]:
    """Whoever imports a table or defines a figure means it, so a worse one is named, though in no mean."""
    headlines = {_as_shown(row.comparison) for row in report.rows if row.headline and row.comparison}
    worse = [
        row.comparison
        for row in report.rows
        if not row.headline and (row.cell.is_from_table or row.cell.is_own) and not row.cell.figure.is_startup
        if row.comparison and row.comparison.verdict == "worse" and row.comparison.ratio
        # A time for each operation only restates its scenario's rate.
        if _as_shown(row.comparison) not in headlines
    ]
    worse.sort(key=lambda each: (-_value(each), each.cell.figure, each.cell.target))
    named = [
        f"{each.cell.target} against {each.baseline.target} {numbers.round_factor(_value(each))} in "
        + wording.figure_name(each.cell.figure)
        for each in worse[:_MOST_NAMED]
    ]
    more = f"; --all has {len(worse) - len(named)} more" if worse[len(named) :] else ""
    return [f"Worse, and in no mean: {'; '.join(named)}{more}."] if worse else []


def _as_shown(comparison: Comparison) -> tuple[object, ...]:
    figure, factor = comparison.cell.figure, numbers.round_factor(_value(comparison))
    return figure.workload, figure.scenario, comparison.cell.target, comparison.verdict, factor
