"""Building a workload's images without running them."""

from dataclasses import dataclass, field, replace

from sealbench.build.cache import Image
from sealbench.build.rootfs import Rootfs
from sealbench.model.errors import SealbenchError
from sealbench.model.target import Target, parse_tee
from sealbench.plan.availability import Buildability
from sealbench.plan.cells import Cell
from sealbench.plan.request import Request
from sealbench.runtimes import all_targets


@dataclass(frozen=True)
class BuiltImage:
    cell: Cell
    root: Rootfs
    entry: Image
    # What a TEE will measure of it, where that can be known beforehand.
    measurements: dict[str, str]


@dataclass
class Built:
    images: list[BuiltImage] = field(default_factory=list)
    # (workload, target) -> why it has no image.
    skipped: dict[tuple[str, str], str] = field(default_factory=dict)


def fitting_targets(runtimes: list[str], tee: str | None) -> list[str]:
    """The named runtimes, which may carry tunings, under the TEE; or every runtime that fits it."""
    if runtimes:
        targets = [Target.parse(runtime) for runtime in runtimes]
        return [str(replace(target, tee=parse_tee(tee)) if tee else target) for target in targets]
    return [str(target) for target in all_targets() if target.tee == parse_tee(tee or "none")]


def build_images(request: Request) -> Built:
    availability = Buildability(request.builder, request.plan)
    selection = availability.select(request.cells, inspect_roots=True)
    built = Built(skipped={(gap.workload, gap.target): gap.reason for gap in selection.refused})
    for cell in selection.runnable:
        root, program = availability.root(cell.workload), cell.programs[0]
        entry = cell.runtime.package(root, program)
        built.images.append(BuiltImage(cell, root, entry, cell.runtime.expected_measurements(program, entry)))
    if not built.images:
        lines = [
            f"cannot build {workload} for {target}: {why}"
            for (workload, target), why in built.skipped.items()
        ]
        raise SealbenchError("\n".join(lines))
    return built
