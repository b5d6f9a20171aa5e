"""Figures that go into a paper as they are: at a column's width, without a title, and legible in grey."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sealbench.analysis import intervals
from sealbench.analysis.cells import ResultCell, unique
from sealbench.analysis.intervals import Estimate
from sealbench.analysis.overheads import is_work
from sealbench.analysis.scenarios import RATE, coordinates, magnitude, without
from sealbench.model.trial import CLIENT_BOUND
from sealbench.report.approaches import by_approach
from sealbench.report.model import StudyReport
from sealbench.report.plots import canvas
from sealbench.report.plots.canvas import Palette, Plot
from sealbench.report.plots.overheads import drawn_slowdown, way_of

# In inches, as ACM's and IEEE's two-column formats have them.
WIDTHS = {"single": 3.3, "double": 7.0}
STYLE: Any = {
    "font.size": 8,
    "legend.fontsize": 7,
    "xtick.labelsize": 7,
    "ytick.labelsize": 8,
    "lines.markersize": 4.5,
}
_DASHES = ("-", "--", ":", "-.")
_ROW, _LEGEND_ROW, _INCHES_FOR_A_LETTER = 0.14, 0.15, 0.056
_AXIS_NAMES = {"vcpus": "vCPUs"}


def _figure(width: float, height: float, labels: Sequence[str]) -> tuple[Figure, int]:
    """With room for a legend of so many columns."""
    columns = max(1, int(width / (0.55 + _INCHES_FOR_A_LETTER * max(map(len, labels)))))
    rows = -(-sum(1 + label.count("\n") for label in labels) // columns)
    return Figure(figsize=(width, height + _LEGEND_ROW * rows), layout="constrained"), columns


def _label(text: str, flags: Sequence[str], width: float) -> str:
    return "\n".join(textwrap.wrap(canvas.label(text, flags), int((width - 0.6) / _INCHES_FOR_A_LETTER)))


def _legend(figure: Figure, axes: Axes, columns: int) -> None:
    # Each label's first space is there to keep a name that begins with an underscore.
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(
        handles, [each[1:] for each in labels], loc="outside upper center", ncols=columns, handletextpad=0.4
    )


def overview(report: StudyReport, palette: Palette, width: float) -> Iterator[tuple[str, Plot]]:
    """Every workload by target, each normalised to its baseline."""
    shown = [
        (each, each.overhead, slowdown)
        for each in by_approach(report.decisions)
        if each.overhead and (slowdown := drawn_slowdown(each.overhead))
    ]
    if not shown:
        return
    workloads = unique(each.workload for each, _, _ in shown)
    flags = defaultdict[tuple[str, str], list[str]](list)
    for each, overhead, _ in shown:
        flags[each.target, each.baseline or ""] += overhead.marks
    pairs = list(flags)
    labels = [_label(" vs ".join(map(canvas.short, pair)), flags[pair], width) for pair in pairs]
    figure, columns = _figure(width, 0.55 + _ROW * len(workloads) * (len(pairs) + 0.8), labels)
    axes = figure.add_subplot(xscale="log")
    for index, (pair, label) in enumerate(zip(pairs, labels, strict=True)):
        colour, marker = palette.colour(pair[0]), canvas.MARKERS[index % len(canvas.MARKERS)]
        axes.plot([], [], marker, color=colour, label=f" {label}")
        for each, overhead, slowdown in (
            item for item in shown if (item[0].target, item[0].baseline) == pair
        ):
            height = workloads.index(each.workload) + (index - (len(pairs) - 1) / 2) / (len(pairs) + 0.8)
            if overhead.bound:
                canvas.arrow(axes, (slowdown.value, height), (way_of(overhead.bound), 0), colour)
            canvas.whisker(axes, slowdown, height, colour)
            axes.plot(
                slowdown.value,
                height,
                marker,
                color=colour,
                mfc=colour if overhead.verdict or overhead.bound else "white",
            )
    for row in range(1, len(workloads), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#000000", alpha=0.05, linewidth=0)
    axes.axvline(1, color=canvas.INK, linewidth=0.8)
    axes.set_yticks(range(len(workloads)), [canvas.short(name) for name in workloads])
    axes.tick_params(axis="y", length=0)
    arrows = any(overhead.bound for _, overhead, _ in shown)
    limits = canvas.slowdown_limits((slowdown for *_, slowdown in shown), report.rules.margin, arrows)
    hollow = any(not (overhead.verdict or overhead.bound) for _, overhead, _ in shown)
    axes.set(
        xlim=limits,
        ylim=(len(workloads) - 0.5, -0.5),
        xlabel="slowdown (95% CI" + "; hollow: no verdict" * hollow + ")",
    )
    canvas.overhead_ticks(axes.xaxis)
    _legend(figure, axes, columns)
    yield "", Plot("Slowdown of each target against its baseline", "Bars are 95% intervals.", figure)


def scaling(report: StudyReport, palette: Palette, width: float) -> Iterator[tuple[str, Plot]]:
    """A headline against each parameter that takes several numbers, and below it the ratio of each step."""
    series = defaultdict[tuple[str, ...], dict[str, list[ResultCell]]](lambda: defaultdict(list))
    for cell in (row.cell for row in report.rows if is_work(row)):
        what = cell.figure
        for key, value in coordinates(what.scenario).items():
            if key != RATE and magnitude(value) is not None:
                series[what.workload, without(what.scenario, [key]), what.metric, key][cell.target].append(
                    cell
                )
    for (workload, scenario, metric, key), targets in series.items():
        sizes = unique(coordinates(cell.figure.scenario)[key] for cells in targets.values() for cell in cells)
        if len(sizes) > 1:
            figure = _scaling(
                targets, key, sorted(sizes, key=lambda size: magnitude(size) or 0), palette, width
            )
            title = f"{workload} {scenario}: {metric} against {key}"
            yield (
                f"{workload}-{scenario}-{key}",
                Plot(title, "Below is each step's ratio to the size before.", figure),
            )


def _scaling(
    targets: dict[str, list[ResultCell]], key: str, sizes: list[str], palette: Palette, width: float
) -> Figure:
    labels = [
        _label(canvas.short(name), [f for cell in cells for f in cell.flags], width)
        for name, cells in targets.items()
    ]
    figure, columns = _figure(width, 2.7, labels)
    above, below = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    for index, (target, cells) in enumerate(targets.items()):
        look: Any = {"color": palette.colour(target), "marker": canvas.MARKERS[index % len(canvas.MARKERS)]}
        # Side by side, so that intervals do not hide each other.
        shift = 0.25 * (index - (len(targets) - 1) / 2) / len(targets)
        places = [sizes.index(coordinates(cell.figure.scenario)[key]) + shift for cell in cells]
        means = [cell.mean for cell in cells]
        above.plot(
            places,
            [each.value for each in means],
            ls=_DASHES[index % len(_DASHES)],
            lw=1,
            label=f" {labels[index]}",
            **look,
        )
        for place, cell in zip(places, cells, strict=True):
            _point(above, place, cell.mean, look, hollow=CLIENT_BOUND in cell.flags)
        for (start, smaller), (end, larger) in pairwise(zip(places, cells, strict=True)):
            if round(end - start) == 1 and (
                step := intervals.ratio(larger.observations, smaller.observations)
            ):
                _point(
                    below, end, step.estimate, look, hollow=CLIENT_BOUND in (*smaller.flags, *larger.flags)
                )
    measured = cells[0].figure
    limited = any(CLIENT_BOUND in cell.flags for each in targets.values() for cell in each)
    above.set(ylim=(0, None), ylabel=canvas.short(measured.metric))
    canvas.unit_ticks(above.yaxis, measured.unit)
    below.axhline(1, color=canvas.INK, linewidth=0.8)
    below.set(
        ylabel="ratio to the\nsize before",
        xlabel=_AXIS_NAMES.get(key, canvas.short(key)) + " (hollow: client-bound)" * limited,
    )
    below.set_xticks(range(len(sizes)), sizes)
    canvas.tick_with(below.yaxis, lambda value: f"{value:g}x")
    for axes in (above, below):
        axes.grid(axis="y")
    figure.align_ylabels()
    _legend(figure, above, columns)
    return figure


def _point(axes: Axes, place: float, estimate: Estimate, look: dict[str, Any], *, hollow: bool) -> None:
    if estimate.interval:
        axes.plot((place, place), estimate.interval, color=look["color"], linewidth=0.9, marker="_")
    axes.plot(place, estimate.value, mfc="white" if hollow else look["color"], **look)
