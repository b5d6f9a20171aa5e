"""What a sweep ran on and with."""

import json
from collections.abc import Collection, Sequence
from importlib.metadata import distribution

from pydantic import JsonValue

from sealbench.build.digests import data_digest
from sealbench.hosts import Host, LocalHost
from sealbench.hosts.machine import describe_machine
from sealbench.model.catalog import DATA
from sealbench.model.hosts import HostEntry
from sealbench.model.plan import Plan
from sealbench.model.workload import Workload
from sealbench.plan.request import Request
from sealbench.tee.vm import vm_tees
from sealbench.testbed.testbed import Testbed
from sealbench.trial.packaged import Packaged


def provenance(
    request: Request, packaged: Sequence[Packaged], testbeds: Collection[Testbed]
) -> dict[str, JsonValue]:
    plan, suite = request.plan, request.builder.archive.suite
    clients = [client for each in testbeds for client in each.clients]
    programs: dict[str, JsonValue] = {}
    images: dict[str, JsonValue] = {}
    for client in clients:
        programs |= {tool.name: tool.version for tool in client.tools.values()}
        programs |= {name + _where(client.host.name): version for name, version in client.programs().items()}
        images |= {"client" + _where(client.host.name): client.image.digest} if client.image else {}
    roots: dict[str, JsonValue] = {}
    data: dict[str, JsonValue] = {}
    descriptions: dict[str, JsonValue] = {}
    for whole, each in ((stack.cell, part) for stack in packaged for part in stack.parts):
        cell, packages = each.cell, each.root.entry.packages
        used = cell.runtime.programs() | cell.runtime.fetched_programs()
        programs |= {name + _where(cell.target.host): version for name, version in used.items()}
        roots[cell.workload.name] = {
            "digest": each.root.digest,
            "suite": plan.suite_of(cell.workload) or suite,
            "packages": {
                name: packages[name]["version"] for name in cell.workload.root.packages if name in packages
            },
            **({"image": image} if (image := each.root.entry.manifest.image_digest) else {}),
            "compiler": (each.root.entry.manifest.toolchain or {}).get("compiler"),
        }
        data |= {
            f"{cell.workload.name}{whole.size_suffix} {path}": file.digest for path, file in each.data.items()
        }
        descriptions[whole.workload.name] = _description_digest(plan, whole.workload)
        images[f"{cell.workload.name} {whole.target}{whole.size_suffix}"] = each.images[0].digest
        if kernel := each.images[0].manifest.kernel:
            programs.setdefault(f"kernel of {cell.target}", kernel)
    used_hosts = [*(each.host for each in testbeds), *(each.host for each in clients if each.tools)]
    hosts: dict[str, JsonValue] = {
        host.name: _remote_host(host, host.entry) for host in dict.fromkeys(used_hosts) if host.entry
    }
    return {
        "host": _machine(request.fleet.local),
        **({"hosts": hosts} if hosts else {}),
        "suite": suite,
        "programs": programs,
        "roots": roots,
        **({"data": data} if data else {}),
        "images": images,
        "plan_and_workload": descriptions,
    }


def own_commit() -> str:
    """Of the clone that sealbench runs from, or of the git address that it was installed from."""
    if (DATA / ".git").exists():
        done = LocalHost().run(
            ["git", "-C", str(DATA), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        )
        return done.text.strip() if done.ok else ""
    origin = json.loads(distribution("sealbench").read_text("direct_url.json") or "{}")
    return str(origin.get("vcs_info", {}).get("commit_id", ""))


def _machine(host: Host) -> dict[str, JsonValue]:
    """With the vendor's firmware, an old release of which can slow a TEE down severalfold."""
    machine = describe_machine(host)
    flags = str(machine["cpu_flags"]).split()
    for tee in vm_tees():
        machine |= tee.firmware_versions(host) if tee.cpu_flag in flags else {}
    return machine


def _where(host: str) -> str:
    return f" on {host}" if host else ""


def _remote_host(host: Host, entry: HostEntry) -> dict[str, JsonValue]:
    """Without how to log in, which may change and is nobody else's business."""
    chosen = entry.model_dump(include={"bridge", "client", "twin", "dollars_per_hour"}, exclude_none=True)
    return {"host": _machine(host), **chosen}


def _description_digest(plan: Plan, workload: Workload) -> str:
    """Of all that decides what a trial does, besides the bytes of its root."""
    rest = plan.model_dump(mode="json", exclude={"workloads", "targets", "seed"})
    return data_digest([workload.model_dump(mode="json", exclude={"folder", "root"}), rest])
