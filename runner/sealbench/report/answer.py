"""The answer: for each workload, what a target costs against its baseline and how much code it trusts."""

import shlex

from sealbench.analysis.baselines import parse_target
from sealbench.analysis.cells import unique
from sealbench.analysis.comparability import EMULATION, EXPECTABLE, LOST_TRIALS, Difference
from sealbench.analysis.decisions import Decision
from sealbench.analysis.overheads import Overhead
from sealbench.model.trial import CLIENT_BOUND, EMULATED
from sealbench.report import numbers
from sealbench.report.client_limits import bound_overhead
from sealbench.report.document import ReportSection
from sealbench.report.model import StudyReport


def answer_section(report: StudyReport) -> ReportSection:
    workloads = unique(
        [*(each.workload for each in report.decisions), *(trial.workload for trial in report.trials)]
    )
    return ReportSection(
        "Answer", notes=[f"{name}: {text}" for name in workloads for text in _sentences(report, name)]
    )


def _is_confidential(target: str) -> bool:
    return bool((parsed := parse_target(target)) and parsed.confidential)


def _sentences(report: StudyReport, workload: str) -> list[str]:
    """Of the TEE targets where there are any. Those without an answer share a sentence for each cause."""
    measured = {each.target: each for each in report.decisions if each.workload == workload}
    tried = unique(trial.target for trial in report.trials if trial.workload == workload)
    tried = tuple(
        target
        for target in report.study.targets
        if target in tried and report.selection.has(workload, target)
    )
    compared = [target for target in tried if target not in measured or measured[target].baseline]
    answers, unanswered = [], dict[str, list[str]]()
    for target in list(filter(_is_confidential, tried)) or compared or tried:
        decision = measured.get(target)
        obstacle = _obstacle(decision, report) if decision else "no trial was valid: fix the cause below"
        if obstacle:
            unanswered.setdefault(obstacle, []).append(target)
        elif decision and decision.overhead:
            answers.append(_answer(decision, decision.overhead, report))
    return [*answers, *(f"no answer for {', '.join(names)}, as {why}." for why, names in unanswered.items())]


def _answer(decision: Decision, overhead: Overhead, report: StudyReport) -> str:
    marks = f" ({', '.join(overhead.marks)})" if overhead.marks else ""
    text = f"{decision.target}{marks} takes {_slowdown(overhead, decision.baseline, report)}"
    starts = [row.comparison for row in decision.rows if row.cell.figure.metric == "time_to_ready"]
    if len(starts) == 1 and starts[0] and starts[0].slowdown and starts[0].verdict in ("better", "worse"):
        text += f", starts in {numbers.factor_with_span(starts[0].slowdown)} the time"
    if decision.trusted_code:
        host = " besides the host" if decision.trusts_host else ""
        text += f", and trusts {numbers.quantity(decision.trusted_code, 'B')} of code{host}"
    target = parse_target(decision.target)
    # A cloud VM's twin is on another host.
    if target and target.confidential and (other := parse_target(decision.baseline or "")):
        is_twin = (other.runtime, other.tunings, other.confidential) == (
            target.runtime,
            target.tunings,
            False,
        )
        text += "" if is_twin else f"; for the cost of the TEE alone, compare it with {target.twin}"
    return f"{text}."


def _slowdown(overhead: Overhead, baseline: str | None, report: StudyReport) -> str:
    if bound := overhead.bound:
        least = "at least" if bound.direction == "worse" else "at most"
        return f"{least} {bound_overhead(bound)[2:]} as long as {baseline} (the client limited one side)"
    assert overhead.slowdown
    meaning = {
        "same": f", the same within {numbers.share(report.rules.margin)}",
        "inconclusive": ", inconclusive: run more rounds",
    }.get(overhead.verdict or "", "")
    ratio, span = numbers.factor(overhead.slowdown.value), numbers.factor_span(overhead.slowdown)
    return f"{ratio} as long as {baseline} ({span}{meaning}{_spread(overhead)})"


def _spread(overhead: Overhead) -> str:
    """A mean over scenarios is in no row of the table, and may hide a much worse one."""
    slowdowns = {each.cell.figure: each.slowdown.value for each in overhead.used if each.slowdown}
    if len(scenarios := {figure.scenario for figure in slowdowns}) <= 1:
        return ""
    worst = max(slowdowns, key=slowdowns.__getitem__)
    text = f"; the mean of {len(scenarios)} scenarios"
    if overhead.slowdown and slowdowns[worst] > (overhead.slowdown.high or 0):
        text += f", at worst {numbers.factor(slowdowns[worst])} in {worst.scenario}"
    return text


def _obstacle(decision: Decision, report: StudyReport) -> str | None:
    """Why there is no answer, and the one change that would give one."""
    overhead, target = decision.overhead, parse_target(decision.target)
    if not decision.baseline:
        twin = str(target.twin) if target and target.confidential else None
        lacking = {gap.target for gap in report.unavailable if gap.workload == decision.workload}
        lacking |= {each.target for each in report.trials if each.workload == decision.workload}
        lacking -= {each.target for each in report.decisions if each.workload == decision.workload}
        if twin in lacking or (lacking and not twin):
            return "there is nothing to compare with: fix the cause below"
        other = twin or "a second target"
        return f"there is nothing to compare with: add {other} to --target"
    if not any(row.comparison for row in decision.rows):
        return f"{decision.baseline} has no valid trial: fix the cause below"
    if overhead is None:
        return (
            "no scenario shows how fast the work is done: run one without a fixed rate, or drop the filters"
        )
    if overhead.bound:
        return None
    if overhead.withheld:
        # Nothing else helps while an emulated guest is compared with a process.
        first = min(overhead.withheld, key=lambda each: each.aspect != EMULATION)
        return f"{first.text}: {_remedy(first, decision, report)}"
    if not overhead.slowdown or not overhead.slowdown.interval:
        return "one trial gives no interval: run it with --rounds 5"
    return None


def _remedy(difference: Difference, decision: Decision, report: StudyReport) -> str:
    if difference.aspect == EMULATION:
        guests = unique(
            each.target for each in report.decisions if each.trials[0].conditions.accelerator == "tcg"
        )
        return f"report with --baseline {guests[0]}" if len(guests) > 1 else "use a host with KVM"
    if difference.aspect == CLIENT_BOUND:
        in_vm = any(trial.conditions.client == "vm" and EMULATED in trial.flags for trial in decision.trials)
        return "add --client host" if in_vm else "give the client more cores, or the target fewer"
    if difference.aspect == LOST_TRIALS:
        return f"run `runner sweep --resume {shlex.quote(str(report.study.sources[0].path))} --retry-failed`"
    if difference.aspect in EXPECTABLE:
        return f"make it equal, or report with --expect {difference.aspect}"
    return "see the table's notes"
