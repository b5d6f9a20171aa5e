"""`runner image`."""

import logging
from typing import Annotated

import typer

from sealbench.cli.options import Json, Refresh, Suite, Variant, Workloads
from sealbench.cli.output import print_json, split_names
from sealbench.model.errors import SealbenchError
from sealbench.model.tees import NO_TEE, REGISTRY

log = logging.getLogger(__name__)

_CLIENT = "client"


def image(
    workload: Workloads = None,
    tee: Annotated[
        str | None, typer.Option(metavar="T", help=f"One of {', '.join([NO_TEE, *REGISTRY])}.")
    ] = None,
    runtime: Annotated[
        list[str] | None,
        typer.Option(metavar="R,..", help="By default all that fit the TEE. `client` is a VM to sweep from."),
    ] = None,
    variant: Variant = None,
    suite: Suite = None,
    refresh: Refresh = False,
    as_json: Json = False,
) -> None:
    """Build a workload's images. Needs no TEE hardware."""
    from sealbench.commands.image import build_images, fitting_targets
    from sealbench.plan.request import make_request

    if _CLIENT in split_names(runtime):
        if split_names(runtime) != [_CLIENT] or tee not in (None, NO_TEE):
            raise SealbenchError(
                "the client VM is built alone, and has no TEE", "use --runtime client by itself"
            )
        _client_vm({"workloads": split_names(workload), "variant": variant, "suite": suite}, refresh, as_json)
        return
    if not split_names(workload):
        raise SealbenchError("there is no workload to build", "name one with --workload; see `runner list`")
    targets = fitting_targets(split_names(runtime), tee)
    flags = {"workloads": split_names(workload), "targets": targets, "variant": variant, "suite": suite}
    built = build_images(make_request(None, flags, refresh=refresh))
    for (name, target), reason in built.skipped.items():
        log.info(f"skipped {name} for {target}: {reason}")
    rows = [
        {
            "workload": each.cell.workload.name,
            "target": str(each.cell.target),
            "path": str(each.entry.path),
            "digest": each.entry.digest,
            "root_digest": each.root.digest,
            "bytes": each.entry.manifest.bytes,
            **each.measurements,
        }
        for each in built.images
    ]
    if as_json:
        print_json({"images": rows})
        return
    for row in rows:
        print(f"{row.pop('workload')} on {row.pop('target')}")
        for key, value in row.items():
            print(f"  {key.replace('_', ' '):14} {value}")


def _client_vm(flags: dict[str, object], refresh: bool, as_json: bool) -> None:
    from sealbench.commands.client_vm import build_client_vm
    from sealbench.model.target import NATIVE
    from sealbench.plan.request import make_request

    entry = build_client_vm(make_request(None, flags | {"targets": [NATIVE]}, refresh=refresh))
    row = {"path": str(entry.path), "digest": entry.digest, "bytes": entry.manifest.bytes}
    if as_json:
        print_json({"images": [{"workload": None, "target": _CLIENT, "root_digest": None, **row}]})
        return
    print("the client VM; docs/how-to/remote-hosts.md shows how to boot it")
    for key, value in row.items():
        print(f"  {key:14} {value}")
