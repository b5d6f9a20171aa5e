"""The words for what a client-bound comparison still shows: a bound, or the CPU time per request."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

from sealbench.analysis.bounds import Bound
from sealbench.analysis.comparison import Comparison
from sealbench.analysis.equal_load import LOAD_TOLERANCE, CpuPerRequest
from sealbench.report import numbers

CPU_ROW = "CPU/request"
_CPU_AT_ANY_LOAD = (
    f"{CPU_ROW} is the server's CPU time for one request, each side at its own throughput. A server batches "
    "more under more load, which favours the faster side."
)
_CPU_AT_EQUAL_LOAD = (
    f"{CPU_ROW} is the server's CPU time for one request, while the client held both sides to the same "
    f"throughput, within {LOAD_TOLERANCE:.0%}. Lower is better. It does not give either side's capacity."
)
_BOUND_MEANINGS = {
    "worse": "the client limited only the baseline, so the extra time that the same work takes",
    "better": "the client limited only the target, so the time that it saves on the same work",
}


def bound_meaning(bound: Bound) -> str:
    return f"A bound, from the interval's near end: {_BOUND_MEANINGS[bound.direction]} may be much larger."


def bound_overhead(bound: Bound) -> str:
    return _bound(bound.slowdown, is_least=bound.direction == "worse")


def bound_ratio(bound: Bound) -> str:
    return _bound(bound.ratio, is_least=bound.direction != "worse")


def _bound(value: float, *, is_least: bool) -> str:
    """Rounded towards no difference, so that the printed bound holds too."""
    significant = len(Decimal(numbers.factor_digits(value)).as_tuple().digits)
    context = Context(significant, ROUND_FLOOR if is_least else ROUND_CEILING)
    rounded = float(context.create_decimal(f"{value:.10g}"))
    return f"{'>=' if is_least else '<='}{numbers.factor(rounded)}"


def cpu_meaning(cpu: CpuPerRequest) -> str:
    return _CPU_AT_EQUAL_LOAD if cpu.at_equal_load else _CPU_AT_ANY_LOAD


def cpu_ratio_text(cpu: CpuPerRequest) -> str:
    return numbers.factor_with_span(cpu.ratio.estimate)


def cpu_absence(comparison: Comparison) -> list[str]:
    why = comparison.why_no_cpu_per_request
    return [f"CPU time per request is not compared: {why}."] if why else []


def cpu_notes(comparison: Comparison, place: str = "") -> list[str]:
    """For a table that has no row for it."""
    if cpu := comparison.cpu_per_request:
        return [f"{CPU_ROW}{place} is {cpu_ratio_text(cpu)} the baseline's.", cpu_meaning(cpu)]
    return cpu_absence(comparison)
