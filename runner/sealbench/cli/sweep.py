"""`runner sweep`."""

import logging
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from sealbench.cli.options import Hosts, Json, Refresh, Suite, Variant, Workloads
from sealbench.cli.output import print_json, split_names
from sealbench.model.errors import SealbenchError

log = logging.getLogger(__name__)

if TYPE_CHECKING:
    from sealbench.model.trial import Gap, Trial
    from sealbench.plan.request import Request
    from sealbench.store import ResultsFolder
    from sealbench.sweep.prepare import Prepared

_INTERRUPTED = 130


def sweep(
    plan: Annotated[Path | None, typer.Argument(help="A plan file, or the name of a shipped plan.")] = None,
    workload: Workloads = None,
    target: Annotated[
        list[str] | None, typer.Option(metavar="T,..", help="Targets, as RUNTIME[:TEE][+TUNING...][@HOST].")
    ] = None,
    scenario: Annotated[list[str] | None, typer.Option(metavar="S,..", help="Scenarios to run.")] = None,
    rounds: Annotated[int | None, typer.Option(metavar="N", help="Fresh starts of each target.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="One short scenario a workload, one round.")] = False,
    client: Annotated[str | None, typer.Option(metavar="vm|host", help="Where the load tools run.")] = None,
    hosts: Hosts = None,
    vcpus: Annotated[int | None, typer.Option(metavar="N", help="CPUs of each target.")] = None,
    memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Memory of each target, such as 4G.")
    ] = None,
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
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="With --resume, run the invalid trials again.")
    ] = False,
    slurm: Annotated[bool, typer.Option("--slurm", help="Run each round as an exclusive Slurm job.")] = False,
    shard: Annotated[int | None, typer.Option(hidden=True)] = None,
    refresh: Refresh = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the trials and their commands.")] = False,
    as_json: Json = False,
) -> None:
    """Run workloads on targets, round after round, and print the table."""
    from sealbench.plan.request import make_request

    flags = {
        "workloads": split_names(workload),
        "targets": split_names(target),
        "scenarios": split_names(scenario),
        "rounds": rounds,
        "quick": quick or None,
        "client": client,
        "vcpus": vcpus,
        "memory": memory,
        "variant": variant,
        "suite": suite,
        "seed": seed,
    }
    if resume:
        if plan or out or refresh or dry_run or any(value not in (None, []) for value in flags.values()):
            raise SealbenchError("--resume takes its plan from the folder", "drop the other flags")
        if shard:
            _run_shard(resume, shard)
        else:
            _resume(resume, hosts, retry_failed, as_json)
    elif retry_failed:
        raise SealbenchError("--retry-failed goes with --resume", "add --resume DIR")
    elif dry_run:
        _print_dry_run(make_request(plan, flags, hosts=hosts), skip_unavailable, as_json)
    elif slurm:
        request = make_request(plan, flags, refresh=refresh, hosts=hosts)
        _begin_on_slurm(request, out, skip_unavailable, as_json)
    else:
        _begin(
            make_request(plan, flags, refresh=refresh, hosts=hosts),
            out,
            skip_unavailable,
            as_json,
        )


def _begin(request: "Request", out: Path | None, skip_unavailable: bool, as_json: bool) -> None:
    from sealbench.store import ResultsFolder
    from sealbench.sweep.prepare import prepare

    if out:
        ResultsFolder.check_unused(out)
    _warn_of_clients(request)
    prepared = prepare(request, ["runner", *sys.argv[1:]], skip_unavailable=skip_unavailable)
    folder = ResultsFolder.create(out, prepared.record)
    _say_gaps(prepared.record.unavailable)
    with folder.claimed():
        _run(prepared, folder, retry_failed=False, as_json=as_json)


def _begin_on_slurm(request: "Request", out: Path | None, skip_unavailable: bool, as_json: bool) -> None:
    from sealbench.commands.slurm import plan_for_slurm
    from sealbench.store import ResultsFolder

    if out:
        ResultsFolder.check_unused(out)
    record = plan_for_slurm(request, ["runner", *sys.argv[1:]], skip_unavailable=skip_unavailable)
    _run_on_slurm(ResultsFolder.create(out, record), as_json)


def _run_on_slurm(folder: "ResultsFolder", as_json: bool) -> NoReturn:
    from sealbench.commands.slurm import run_on_slurm

    try:
        with folder.claimed():
            missing = run_on_slurm(folder)
    except KeyboardInterrupt:
        log.info(f"interrupted: the job is cancelled, and whole rounds are kept; {_go_on(folder)}")
        raise typer.Exit(_INTERRUPTED) from None
    trials = folder.read().trials
    for shard in missing:
        log.info(f"round {shard.round} did not finish: {shard.last_words}")
    if not trials:
        raise SealbenchError("no round finished", _go_on(folder))
    if missing:
        log.info(_go_on(folder))
    _conclude(folder, trials, as_json, complete=not missing)


def _run_shard(path: Path, round: int) -> None:
    from sealbench.cli.progress import sweep_progress
    from sealbench.commands.slurm import Shard
    from sealbench.store import ResultsFolder
    from sealbench.sweep.run import Sweep

    shard = Shard(ResultsFolder(path), round)
    prepared = shard.begin()
    with shard.folder.claimed(), sweep_progress() as progress:
        Sweep(prepared, shard.folder, progress, only_round=round, whole=shard.whole).run()
    shard.mark_done()


def _go_on(folder: "ResultsFolder") -> str:
    return f"go on with: runner sweep --resume {shlex.quote(str(folder.path))}"


def _resume(path: Path, hosts: Path | None, retry_failed: bool, as_json: bool) -> None:
    from sealbench.commands.slurm import is_on_slurm
    from sealbench.store import ResultsFolder
    from sealbench.sweep.resume import prepare_again

    folder = ResultsFolder(path)
    record = folder.read_record()
    if is_on_slurm(record):
        if retry_failed or hosts:
            raise SealbenchError("a sweep on Slurm resumes by whole rounds", "give --resume DIR alone")
        _run_on_slurm(folder, as_json)
    with folder.claimed():
        prepared = prepare_again(folder, hosts)
        # A cell that was given up gets another chance.
        folder.write_record(record.model_copy(update={"unavailable": prepared.record.unavailable}))
        _run(prepared, folder, retry_failed, as_json)


def _run(prepared: "Prepared", folder: "ResultsFolder", retry_failed: bool, as_json: bool) -> None:
    from sealbench.cli.progress import sweep_progress
    from sealbench.sweep.run import Sweep

    stored = {trial.id: trial for trial in folder.read().trials}
    go_on = _go_on(folder)
    try:
        with sweep_progress() as progress:
            running = Sweep(prepared, folder, progress, stored, retry_failed)
            running.run()
    except KeyboardInterrupt:
        log.info(f"interrupted: {len(stored)} finished trials are kept; {go_on}")
        raise typer.Exit(_INTERRUPTED) from None
    except OSError as error:
        raise SealbenchError(
            f"the sweep stopped: {error}", f"{len(stored)} trials are kept; {go_on}"
        ) from None
    _conclude(folder, running.outcomes, as_json)


def _conclude(
    folder: "ResultsFolder", trials: "Sequence[Trial]", as_json: bool, complete: bool = True
) -> NoReturn:
    invalid = sum(not trial.valid for trial in trials)
    if as_json:
        print_json({"dir": str(folder.path), "trials": len(trials), "invalid": invalid})
    else:
        from sealbench.report.terminal import print_report

        print_report([folder.path])
    log.info(f"results are in {folder.path}")
    raise typer.Exit(1 if invalid or not complete else 0)


def _warn_of_clients(request: "Request") -> None:
    from sealbench.testbed.client_place import PLAIN_CLIENT_ADVICE, shared_tee_warning

    for host in dict.fromkeys(cell.host for cell in request.cells if cell.workload.server):
        if warning := shared_tee_warning(host):
            log.warning(f"on {host.name or 'this machine'}, {warning}: {PLAIN_CLIENT_ADVICE}")


def _say_gaps(gaps: "Sequence[Gap]") -> None:
    targets: dict[str, dict[str, None]] = {}
    for gap in gaps:
        targets.setdefault(gap.reason, {})[gap.target] = None
    for reason, names in targets.items():
        workloads = dict.fromkeys(gap.workload for gap in gaps if gap.reason == reason)
        log.info(f"unavailable: {', '.join(names)} ({', '.join(workloads)}): {reason}")


def _print_dry_run(request: "Request", skip_unavailable: bool, as_json: bool) -> None:
    from sealbench.cli.progress import clock, describe
    from sealbench.plan.dry_run import dry_run

    planned, gaps = dry_run(request, skip_unavailable=skip_unavailable)
    seconds = sum(each.seconds for each in planned)
    _say_gaps(gaps)
    _warn_of_clients(request)
    if as_json:
        trials = [
            {
                "workload": each.slot.cell.workload.name,
                "target": str(each.slot.cell.target),
                "round": each.slot.round,
                "scenarios": [step.name + each.slot.cell.size_suffix for step in each.slot.cell.steps],
                "argv": each.commands[0],
                "client": each.client and each.client.as_json(),
            }
            for each in planned
        ]
        print_json({"trials": trials, "seed": request.seed, "estimated_seconds": round(seconds)})
        return
    for each in planned:
        print(f"# {describe(each.slot)}: {', '.join(step.name for step in each.slot.cell.steps)}")
        for command in dict.fromkeys(map(shlex.join, each.commands)):
            print(command)
    for client in dict.fromkeys(each.client for each in planned if each.client):
        print(f"# {client}")
    print(
        f"# {len(planned)} trials with --seed {request.seed}: about {clock(seconds)}, once images are built"
    )
