"""`runner report`, `runner export` and `runner compare`."""

import logging
import math
import sys
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sealbench.cli.output import split_names
from sealbench.model.errors import SealbenchError, unknown

log = logging.getLogger(__name__)

if TYPE_CHECKING:
    from sealbench.analysis.comparison import Rules
    from sealbench.report.gate import Gate
    from sealbench.report.selection import ReportFilter

Names = list[str] | None
Workloads = Annotated[Names, typer.Option("--workload", metavar="W,..", help="Only these workloads.")]
Targets = Annotated[Names, typer.Option("--target", metavar="T,..", help="Only these targets.")]
Scenarios = Annotated[Names, typer.Option("--scenario", metavar="S,..", help="Only these scenarios.")]
Metrics = Annotated[Names, typer.Option("--metric", metavar="M,..", help="Only these metrics.")]
AllMetrics = Annotated[bool, typer.Option("--all", help="Every metric and every table.")]
Expected = Annotated[
    Names,
    typer.Option(
        "--expect", metavar="WHAT,..", help="What the sides are meant to differ in, such as root-digest."
    ),
]
Baseline = Annotated[str | None, typer.Option(metavar="TARGET", help="Compare every target with this.")]
Strict = Annotated[
    bool, typer.Option("--strict", help="Also exit 1 for a cell that is missing or too noisy.")
]
IncludeOwn = Annotated[
    bool, typer.Option("--include-own", help="Keep your own values, and what your programs printed.")
]
Output = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file.")]


def report(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[DIR]...", help="Merged; by default the newest in results/."),
    ] = None,
    baseline: Baseline = None,
    form: Annotated[
        Literal["table", "md", "csv", "json", "latex", "html"] | None,
        typer.Option("--format", help="By default what the name of --output suggests, or else a table."),
    ] = None,
    output: Output = None,
    workloads: Workloads = None,
    targets: Targets = None,
    scenarios: Scenarios = None,
    metrics: Metrics = None,
    by_scenario: Annotated[
        bool, typer.Option("--by-scenario", help="Add each scenario's figures, however many there are.")
    ] = False,
    all_metrics: AllMetrics = False,
    margin: Annotated[str, typer.Option(metavar="SHARE", help="A smaller difference counts as none.")] = "2%",
    expected: Expected = None,
    prices: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Add costs from this price file.")
    ] = None,
    speed: Annotated[
        Names,
        typer.Option(
            "--speed-factor", metavar="NAME=F|kernels", help="Remove a host's CPU speed from rates and times."
        ),
    ] = None,
    plots: Annotated[Path | None, typer.Option(metavar="DIR", help="Also save the plots here.")] = None,
    plot_formats: Annotated[
        Names, typer.Option("--plot-format", metavar="F,..", help="Of svg, pdf and png; by default all.")
    ] = None,
    plot_kinds: Annotated[
        Names, typer.Option("--plot", metavar="P,..", help="Only these plots, such as overview or scaling.")
    ] = None,
    plot_widths: Annotated[
        Names,
        typer.Option("--plot-width", metavar="W,..", help="Of single and double column; by default both."),
    ] = None,
    include_flawed: Annotated[
        bool,
        typer.Option("--include-flawed", help="Show invalid trials' figures, marked and without verdicts."),
    ] = False,
    budget: Annotated[
        str | None,
        typer.Option("--fail-over", metavar="SHARE", help="Exit 1 when an overhead is above this."),
    ] = None,
    strict: Strict = False,
    include_own: IncludeOwn = False,
) -> None:
    """Print the answer, from results folders or archives."""
    from sealbench.analysis.prices import read_prices
    from sealbench.report import formats, model
    from sealbench.report.gate import budget_gate

    options = model.Options(
        baseline=baseline,
        rules=_rules("--margin", margin, expected),
        selection=_selection(
            workloads, targets, scenarios, metrics, every=all_metrics, by_scenario=by_scenario
        ),
        prices=read_prices(prices) if prices else None,
        speed=tuple(speed or ()),
        include_flawed=include_flawed,
    )
    if strict and budget is None:
        raise SealbenchError("--strict needs a budget to be strict about", "add --fail-over 30%")
    limit = None if budget is None else _share("--fail-over", budget, below=math.inf)
    plot_choices = {"--plot-format": plot_formats, "--plot": plot_kinds, "--plot-width": plot_widths}
    if not plots and (flag := next((flag for flag, names in plot_choices.items() if names), None)):
        raise SealbenchError(f"{flag} needs a folder for the plots", "add --plots DIR")
    chosen_form, stored = form or formats.suggested_by(output), model.read_folders(folders or [])
    built = model.build_report(formats.fit_for(chosen_form, stored, include_own=include_own), options)
    if plots:
        from sealbench.report.plots import save_plots

        is_fit = include_own or chosen_form != "table"
        drawn = (
            built
            if is_fit
            else model.build_report(formats.fit_for("plot", stored, include_own=False), options)
        )
        saved = save_plots(drawn, plots, *map(split_names, plot_choices.values()))
        log.info(f"saved {saved[0]}" if len(saved) == 1 else f"saved {len(saved)} files in {plots}")
    gate = None if limit is None else budget_gate(built, limit, strict)
    _write(formats.render_report(built, chosen_form, gate), output)
    if gate:
        _exit_by(gate)


def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.")],
    form: Annotated[Literal["csv", "json"] | None, typer.Option("--format", help="By default csv.")] = None,
    output: Output = None,
    include_own: IncludeOwn = False,
) -> None:
    """Print every sample of a results folder, valid or not."""
    from sealbench.report import data, formats, model, wording
    from sealbench.store import ResultsFolder

    (results,) = formats.fit_for("csv", [ResultsFolder(folder).read()], include_own=include_own)
    for warning in (*model.unfinished([results]), *wording.damage_warnings([results])):
        log.warning(warning)
    records = data.sample_records(results.trials)
    as_json = (form or formats.suggested_by(output)) == "json"
    _write(data.to_json(records) if as_json else data.to_csv(data.SAMPLE_KEYS, records), output)


def compare(
    before: Annotated[Path, typer.Argument(metavar="A", help="The earlier results folder.")],
    after: Annotated[Path, typer.Argument(metavar="B", help="The later one.")],
    threshold: Annotated[
        str, typer.Option(metavar="SHARE", help="A smaller change is no regression.")
    ] = "2%",
    fail: Annotated[bool, typer.Option("--fail-on-regression", help="Exit 1 when B is worse.")] = False,
    overhead: Annotated[
        bool, typer.Option("--overhead", help="Compare each target's ratio to its baseline, not its figures.")
    ] = False,
    baseline: Baseline = None,
    strict: Strict = False,
    form: Annotated[Literal["table", "md", "json", "latex"], typer.Option("--format")] = "table",
    output: Output = None,
    workloads: Workloads = None,
    targets: Targets = None,
    scenarios: Scenarios = None,
    metrics: Metrics = None,
    all_metrics: AllMetrics = False,
    expected: Expected = None,
    include_own: IncludeOwn = False,
) -> None:
    """Set two sweeps side by side, with what changed in their provenance."""
    from sealbench.report.compare import compare_document, compare_json, side_by_side
    from sealbench.report.formats import LAYOUTS, fit_for
    from sealbench.sharing.results import alike
    from sealbench.store import ResultsFolder

    rules = _rules("--threshold", threshold, expected)
    selection = _selection(workloads, targets, scenarios, metrics, every=all_metrics)
    if baseline and not overhead:
        raise SealbenchError("--baseline has no effect on the figures themselves", "add --overhead")
    stored = alike([ResultsFolder(path).read() for path in (before, after)])
    first, second = fit_for(form, stored, include_own=include_own)
    pair = side_by_side(first, second, rules, selection, overhead=overhead, baseline=baseline)
    gate = pair.gate(strict)
    _write(
        compare_json(pair, gate) if form == "json" else LAYOUTS[form](compare_document(pair, gate)), output
    )
    if fail or strict:
        _exit_by(gate)


def _exit_by(gate: "Gate") -> None:
    from sealbench.report.document import printable

    status, reason = gate.outcome
    if status == "error":
        raise gate.refusal
    log.info(printable(f"{status}: {reason}"))
    if status == "fail":
        raise typer.Exit(1)


def _share(flag: str, text: str, below: float = 1) -> float:
    """A bare `30` is refused, since it may be meant as a percentage."""
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share < (below if text.endswith("%") else 1):
        wanted = "a share below 100%" if below == 1 else "a share"
        raise SealbenchError(f"{flag}: '{text}' is not {wanted}", "write it like 5% or 0.05")
    return share


def _rules(flag: str, share: str, expected: Names) -> "Rules":
    from sealbench.analysis.comparability import EXPECTABLE
    from sealbench.analysis.comparison import Rules

    for name in split_names(expected):
        if name not in EXPECTABLE:
            raise unknown("difference", name, EXPECTABLE, "--expect")
    return Rules(_share(flag, share), expected=frozenset(split_names(expected)))


def _selection(*names: Names, every: bool, by_scenario: bool = False) -> "ReportFilter":
    from sealbench.report.selection import ReportFilter

    workloads, targets, scenarios, metrics = (tuple(split_names(each)) for each in names)
    return ReportFilter(workloads, targets, scenarios, metrics, every, by_scenario)


def _write(text: str, output: Path | None) -> None:
    from sealbench.store.folder import RECORD_FILE, TRIALS_FILE
    from sealbench.store.writing import replace_files

    if output is None:
        sys.stdout.write(text)
        return
    file = output.resolve()
    if file.name in (RECORD_FILE, TRIALS_FILE) and (file.parent / RECORD_FILE).exists():
        raise SealbenchError(f"{output} is part of a sweep's record", "choose another name for --output")
    if file.is_file() and zipfile.is_zipfile(file):
        raise SealbenchError(f"{output} is an archive", "choose another name for --output")
    output.parent.mkdir(parents=True, exist_ok=True)
    replace_files({output: text.encode()})
    log.info(f"wrote {output}")
