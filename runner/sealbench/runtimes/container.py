"""What a program expects of its start because `docker run --user` provides it."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from pathlib import Path, PurePosixPath

from sealbench.build.digests import walk
from sealbench.build.links import resolved
from sealbench.build.rootfs import Rootfs
from sealbench.model.quantities import KIB, MIB
from sealbench.model.startable import HOST_NAME, OVERLAY, OWN_FOLDERS
from sealbench.runtimes.base import BASE_ENVIRONMENT, Program

HOSTS_FILE, TMP = "/etc/hosts", "/tmp"
# A writable folder is a copy in memory, so a larger one is made only where the workload asks for it.
_LARGEST_COPY = 64 * MIB
_PAGE = 4 * KIB
_LARGEST_TABLE = 16 * MIB


def as_in_container(root: Rootfs, program: Program) -> Program:
    """The program with what follows from its root: its home, its groups and the folders that it may write."""
    workload = program.workload
    user, group = map(str, workload.ids)
    account = next((row for row in _rows(root, "/etc/passwd") if len(row) > 5 and row[2] == user), None)
    environment = dict(program.environment)
    if not workload.environment.get("HOME"):
        environment["HOME"] = _home(root, program, account[5] if account else "")
    if workload.root.image:
        environment.setdefault("HOSTNAME", HOST_NAME)
    # A container that is given another group than the user's own gets no further one.
    name = account[0] if account and account[3] == group else None
    groups = {
        int(row[2])
        for row in _rows(root, "/etc/group")
        if len(row) > 3 and row[2].isdecimal() and len(row[2]) < 10 and name in row[3].split(",")
    }
    own = [environment["HOME"]] if workload.root.image or "HOME" not in workload.environment else []
    own += [workload.workdir] if workload.root.image else []
    return replace(
        program,
        environment=environment,
        groups=tuple(sorted(groups)),
        also_writable=tuple(_also_writable(root, program, own)),
    )


def hosts_for_any_address(root: Rootfs, *aliases: str) -> bytes:
    """For an image that is made before its address is known. A server that binds to its name is reached."""
    return _real(root, HOSTS_FILE).read_bytes() + f"\n0.0.0.0 {' '.join((HOST_NAME, *aliases))}\n".encode()


def _real(root: Rootfs, path: str) -> Path:
    return root.file(resolved(root.path, path))


def _is_folder(root: Rootfs, path: str) -> bool:
    # pathlib's own test raises for a name that is too long to exist.
    return os.path.isdir(_real(root, path))  # noqa: PTH112


def _rows(root: Rootfs, path: str) -> list[list[str]]:
    if not _real(root, path).is_file():
        return []
    with _real(root, path).open(encoding="utf-8", errors="replace") as file:
        text = file.read(_LARGEST_TABLE).replace("\0", "")
    return [line.strip().split(":") for line in text.splitlines()]


def _home(root: Rootfs, program: Program, listed: str) -> str:
    workload = program.workload
    if workload.user:
        return listed or ("/" if workload.root.image else BASE_ENVIRONMENT["HOME"])
    # The image was not made for nobody, whose home is often /nonexistent.
    return listed if listed.strip("/") and _is_folder(root, listed) else BASE_ENVIRONMENT["HOME"]


def _also_writable(root: Rootfs, program: Program, wanted: list[str]) -> Iterator[str]:
    if any(_real(root, TMP).iterdir()):
        yield TMP
    taken = [*(f"/{name}" for name in OWN_FOLDERS), OVERLAY, *program.workload.writable]
    taken = [resolved(root.path, path) for path in taken]
    for path in sorted({resolved(root.path, path) for path in wanted if path.startswith("/")} - {"/"}):
        is_taken = any(map(PurePosixPath(path).is_relative_to, taken))
        has_data = any(PurePosixPath(each).is_relative_to(path) for each in program.workload.data)
        if not (is_taken or has_data) and _is_folder(root, path) and _is_small(root.file(path)):
            taken.append(path)
            yield path


def _is_small(folder: Path) -> bool:
    sizes = (member.lstat().st_size + _PAGE for _, member in walk(folder))
    return all(total <= _LARGEST_COPY for total in accumulate(sizes))
