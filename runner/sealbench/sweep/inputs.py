"""What a sweep keeps to be repeated elsewhere: its plan, the user's workloads, and package versions."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomli_w

from sealbench.build.compiler import included_files
from sealbench.build.digests import is_executable
from sealbench.build.own_files import own_files
from sealbench.model.catalog import DATA, WORKLOAD_FILE
from sealbench.model.hiding import HIDDEN, hide_in_bytes
from sealbench.model.quantities import MIB
from sealbench.model.workload import RootSpec
from sealbench.plan.cells import Cell
from sealbench.store.folder import INPUTS
from sealbench.sweep.prepare import Prepared
from sealbench.tools.own_spec import own_tool_spec

PLAN, PACKAGES, WORKLOADS, PLAN_FILES, LEFT_OUT = (
    "plan.toml",
    "packages.json",
    "workloads",
    "files",
    "left-out.txt",
)
_MOST_BYTES = 64 * MIB
PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY")
_KEY_SUFFIXES = (".key", ".p12", ".pfx", ".jks", ".env")


def keep_inputs(prepared: Prepared, results: Path) -> None:
    folder = results / INPUTS
    folder.mkdir()
    (folder / PLAN).write_text(tomli_w.dumps(_without_none(prepared.record.plan)), encoding="utf-8")
    (folder / PACKAGES).write_text(json.dumps(package_versions(prepared), indent=1) + "\n")
    wanted: dict[Path, Path | None] = {}
    for cell in (each.cell for each in prepared.packaged):
        if (home := cell.workload.folder).parent != DATA / WORKLOADS:
            place = folder / WORKLOADS / cell.workload.name
            for file in (each.resolve() for each in _files_of(cell)):
                inside = file.is_relative_to(home.resolve())
                wanted[file] = place / file.relative_to(home.resolve()) if inside else None
    for name, added in prepared.plan.root.items():
        for path, file in own_files(added.files, Path()).items():
            wanted[file] = folder / PLAN_FILES / name / path.lstrip("/")
    secrets = {secret for each in prepared.packaged for secret in each.cell.secrets}
    if left_out := list(_copy(wanted, secrets)):
        (folder / LEFT_OUT).write_text("".join(f"{line}\n" for line in left_out), encoding="utf-8")


def package_versions(prepared: Prepared) -> dict[str, dict[str, str]]:
    """By workload, target and load tool."""
    parts = {}
    for each in prepared.packaged:
        own = each.root.entry.packages
        parts[each.cell.workload.name] = own
        around = {name: package for name, package in each.images[0].packages.items() if name not in own}
        parts[str(each.cell.target)] = parts.get(str(each.cell.target), {}) | around
    for tool in (tool for testbed in prepared.testbeds.values() for tool in testbed.client.tools.values()):
        parts[f"{tool.name} (load tool)"] = tool.root.entry.packages
    return {
        part: {name: each[name]["version"] for name in sorted(each)} for part, each in parts.items() if each
    }


def _files_of(cell: Cell) -> Iterator[Path]:
    """Only what its description names: the rest of its folder is nobody else's business."""
    home, specs = cell.workload.folder, [cell.workload.root]
    yield home / WORKLOAD_FILE
    # Every scenario's tool is looked up, whether or not it runs.
    for file in (home / f"{scenario.tool}.toml" for scenario in cell.workload.scenarios.values()):
        if file.is_file() and file.name != WORKLOAD_FILE:
            yield file
            specs += (
                [own_tool_spec(file).root]
                if any(step.scenario.tool == file.stem for step in cell.steps)
                else []
            )
    for spec in specs:
        yield from _named_by(spec, home)


def _named_by(spec: RootSpec, home: Path) -> Iterator[Path]:
    for files in (spec.files, *spec.suite_files.values()):
        # Those of a suite that the sweep does not use may be missing.
        present = {path: name for path, name in files.items() if (home / name).exists()}
        yield from own_files(present, home).values()
    for program in spec.compile.values():
        yield from (home / name for name in included_files(home, program.sources, program.flags))
    yield from (
        home / name for name in (*spec.programs.values(), spec.image or "") if name and (home / name).exists()
    )


def _copy(wanted: dict[Path, Path | None], secrets: set[str]) -> Iterator[str]:
    """Gives a line for each that is left out."""
    room = _MOST_BYTES
    for file, copy in wanted.items():
        if copy is None or not file.is_file():
            yield f"{file}: it is no file in the workload's folder"
        elif (size := file.stat().st_size) > room:
            yield f"{file}: a sweep keeps {_MOST_BYTES // MIB} MiB of files at most"
        elif file.name.endswith(_KEY_SUFFIXES) or PRIVATE_KEY.search(data := file.read_bytes()):
            yield f"{file}: it may hold a key"
        else:
            room -= size
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(public := hide_in_bytes(data, secrets))
            copy.chmod(0o755 if is_executable(file) else 0o644)
            if public != data:
                yield f"a header's value in {file}: put it back where the copy says {HIDDEN}"


def _without_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_none(each) for key, each in value.items() if each is not None}
    return value
