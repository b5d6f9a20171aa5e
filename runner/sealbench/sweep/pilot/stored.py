"""The pilot's choice in a results folder, so that a resumed sweep has the same client."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from sealbench.model.errors import SealbenchError, naming
from sealbench.testbed.client_size import ClientSize

PILOT_FOLDER = "pilot"
_FILE = "client.json"


def read_size(results: Path) -> ClientSize | None:
    file = results / PILOT_FOLDER / _FILE
    try:
        return TypeAdapter(ClientSize).validate_json(file.read_bytes()) if file.exists() else None
    except ValidationError:
        raise SealbenchError(f"{file} is damaged", "restore it from a copy, or run a new sweep") from None


def keep_size(results: Path, size: ClientSize) -> ClientSize:
    """Gives the size that holds: of the nodes of a cluster, the first to store one decides."""
    folder = results / PILOT_FOLDER
    folder.mkdir(exist_ok=True)
    with (
        naming(folder),
        tempfile.TemporaryDirectory(dir=folder) as name,
        (Path(name) / _FILE).open("wb") as draft,
    ):
        draft.write(TypeAdapter(ClientSize).dump_json(size, indent=2) + b"\n")
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            _publish(Path(draft.name), folder / _FILE)
    return read_size(results) or size


def _publish(draft: Path, file: Path) -> None:
    try:
        os.link(draft, file)
    except PermissionError:
        # A file system without links, such as a memory stick's, is no cluster's either.
        draft.replace(file)
