"""What a sweep would do. Builds nothing, and needs neither hardware nor runtimes."""

from dataclasses import dataclass, replace

from sealbench.model.errors import HostError
from sealbench.model.trial import Gap
from sealbench.runtimes.base import Site
from sealbench.sweep.availability import Availability
from sealbench.sweep.cells import with_controls
from sealbench.sweep.client_place import ClientPlace
from sealbench.sweep.request import Request
from sealbench.sweep.routes import find_route
from sealbench.sweep.schedule import Slot, estimate_seconds, schedule


@dataclass(frozen=True)
class Planned:
    slot: Slot
    # The command of each start.
    commands: list[list[str]]
    seconds: float
    # None for a job.
    client: ClientPlace | None


def _reachable(site: Site, name: str) -> Site:
    """This machine stands in for a host that does not answer."""
    try:
        site.on(name).host.check(["true"])
    except HostError:
        return site
    return site.on(name)


def dry_run(request: Request, *, skip_unavailable: bool) -> tuple[list[Planned], list[Gap]]:
    site, plan = request.site, request.site.plan
    availability = Availability(site)
    selection = availability.select(request.cells, inspect_roots=False)
    left_out = availability.left_out(request.cells)
    named = [cell for cell in request.cells if cell.target not in left_out]
    cells = named if plan.targets and not skip_unavailable else selection.runnable
    cells = with_controls(cells) if plan.control else cells
    sites = {cell.target.host: _reachable(site, cell.target.host) for cell in cells}
    planned = []
    for slot in schedule(cells, [plan.rounds] * len(cells), request.seed):
        cell, there = slot.cell, sites[slot.cell.target.host]
        port = slot.port
        if there.has_remote_client and cell.workload.server and not availability.route_obstacle(cell):
            port = replace(port, outside=find_route(there).address)
        commands = [cell.runtime.argv(there, program, port) for program in cell.programs]
        client = ClientPlace.of(site.on(cell.target.host)) if cell.workload.server else None
        planned.append(Planned(slot, commands, estimate_seconds(there, cell), client))
    return planned, list(selection.gaps)
