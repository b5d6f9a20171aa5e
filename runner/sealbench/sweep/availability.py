"""Which cells can run on this host, and the reason for each that cannot."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sealbench.images.root import Root, build_root
from sealbench.images.supplied import find_supplied
from sealbench.model.checks import Check
from sealbench.model.errors import SealbenchError
from sealbench.model.target import Target
from sealbench.model.trial import Gap
from sealbench.model.workload import Need, Workload
from sealbench.runtimes.base import Runtime, Site
from sealbench.sweep.absent_tees import targets_left_out
from sealbench.sweep.cells import Cell
from sealbench.sweep.client_image import tool_obstacle
from sealbench.sweep.routes import route_check
from sealbench.sweep.steps import Step
from sealbench.sweep.targets import target_check


def first_failure(checks: Iterable[Check]) -> str | None:
    return next((str(check) for check in checks if not check.ok), None)


def unmet_need(lacks: Mapping[Need, str], needs: Iterable[Need]) -> str | None:
    return next((f"it needs {need}, and {lacks[need]}" for need in needs if need in lacks), None)


@dataclass
class Selection:
    runnable: list[Cell] = field(default_factory=list)
    # Cells that cannot run at all, and cells that lose some of their scenarios.
    refused: list[Gap] = field(default_factory=list)
    narrowed: list[Gap] = field(default_factory=list)
    # Cells that the plan leaves to a host with another TEE.
    left_out: list[Gap] = field(default_factory=list)

    @property
    def gaps(self) -> tuple[Gap, ...]:
        return (*self.left_out, *self.refused, *self.narrowed)


@dataclass
class Availability:
    site: Site
    _targets: dict[Target, str | None] = field(default_factory=dict)
    _routes: dict[str, str | None] = field(default_factory=dict)
    _roots: dict[str, Root] = field(default_factory=dict)

    def root(self, workload: Workload) -> Root:
        if workload.name not in self._roots:
            self._roots[workload.name] = build_root(
                self.site.root_builder(workload), workload.root, workload.folder, workload.name
            )
        return self._roots[workload.name]

    def target_obstacle(self, target: Target) -> str | None:
        if target not in self._targets:
            self._targets[target] = first_failure([target_check(self.site.on(target.host), target)])
        return self._targets[target]

    def route_obstacle(self, cell: Cell) -> str | None:
        name = cell.target.host
        if cell.workload.server and self.site.on(name).has_remote_client and name not in self._routes:
            self._routes[name] = first_failure([route_check(self.site.on(name))])
        return self._routes.get(name) if cell.workload.server else None

    def workload_obstacle(self, workload: Workload, runtime: Runtime) -> str | None:
        """What the description alone shows."""
        try:
            for name in workload.root.programs.values():
                find_supplied(name, workload.folder, self.site.settings)
        except SealbenchError as error:
            return str(error)
        return unmet_need(runtime.lacks, workload.all_needs)

    def program_obstacle(self, cell: Cell) -> str | None:
        site = self.site.on(cell.target.host)
        return next(filter(None, (cell.runtime.refusal(site, each) for each in cell.programs)), None)

    def root_obstacle(self, cell: Cell) -> str | None:
        if not cell.runtime.inspects_root:
            return None
        root = self.root(cell.workload)
        return next(
            filter(None, (cell.runtime.obstacle(self.site, root, each) for each in cell.programs)), None
        )

    def step_obstacle(self, step: Step, cell: Cell) -> str | None:
        runtime = cell.runtime
        limit = runtime.connection_limit(self.site)
        if limit is not None and step.connections > limit:
            return f"it needs {step.connections} connections, and {runtime.name} accepts {limit}"
        missing_tool = tool_obstacle(step.tool.name, self.site.settings) if step.tool else None
        return unmet_need(runtime.lacks_on(cell.target), step.scenario.all_needs) or missing_tool

    def left_out(self, cells: Sequence[Cell]) -> dict[Target, str]:
        if not self.site.plan.skip_absent_tees:
            return {}
        return targets_left_out((cell.target for cell in cells), self.target_obstacle)

    def select(self, cells: Sequence[Cell], *, inspect_roots: bool) -> Selection:
        """With `inspect_roots` this builds the roots that a runtime must look into."""
        selection, left_out = Selection(), self.left_out(cells)
        for cell in cells:
            if cell.target in left_out:
                _add(selection.left_out, cell, left_out[cell.target])
                continue
            workload, runtime = cell.workload, cell.runtime
            lost = {step.name: why for step in cell.steps if (why := self.step_obstacle(step, cell))}
            steps = tuple(step for step in cell.steps if step.name not in lost)
            reason = (
                self.workload_obstacle(workload, runtime)
                or self.target_obstacle(cell.target)
                or self.route_obstacle(cell)
                or (None if steps else next(iter(lost.values())))
                or self.program_obstacle(replace(cell, steps=steps))
                or (self.root_obstacle(replace(cell, steps=steps)) if inspect_roots else None)
            )
            if reason:
                _add(selection.refused, cell, reason)
                continue
            selection.runnable.append(replace(cell, steps=steps))
            for why in dict.fromkeys(lost.values()):
                names = [name for name in lost if lost[name] == why]
                _add(selection.narrowed, cell, f"scenario {', '.join(names)}: {why}")
        return selection


def _add(gaps: list[Gap], cell: Cell, reason: str) -> None:
    gap = Gap(workload=cell.workload.name, target=str(cell.target), reason=reason)
    if gap not in gaps:
        gaps.append(gap)
