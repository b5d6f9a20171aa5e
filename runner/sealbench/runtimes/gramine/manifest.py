"""What goes into a Gramine manifest, for an enclave and for a VM alike."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sealbench.build.digests import walk
from sealbench.build.minimal_rootfs import LIBRARY_FOLDER
from sealbench.build.rootfs import Rootfs
from sealbench.model.catalog import DATA
from sealbench.model.quantities import KIB, MIB, format_size
from sealbench.model.startable import OVERLAY
from sealbench.model.workload import NOBODY, Workload
from sealbench.runtimes.base import DATA_FOLDER, IMAGE, Program
from sealbench.runtimes.container import HOSTS_FILE, TMP, as_in_container, hosts_for_any_address
from sealbench.runtimes.enclave import Debug
from sealbench.runtimes.gramine.tunings import Dcap, hashes_files, named
from sealbench.tee.evidence import Fetched

APPLICATION = "app"
NONCE_VARIABLE, QUIET_VARIABLE = "SEALBENCH_NONCE", "SEALBENCH_QUIET"

TEMPLATES = DATA / "sgx-manifests/gramine"
TEMPLATE = TEMPLATES / f"{APPLICATION}.manifest.template"
# Inside the enclave: what Gramine and sealbench add to the root.
ADDED = "/gramine"
# In the image.
HOSTS = f"{ADDED.lstrip('/')}/hosts"
_OPEN_FILES = 65536
_ARENAS_VARIABLE = "MALLOC_ARENA_MAX"
_ARENA = 64 * MIB
LINUX_STACK = 8 * MIB
_GRAMINE_STACK = 256 * KIB


@dataclass(frozen=True)
class GramineApplication:
    command: Sequence[str]
    environment: Mapping[str, str]
    tunings: Sequence[str]
    size: int
    threads: int
    edmm: bool
    overlay: bool
    sgx: bool
    ids: tuple[int, int] = (NOBODY, NOBODY)
    workdir: str = "/"
    writable: tuple[str, ...] = ()
    # Files and folders of the root that show through a writable folder, and stay read-only.
    kept: tuple[str, ...] = ()
    # What stands in for the root's /etc/hosts, if anything.
    hosts: bytes = b""
    may_be_plain: bool = False
    # The path in the root and the digest of each file of its data.
    data: tuple[tuple[str, str], ...] = ()

    @property
    def from_host(self) -> list[str]:
        """The variables that quote.c reads. With any of them, that program starts first."""
        wanted = {NONCE_VARIABLE: Dcap.name in self.tunings, QUIET_VARIABLE: self.may_be_plain}
        return [name for name in wanted if wanted[name]]

    @property
    def stack(self) -> int:
        """Each thread's: as on Linux, while all of them together take at most half of the enclave."""
        share = max(_GRAMINE_STACK, self.size // 2 // self.threads)
        return min(LINUX_STACK, 1 << (share.bit_length() - 1))

    @property
    def malloc_arenas(self) -> int | None:
        """A limit that keeps them to a quarter of the enclave, or None where that needs none.

        glibc reserves an arena for each thread but the first. An enclave has no address space to spare, and
        once that runs out, each malloc becomes an mmap.
        """
        fitting = 1 + self.size // 4 // _ARENA
        return fitting if fitting < self.threads and _ARENAS_VARIABLE not in self.environment else None

    @property
    def differences(self) -> list[str]:
        found = []
        if arenas := self.malloc_arenas:
            found.append(f"glibc's malloc is held to {arenas} arenas, which fit Gramine's memory")
        if self.stack < LINUX_STACK:
            found.append(f"stacks are {format_size(self.stack)}, so that they fit Gramine's memory")
        return found


def _below_writable(root: Rootfs, workload: Workload) -> dict[str, Path]:
    found = {f"{path}/{name}": member for path in workload.writable for name, member in walk(root.file(path))}
    return {path: member for path, member in found.items() if path != OVERLAY}


def state_of(root: Rootfs, program: Program) -> dict[str, Any]:
    """A tmpfs starts empty, so each subfolder of a writable folder is one of its own."""
    workload, program = program.workload, as_in_container(root, program)
    writable, kept = {*program.writable, *_below_writable(root, workload)}, []
    for folder in program.also_writable:
        for member in sorted(root.file(folder).iterdir()):
            path, below = f"{folder}/{member.name}", dict(walk(member)) if member.is_dir() else {}
            if member.is_dir() and all(each.is_dir() for each in below.values()):
                writable |= {path, *(f"{path}/{name}" for name in below)}
            else:
                kept.append(path)
    if workload.root.image:
        writable.add("/dev/shm")
    return {
        "command": program.command,
        "environment": program.environment,
        "ids": workload.ids,
        "workdir": workload.workdir,
        "writable": tuple(sorted(writable - {TMP, OVERLAY})),
        "kept": tuple(kept),
        "hosts": hosts_for_any_address(root) if workload.root.image else b"",
    }


def writable_obstacle(root: Rootfs, workload: Workload) -> str | None:
    for path, member in _below_writable(root, workload).items():
        if not member.is_dir():
            return (
                f"Gramine's writable folders start without files, and {path} is in one: "
                "leave it out of the rootfs, or name in `writable` only the subfolders that are written"
            )
    return None


def _mounts(application: GramineApplication) -> str:
    """Parents first."""
    sources = dict.fromkeys(application.writable, 'type = "tmpfs"')
    sources |= {path: f"uri = {toml_value(f'file:{IMAGE}/root{path}')}" for path in application.kept}
    sources |= {path: f'uri = "file:{DATA_FOLDER}/{at}"' for at, (path, _) in enumerate(application.data)}
    if application.hosts:
        sources[HOSTS_FILE] = f'uri = "file:{IMAGE}/{HOSTS}"'
    return "".join(f"\n  {{ path = {toml_value(path)}, {sources[path]} }}," for path in sorted(sources))


def manifest_variables(
    version: tuple[int, int], application: GramineApplication, *, own_glibc: bool
) -> dict[str, str]:
    """The template's variables, each a TOML value."""
    command = list(application.command)
    variables = {name: toml_value(value) for name, value in application.environment.items()}
    if application.malloc_arenas:
        variables[_ARENAS_VARIABLE] = toml_value(str(application.malloc_arenas))
    if own_glibc:
        search = [ADDED, *filter(None, [application.environment.get("LD_LIBRARY_PATH")]), LIBRARY_FOLDER]
        variables["LD_LIBRARY_PATH"] = toml_value(":".join([*search, "/usr/lib"]))
    if application.from_host:
        command.insert(0, f"{ADDED}/quote")
        variables |= dict.fromkeys(application.from_host, "{ passthrough = true }")
    lines = [each.manifest_line for each in named(application.tunings)]
    return {
        "major": str(version[0]),
        "minor": str(version[1]),
        "tuned": "\n".join(lines).format(threads=application.threads),
        "debug": toml_value(Debug.name in application.tunings),
        "hash_root": toml_value(hashes_files(application.tunings)),
        "entrypoint": toml_value(command[0]),
        "argv": toml_value(command),
        "environment": "{ " + ", ".join(f"{name} = {value}" for name, value in variables.items()) + " }",
        "user": toml_value(application.ids[0]),
        "group": toml_value(application.ids[1]),
        "workdir": toml_value(application.workdir),
        "mounts": _mounts(application),
        # With their digests, so that Gramine's tools need not read them.
        "data": "".join(
            f'\n  {{ uri = "file:{DATA_FOLDER}/{at}", sha256 = "{digest.removeprefix("sha256:")}" }},'
            for at, (_, digest) in enumerate(application.data)
        ),
        "open_files": toml_value(_OPEN_FILES),
        "own_glibc": toml_value(own_glibc),
        "overlay": toml_value(application.overlay),
        "size": toml_value(format_size(application.size)),
        "stack": toml_value(format_size(application.stack)),
        "threads": toml_value(application.threads),
        "edmm": toml_value(application.edmm),
    }


def toml_value(value: object) -> str:
    """JSON's strings, numbers and lists are TOML's too, but for the one character that TOML forbids."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def quote_on(console: str, nonce: bytes) -> Fetched | None:
    """What the program `quote` has printed."""
    found = re.search(r"@sealbench quote (\d+\.\d+) ((?:[0-9a-f]{2})+)$", console, re.MULTILINE)
    return Fetched(nonce, bytes.fromhex(found[2]), float(found[1])) if found else None
