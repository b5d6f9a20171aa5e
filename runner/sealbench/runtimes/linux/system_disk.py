"""The system disk of the full guest: Debian with systemd, shared by every workload."""

import os
import tarfile
from collections.abc import Sequence
from pathlib import Path

from sealbench.build.builder import Builder
from sealbench.build.cache import Entry, Manifest, link_or_copy
from sealbench.build.commands import build_command, temporary_folder
from sealbench.build.compiler import launch_and_probe
from sealbench.build.debian import ARCHITECTURE, Package, describe
from sealbench.build.digests import folder_digest, walk
from sealbench.build.disk import Ownership, write_disk
from sealbench.build.minimal_rootfs import inside, place
from sealbench.model.quantities import MIB
from sealbench.runtimes.linux.guest_spec import GUESTS, SystemSpec, system_spec
from sealbench.runtimes.linux.kernel import Kernel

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
    programs = launch_and_probe(builder)

    def build(entry: Path) -> Manifest:
        with builder.cache.workspace(entry / "tree") as tree:
            owners = unpack_system(installed.path / "system.tar", tree)
            configure_system(tree, spec, _FILES)
            (tree / "workload").mkdir()
            place(programs.path / "launch", tree / "sealbench/launch")
            link_or_copy(kernel.entry.path / "all/lib/modules", tree / "usr/lib/modules")
            write_disk(entry / DISK, tree, "system", 64 * MIB, owners)
        return Manifest(packages=installed.packages)

    inputs = {
        "parts": [installed.digest, kernel.entry.digest, programs.digest, folder_digest(_FILES)],
        "spec": spec.model_dump(),
    }
    return builder.cache.obtain("disks", inputs, build, label="the system disk of the full guest")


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

    def build(entry: Path) -> Manifest:
        # Outside the cache, because mmdebstrap reads it under another user id.
        with temporary_folder() as repository:
            _write_repository(builder, packages, repository)
            source = f"deb [trusted=yes] copy://{repository} ./"
            # Mounts that mmdebstrap makes as root end with it, however it ends.
            private = ["unshare", "--mount"] if os.geteuid() == 0 else []
            output = entry / "system.tar"
            build_command(*private, "mmdebstrap", *options, "", output, source, hint=_PRIVILEGE_HINT)
        return Manifest(packages=describe(packages))

    inputs = {"packages": describe(packages), "options": options[1:]}
    return builder.cache.obtain(
        "systems", inputs, build, label=f"Debian for {purpose} (a minute or more)", pinned=True
    )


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
