"""What a sweep ran on and with."""

from collections.abc import Mapping, Sequence

from pydantic import JsonValue

from sealbench.hosts.machine import describe_machine
from sealbench.images.digests import data_digest
from sealbench.model.workload import Workload
from sealbench.runtimes.base import Site
from sealbench.sweep.bench import Packaged
from sealbench.sweep.client import Client


def provenance(
    site: Site, packaged: Sequence[Packaged], clients: Mapping[str, Client]
) -> dict[str, JsonValue]:
    programs: dict[str, JsonValue] = {}
    images: dict[str, JsonValue] = {}
    for client in clients.values():
        programs |= {name: tool.version for name, tool in client.tools.items()}
        programs |= {name + _where(client.site.name): version for name, version in client.programs().items()}
        images |= {"client" + _where(client.site.name): client.image.digest} if client.image else {}
    roots: dict[str, JsonValue] = {}
    descriptions: dict[str, JsonValue] = {}
    for each in packaged:
        cell, packages = each.cell, each.root.entry.packages
        used = cell.runtime.programs(site.on(cell.target.host), cell.target)
        programs |= {name + _where(cell.target.host): version for name, version in used.items()}
        roots[cell.workload.name] = {
            "digest": each.root.digest,
            "suite": site.root_builder(cell.workload).archive.suite,
            "packages": {
                name: packages[name]["version"] for name in cell.workload.root.packages if name in packages
            },
            "compiler": (each.root.entry.manifest["toolchain"] or {}).get("compiler"),
        }
        descriptions[cell.workload.name] = _description_digest(site, cell.workload)
        images[f"{cell.workload.name} {cell.target}{cell.size_suffix}"] = each.images[0].digest
        if kernel := each.images[0].manifest.get("kernel"):
            programs[f"kernel of {cell.target}"] = kernel
    names = dict.fromkeys([*clients, *(client.site.name for client in clients.values() if client.tools)])
    hosts: dict[str, JsonValue] = {name: _remote_host(site.on(name)) for name in names if name}
    return {
        "host": describe_machine(site.host),
        **({"hosts": hosts} if hosts else {}),
        "suite": site.builder.archive.suite,
        "programs": programs,
        "roots": roots,
        "images": images,
        "plan_and_workload": descriptions,
    }


def _where(host: str) -> str:
    return f" on {host}" if host else ""


def _remote_host(site: Site) -> dict[str, JsonValue]:
    """Without how to log in, which may change and is nobody else's business."""
    entry = site.fleet.entries[site.name]
    chosen = entry.model_dump(include={"bridge", "client", "twin", "dollars_per_hour"}, exclude_none=True)
    return {"host": describe_machine(site.host), **chosen}


def _description_digest(site: Site, workload: Workload) -> str:
    """Of all that decides what a trial does, besides the bytes of its root."""
    plan = site.plan.model_dump(mode="json", exclude={"workloads", "targets", "seed"})
    return data_digest([workload.model_dump(mode="json", exclude={"folder", "root"}), plan])
