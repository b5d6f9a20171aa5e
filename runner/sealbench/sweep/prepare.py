"""Before a sweep's first trial: refuse what cannot run, build the rest, and write down the conditions."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from pydantic import JsonValue

from sealbench import __version__
from sealbench.model.errors import SealbenchError
from sealbench.model.trial import SweepRecord
from sealbench.rig.quiet import quiet_host
from sealbench.runtimes.base import Site
from sealbench.store import timestamp
from sealbench.sweep.availability import Availability, Selection, first_failure
from sealbench.sweep.bench import Packaged
from sealbench.sweep.cells import Cell, with_controls
from sealbench.sweep.client import Client, client_checks
from sealbench.sweep.probe import Question
from sealbench.sweep.provenance import provenance
from sealbench.sweep.request import Request
from sealbench.sweep.twins import twin_checks


@dataclass(frozen=True)
class Prepared:
    site: Site
    packaged: list[Packaged]
    # By the name of the host whose servers it drives.
    clients: dict[str, Client]
    record: SweepRecord


def prepare(request: Request, command: Sequence[str], *, skip_unavailable: bool) -> Prepared:
    site = request.site
    availability = Availability(site)
    must_all_run = bool(site.plan.targets) and not skip_unavailable
    # First without building anything, so that a refusal comes at once.
    for inspect_roots in (False, True):
        selection = availability.select(request.cells, inspect_roots=inspect_roots)
        _refuse_if_needed(site, selection, must_all_run)
    cells = with_controls(selection.runnable) if site.plan.control else selection.runnable
    packaged = [_package(availability, cell) for cell in cells]
    clients = {
        name: Client(site.on(name), tools_of([cell for cell in cells if cell.target.host == name]))
        for name in dict.fromkeys(cell.target.host for cell in cells)
    }
    for check in (check for name in clients for check in twin_checks(site.on(name)) if not check.ok):
        site.builder.cache.announce(f"warning: {check}")
    with ExitStack() as tuned:
        # The record describes the hosts as the trials will find them.
        for name in clients if site.plan.tune_host else ():
            tuned.enter_context(quiet_host(site.on(name).host))
        found = {
            "provenance": provenance(site, packaged, clients),
            "unavailable": selection.gaps,
        }
    return Prepared(site, packaged, clients, new_record(request, command).model_copy(update=found))


def new_record(request: Request, command: Sequence[str]) -> SweepRecord:
    site = request.site
    return SweepRecord(
        sealbench_version=__version__,
        created=timestamp(),
        command=tuple(command),
        seed=request.seed,
        plan=site.plan.model_dump(mode="json") | _resolved_names(request.cells),
        workload_folders={name: str(folder) for name, folder in request.named_folders.items()},
        hosts_file=site.fleet.file and str(site.fleet.file),
    )


def tools_of(cells: Sequence[Cell]) -> set[str]:
    return {step.tool.name for cell in cells for step in cell.steps if step.tool}


def _resolved_names(cells: Sequence[Cell]) -> dict[str, JsonValue]:
    return {
        "workloads": list(dict.fromkeys(cell.workload.name for cell in cells)),
        "targets": list(dict.fromkeys(str(cell.target) for cell in cells)),
    }


def _refuse_if_needed(site: Site, selection: Selection, must_all_run: bool) -> None:
    if selection.refused and (must_all_run or not selection.runnable):
        workloads: dict[tuple[str, str], list[str]] = {}
        for gap in selection.refused:
            workloads.setdefault((gap.target, gap.reason), []).append(gap.workload)
        lines = [
            f"{target} cannot run {', '.join(names)}: {why}" for (target, why), names in workloads.items()
        ]
        hint = "add --skip-unavailable to run the rest" if selection.runnable else "see `runner doctor`"
        raise SealbenchError("\n".join(lines), hint)
    if not selection.runnable:
        raise SealbenchError("the plan has nothing to run", "see `runner list`")
    names = dict.fromkeys(cell.target.host for cell in selection.runnable if cell.workload.server)
    serving = [site.on(name) for name in names]
    if site.plan.guests > 1 and any(each.has_remote_client for each in serving):
        raise SealbenchError(
            "a server on another host has one address, so it cannot have several guests",
            "make that host its own client in the hosts file, or remove `guests` from the plan",
        )
    for each in serving:
        if not each.has_remote_client and (why := first_failure(client_checks(each))):
            where = f" on {each.name}" if each.name else ""
            raise SealbenchError(f"the client VM cannot run{where}: {why}", "or use --client host")


def _package(availability: Availability, cell: Cell) -> Packaged:
    site, root = availability.site.on(cell.target.host), availability.root(cell.workload)
    if server := cell.workload.server:
        for probe in (server.probe, *(step.scenario.probe for step in cell.steps)):
            Question.for_server(server, probe, root)
    images = tuple(cell.runtime.package(site, root, program) for program in cell.programs)
    try:
        trusted_code = cell.runtime.trusted_code(site, root, cell.programs[0], images[0])
    except SealbenchError as error:
        # No total is better than one that lacks a part, and the sweep does not depend on it.
        site.builder.cache.announce(f"warning: no trusted-code figure for {cell.target}: {error.message}")
        trusted_code = {}
    return Packaged(cell, root, images, trusted_code)
