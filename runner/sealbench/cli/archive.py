"""`runner archive`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from sealbench.model.errors import SealbenchError

log = logging.getLogger(__name__)


def archive(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="By default DIR's name with .zip, here."),
    ] = None,
) -> None:
    """Write one file from which a reviewer can report, verify and repeat a sweep."""
    from sealbench.commands import archive as command

    file = output or Path(f"{folder.resolve().name}.zip")
    if file.exists():
        raise SealbenchError(f"{file} already exists", "remove it, or name another with --output")
    for note in command.archive(folder, file):
        log.info(note)
    print(file)
