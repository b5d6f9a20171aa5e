"""The system disk of the full guest: Debian with systemd, shared by every workload."""

import os
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sealbench.images.builder import Builder
from sealbench.images.cache import Entry, Facts, link_or_copy, recipe
from sealbench.images.commands import build_command
from sealbench.images.compiler import rig_programs
from sealbench.images.debian import ARCHITECTURE, Package, describe
from sealbench.images.digests import folder_digest, walk
from sealbench.images.disk import Ownership, write_disk
from sealbench.images.elf import code_bytes
from sealbench.images.guest_spec import GUESTS, SystemSpec, system_spec
from sealbench.images.harvest import inside, place
from sealbench.images.kernel import Kernel
from sealbench.model.quantities import MIB

DISK = "system.img"
_FILES = GUESTS / "full/files"
_PRIVILEGE_HINT = (
    "as an ordinary user this needs the package uidmap, a range in /etc/subuid and user namespaces"
)


def full_guest_system(builder: Builder) -> Entry:
    return installed_system(builder, system_spec(), "the full guest")


def system_disk(builder: Builder, kernel: Kernel) -> Entry:
    spec = system_spec()
    installed = full_guest_system(builder)
    programs = rig_programs(builder)

    def build(entry: Path) -> Facts:
        with builder.cache.workspace(entry / "tree") as tree:
            owners = unpack_system(installed.path / "system.tar", tree)
            configure_system(tree, spec, _FILES)
            (tree / "workload").mkdir()
            place(programs.path / "launch", tree / "sealbench/launch")
            own_files = dict(walk(tree))
            link_or_copy(kernel.entry.path / "all/lib/modules", tree / "usr/lib/modules")
            with ThreadPoolExecutor(1) as second_core:
                counting = second_core.submit(_code_sizes, own_files)
                write_disk(entry / DISK, tree, "system", 64 * MIB, owners)
        return {"packages": installed.packages, "code_bytes": counting.result()}

    inputs = {
        "parts": [installed.digest, kernel.entry.digest, programs.digest, folder_digest(_FILES)],
        "spec": spec.model_dump(),
        "recipe": recipe(__file__, "disk.py", "elf.py"),
    }
    return builder.cache.obtain("disks", inputs, build, label="the system disk of the full guest")


def _code_sizes(files: Mapping[str, Path]) -> dict[str, int]:
    return {f"/{name}": size for name, path in files.items() if (size := code_bytes(path))}


def installed_system(builder: Builder, spec: SystemSpec, purpose: str) -> Entry:
    packages = builder.archive.resolve(["?essential", *spec.packages])
    options = [
        "--mode=root" if os.geteuid() == 0 else "--mode=unshare",
        "--variant=essential",
        f"--architectures={ARCHITECTURE}",
        f"--include={','.join(spec.packages)}",
        *(f"--dpkgopt=path-exclude={pattern}" for pattern in spec.leave_out),
        # These would carry the builder's own name and paths into the guest.
        '--customize-hook=cd "$1/etc" && rm -f hostname resolv.conf apt/sources.list',
    ]

    def build(entry: Path) -> Facts:
        # Outside the cache, because mmdebstrap reads it under another user id.
        with tempfile.TemporaryDirectory() as repository:
            _write_repository(builder, packages, Path(repository))
            source = f"deb [trusted=yes] copy://{repository} ./"
            # Mounts that mmdebstrap makes as root end with it, however it ends.
            private = ["unshare", "--mount"] if os.geteuid() == 0 else []
            output = entry / "system.tar"
            build_command(*private, "mmdebstrap", *options, "", output, source, hint=_PRIVILEGE_HINT)
        return {"packages": describe(packages)}

    inputs = {"packages": describe(packages), "options": options[1:]}
    return builder.cache.obtain("systems", inputs, build, label=f"Debian for {purpose} (a minute or more)")


def _write_repository(builder: Builder, packages: Sequence[Package], folder: Path) -> None:
    """An apt repository of exactly the resolved versions."""
    from debian.deb822 import Deb822  # It takes long to load, and only a build needs it.

    records = builder.archive.apt("apt-cache", "show", *(f"{each.name}={each.version}" for each in packages))
    files = dict(zip((each.digest for each in packages), builder.archive.download(packages), strict=True))
    kept = []
    for record in Deb822.iter_paragraphs(records):
        if file := files.pop(f"sha256:{record['SHA256']}", None):
            place(file, folder / file.name)
            record["Filename"] = f"./{file.name}"
            kept.append(record.dump())
    (folder / "Packages").write_text("\n".join(kept), encoding="utf-8")
    folder.chmod(0o755)


def unpack_system(archive: Path, tree: Path) -> dict[str, Ownership]:
    """Unpack as any user can, and give the owners and modes that this loses."""
    build_command("tar", "-xf", archive, "-C", tree, "--no-same-owner", "--exclude=./dev/*")
    build_command("chmod", "-R", "u+rwX", tree)
    with tarfile.open(archive) as tar:
        return {os.path.normpath(each.name): Ownership(each.uid, each.gid, each.mode) for each in tar}


def configure_system(tree: Path, spec: SystemSpec, files: Path) -> None:
    for name, file in walk(files):
        if file.is_file():
            place(file, tree / name)
    links = {f"/etc/systemd/{unit}": os.devnull for unit in spec.masked} | spec.links
    for path, destination in links.items():
        link = inside(tree, path)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(destination)
