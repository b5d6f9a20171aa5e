"""Reproducible archives in the newc format, which Linux and Unikraft unpack at boot."""

import shutil
import stat
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from sealbench.build.commands import EPOCH
from sealbench.build.digests import is_executable, walk

Owner = tuple[int, int]


def write_cpio(output: Path, folders: Mapping[str, Path], owners: Mapping[str, Owner] | None = None) -> None:
    """Archive each folder under its path in the guest ("/" for the top). Root owns all but `owners`."""
    members: dict[str, Path | None] = {}
    for prefix, folder in folders.items():
        top = PurePosixPath(prefix.strip("/"))
        members |= {str(parent): None for parent in reversed([top, *top.parents]) if parent.name}
        members |= {str(top / name): path for name, path in walk(folder)}
    with output.open("wb") as archive:
        for inode, (name, path) in enumerate(members.items(), start=1):
            own = (owner for top, owner in (owners or {}).items() if f"/{name}/".startswith(f"{top}/"))
            _write_member(archive, inode, name, path, next(own, (0, 0)))
        _write_header(archive, 0, "TRAILER!!!", 0, 0, (0, 0))


def _write_member(archive: BinaryIO, inode: int, name: str, path: Path | None, owner: Owner) -> None:
    if path and path.is_symlink():
        destination = bytes(path.readlink())
        _write_header(archive, inode, name, stat.S_IFLNK | 0o777, len(destination), owner)
        archive.write(destination)
    elif path is None or path.is_dir():
        _write_header(archive, inode, name, stat.S_IFDIR | 0o755, 0, owner)
    else:
        mode = stat.S_IFREG | (0o755 if is_executable(path) else 0o644)
        _write_header(archive, inode, name, mode, path.stat().st_size, owner)
        with path.open("rb") as file:
            shutil.copyfileobj(file, archive)
    _align(archive)


def _write_header(archive: BinaryIO, inode: int, name: str, mode: int, size: int, owner: Owner) -> None:
    encoded = name.encode(errors="surrogateescape") + b"\0"
    fields = (inode, mode, *owner, 1, EPOCH, size, 0, 0, 0, 0, len(encoded), 0)
    archive.write(b"070701" + b"".join(b"%08X" % field for field in fields) + encoded)
    _align(archive)


def _align(archive: BinaryIO) -> None:
    archive.write(b"\0" * (-archive.tell() % 4))
