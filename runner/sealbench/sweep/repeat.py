"""Running a sweep again from its folder or archive, on any machine."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sealbench.analysis.changes import flatten, provenance_changes
from sealbench.model.documents import validate
from sealbench.model.errors import SealbenchError
from sealbench.model.plan import Plan
from sealbench.plan.request import Request
from sealbench.store import Results
from sealbench.store.folder import INPUTS
from sealbench.sweep.inputs import LEFT_OUT, PACKAGES, PLAN_FILES, WORKLOADS, package_versions
from sealbench.sweep.prepare import Prepared


def repeat_request(results: Results, hosts: Path | None) -> Request:
    if not results.record.plan:
        raise SealbenchError(
            f"{results.path} holds imported results and no sweep", "there is nothing to repeat"
        )
    inputs = (results.files / INPUTS).absolute()
    plan = validate(Plan, results.record.plan, f"{results.path}: plan")
    folders = {name: inputs / WORKLOADS / name for name in plan.workloads}
    kept = {name: str(folder) for name, folder in folders.items() if folder.is_dir()}
    workloads = tuple((results.record.workload_folders | kept).get(name, name) for name in plan.workloads)
    roots = {}
    for name, added in plan.root.items():
        copies = {path: inputs / PLAN_FILES / name / path.lstrip("/") for path in added.files}
        files = added.files | {path: str(copy) for path, copy in copies.items() if copy.exists()}
        roots[name] = added.model_copy(update={"files": files})
    plan = plan.model_copy(update={"workloads": workloads, "root": roots})
    return Request.of(plan, lambda key: f"{results.path}: plan.{key}", hosts=hosts)


def files_left_out(results: Results) -> list[str]:
    file = results.files / INPUTS / LEFT_OUT
    return file.read_text(encoding="utf-8").splitlines() if file.exists() else []


def differences(results: Results, prepared: Prepared) -> Iterator[str]:
    """In sealbench itself, in any package, and in the programs that were found installed."""
    before, now = results.record, prepared.record
    versions = [f"{each.sealbench_version} {each.sealbench_commit}".strip() for each in (before, now)]
    if versions[0] != versions[1]:
        yield f"sealbench: {' -> '.join(versions)}"
    if (file := results.files / INPUTS / PACKAGES).exists():
        current: dict[str, Any] = package_versions(prepared)
        try:
            then, today = flatten(json.loads(file.read_bytes())), flatten(current)
        except (ValueError, AttributeError):
            raise SealbenchError(
                f"{PACKAGES} in {results.path} is damaged", "restore it from a copy"
            ) from None
        parts = tuple(f"{part}." for part in current)
        for name in sorted(name for name in then | today if name.startswith(parts)):
            if then.get(name) != today.get(name):
                yield f"{name}: {then.get(name, 'absent')} -> {today.get(name, 'absent')}"
    for key, old, new in provenance_changes(before, now):
        if key.startswith(("roots.", "programs.")) and old and new:
            yield f"{key}: {old[:40]} -> {new[:40]}"
