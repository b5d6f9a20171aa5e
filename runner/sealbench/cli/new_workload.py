"""`runner new-workload`."""

import logging
import shutil
from pathlib import Path
from typing import Annotated

import typer

from sealbench.model.errors import SealbenchError

log = logging.getLogger(__name__)

_SKELETONS = Path(__file__).parent / "skeletons"


def new_workload(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The workload's name, and its folder's.")],
    server: Annotated[bool, typer.Option("--server", help="A server under load, in place of a job.")] = False,
) -> None:
    """Write a working workload into your own folder of workloads, to change into yours."""
    from sealbench.model.catalog import WORKLOAD_FILE, workload_folders
    from sealbench.model.documents import read_toml, validate
    from sealbench.model.settings import load_settings
    from sealbench.model.workload import Workload

    settings, skeleton = load_settings(), _SKELETONS / ("server" if server else "job")
    folder = settings.workloads / name
    validate(Workload, read_toml(skeleton / WORKLOAD_FILE) | {"name": name, "folder": folder}, "new-workload")
    taken = folder if folder.exists() else workload_folders(settings).get(name)
    if taken:
        raise SealbenchError(f"{taken} already exists", "choose another name")
    # Without the modes of an installed package, which may be read-only.
    for file in (each for each in skeleton.rglob("*") if each.is_file()):
        copy = folder / file.relative_to(skeleton)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    print(folder)
    log.info(f"try it: runner sweep --quick --workload {name} --target native --client host")
