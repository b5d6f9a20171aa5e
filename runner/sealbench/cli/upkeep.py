"""`runner clean` and `runner schema`."""

from dataclasses import asdict
from typing import Annotated, Literal

import typer

from sealbench.cli.options import Json
from sealbench.cli.output import print_json


def clean(
    everything: Annotated[
        bool, typer.Option("--all", help="Also downloads and long builds. Versions are then resolved anew.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the cache.")] = False,
    as_json: Json = False,
) -> None:
    """Show the cache, and free the images in it."""
    from sealbench.build import cleaning
    from sealbench.build.cache import Cache
    from sealbench.model.quantities import MIB
    from sealbench.model.settings import load_settings

    folder = load_settings().cache
    parts = cleaning.clean(Cache(folder), everything=everything, dry_run=dry_run)
    if as_json:
        print_json({"cache": str(folder), "parts": [asdict(part) for part in parts]})
        return
    freed = "would be freed" if dry_run else "freed"
    print(folder)
    for part in parts:
        print(f"  {part.name:16} {part.bytes / MIB:8,.0f} MiB  {freed if part.freed else 'kept'}")
    print(f"{sum(part.bytes for part in parts if part.freed) / MIB:,.0f} MiB {freed}")


def schema(kind: Annotated[Literal["plan", "workload"], typer.Argument(help="The kind of file.")]) -> None:
    """Print the JSON schema of a plan or of a workload.toml, for an editor."""
    from sealbench.model.schema import json_schema

    print_json(json_schema(kind))
