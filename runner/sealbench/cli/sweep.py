"""`runner sweep`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from sealbench.cli.options import Hosts, Json, Models, Refresh, Suite, Variant, Workloads
from sealbench.cli.output import split_models, split_names
from sealbench.model.errors import SealbenchError


def _numbers(values: list[str] | None) -> list[float | str]:
    """What is no number is left for the plan to refuse."""
    is_number = re.compile(r"-?[0-9]{0,9}\.?[0-9]{1,9}").fullmatch
    return [
        (float if "." in each else int)(each) if is_number(each) else each for each in split_names(values)
    ]


def sweep(
    plan: Annotated[Path | None, typer.Argument(help="A plan file, or the name of a shipped plan.")] = None,
    workload: Workloads = None,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="T,..", help="Targets, as RUNTIME[:TEE][+TUNING[=VALUE]...][@HOST]."),
    ] = None,
    scenario: Annotated[list[str] | None, typer.Option(metavar="S,..", help="Scenarios to run.")] = None,
    rate: Annotated[
        list[str] | None, typer.Option(metavar="N,..", help="Measure latency at so many requests a second.")
    ] = None,
    limit: Annotated[
        str | None,
        typer.Option(metavar="'p99 <= 50ms'", help="Find the highest rate within it, or check it at --rate."),
    ] = None,
    rounds: Annotated[int | None, typer.Option(metavar="N", help="Fresh starts of each target.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="One short scenario a workload, one round.")] = False,
    client: Annotated[
        str | None, typer.Option(metavar="vm|host|auto", help="Where the load tools run.")
    ] = None,
    hosts: Hosts = None,
    vcpus: Annotated[list[str] | None, typer.Option(metavar="N,..", help="CPUs of each target.")] = None,
    memory: Annotated[
        list[str] | None, typer.Option(metavar="SIZE,..", help="Memory of each target, such as 4G.")
    ] = None,
    guests: Annotated[
        list[str] | None, typer.Option(metavar="N,..", help="Copies of each target that run at once.")
    ] = None,
    model: Models = None,
    variant: Variant = None,
    suite: Suite = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The seed of the trials' order.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The sweep's own new folder.")] = None,
    skip_unavailable: Annotated[
        bool, typer.Option("--skip-unavailable", help="Leave out named targets that cannot run here.")
    ] = False,
    resume: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Finish a sweep that was cut short.")
    ] = None,
    repeat: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Run the sweep of a folder or an archive anew.")
    ] = None,
    html: Annotated[
        bool, typer.Option("--html", help="Also write report.html into the sweep's folder.")
    ] = False,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="With --resume, run the invalid trials again.")
    ] = False,
    slurm: Annotated[bool, typer.Option("--slurm", help="Run each round as an exclusive Slurm job.")] = False,
    shard: Annotated[int | None, typer.Option(hidden=True)] = None,
    refresh: Refresh = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the time and the commands.")] = False,
    as_json: Json = False,
) -> None:
    """Run workloads on targets, round after round, and print the answer."""
    from sealbench.cli import sweeping
    from sealbench.plan.request import make_request
    from sealbench.store import ResultsFolder
    from sealbench.sweep.repeat import repeat_request

    if rate and any(re.search(r"\d,0(?!\.)", each) for each in rate):
        raise SealbenchError("in --rate, a comma separates two rates", "write 1000 for a thousand")
    if rate and any(re.search(r"(?<![\d.])[1-9]\d{0,2}\.\d\d0(?!\d)", each) for each in rate):
        raise SealbenchError("in --rate, a point begins a fraction", "write 1500 or 1.5, and not 1.500")
    flags = {
        "workloads": split_names(workload),
        "targets": split_names(target),
        "scenarios": split_names(scenario),
        "rate": _numbers(rate),
        "limit": limit,
        "rounds": rounds,
        "quick": quick or None,
        "client": client,
        "vcpus": _numbers(vcpus),
        "memory": split_names(memory),
        "guests": _numbers(guests),
        "model": split_models(model),
        "variant": variant,
        "suite": suite,
        "seed": seed,
    }
    has_plan, ending = (
        plan or any(value not in (None, []) for value in flags.values()),
        sweeping.Ending(as_json, html),
    )
    if resume:
        if has_plan or out or refresh or dry_run or repeat:
            raise SealbenchError("--resume takes its plan from the folder", "drop the other flags")
        if shard:
            sweeping.run_shard(resume, shard)
        else:
            sweeping.resume_sweep(resume, hosts, retry_failed, ending)
    elif retry_failed:
        raise SealbenchError("--retry-failed goes with --resume", "add --resume DIR")
    elif repeat:
        others = (value for key, value in flags.items() if key not in ("workloads", "model"))
        if any(value not in (None, []) for value in others) or refresh or slurm:
            raise SealbenchError("--repeat takes its plan from the earlier sweep", "drop the other flags")
        earlier = ResultsFolder(repeat).read()
        request = repeat_request(earlier, plan, split_names(workload), hosts, split_models(model))
        # The plan also names the targets that the earlier sweep could not run.
        skip_unavailable |= bool(earlier.record.unavailable)
        if dry_run:
            sweeping.print_dry_run(request, skip_unavailable, as_json)
        else:
            sweeping.begin(request, out, skip_unavailable, ending, earlier)
    elif dry_run:
        sweeping.print_dry_run(make_request(plan, flags, hosts=hosts), skip_unavailable, as_json)
    else:
        begin = sweeping.begin_on_slurm if slurm else sweeping.begin
        begin(make_request(plan, flags, refresh=refresh, hosts=hosts), out, skip_unavailable, ending)
