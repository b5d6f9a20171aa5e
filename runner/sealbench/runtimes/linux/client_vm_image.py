"""The client VM: Debian with cloud-init, sealbench itself, and a cache to start from."""

import importlib.metadata
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement

from sealbench.build.builder import Builder
from sealbench.build.cache import Entry, Manifest
from sealbench.build.commands import build_command
from sealbench.build.digests import file_digest, folder_digest, walk
from sealbench.build.disk import write_disk
from sealbench.build.minimal_rootfs import place
from sealbench.model.catalog import DATA
from sealbench.model.documents import read_toml
from sealbench.model.quantities import GIB
from sealbench.runtimes.linux.guest_spec import GUESTS, system_spec
from sealbench.runtimes.linux.system_disk import configure_system, installed_system, unpack_system

DISK, KERNEL, INITRD = "client.img", "vmlinuz", "initrd.img"
_FILES = GUESTS / "client/files"
_PACKAGE = Path(__file__).parents[2]
_DATA_FOLDERS = ("clients", "plans", "sgx-manifests", "unikernels", "vm-images", "workloads")
_PLATFORMS = ("manylinux2014", "manylinux_2_28", "manylinux_2_34")


def client_vm_image(builder: Builder, cached: Sequence[Entry]) -> Entry:
    """`cached` are the entries that the VM's own cache starts with."""
    spec = system_spec("client")
    installed = installed_system(builder, spec, "the client VM")
    libraries = _libraries(builder, ".".join(installed.packages["python3"]["version"].split(".")[:2]))
    own_files = _own_files()

    def build(entry: Path) -> Manifest:
        with builder.cache.workspace(entry / "tree") as tree:
            owners = unpack_system(installed.path / "system.tar", tree)
            configure_system(tree, spec, _FILES)
            # Each machine makes its own at its first boot.
            for key in tree.glob("etc/ssh/ssh_host_*"):
                key.unlink()
            home = tree / "opt/sealbench"
            shutil.copytree(libraries.path / "python", home / "python")
            for name, file in own_files.items():
                place(file, home / "python/sealbench" / name)
            # An archive keeps the times by which the cache knows that an entry is undamaged.
            members = sorted({str(each.path.relative_to(builder.cache.folder)) for each in cached})
            archive = ("--format=pax", "--owner=0", "--group=0", "-f", home / "cache.tar")
            build_command("tar", "-c", *archive, "-C", builder.cache.folder, *members)
            for name in (KERNEL, INITRD):
                shutil.copyfile(next(tree.glob(f"boot/{name}-*")), entry / name)
            write_disk(entry / DISK, tree, "client", GIB, owners)
        return Manifest(packages=installed.packages)

    inputs = {
        "parts": [installed.digest, libraries.digest, folder_digest(_FILES)],
        "cached": sorted({each.digest for each in cached}),
        "own": {name: file_digest(file) for name, file in own_files.items()},
    }
    return builder.cache.obtain("images", inputs, build, label="the disk of the client VM")


def _own_files() -> dict[str, Path]:
    """This very sealbench, laid out as in its wheel."""
    folders = {"": _PACKAGE} | {f"data/{name}/": DATA / name for name in _DATA_FOLDERS}
    return {
        prefix + name: file
        for prefix, folder in folders.items()
        for name, file in walk(folder)
        if file.is_file() and "__pycache__" not in name
    }


def _required_names() -> list[str]:
    # An editable installation's metadata lags behind its checkout.
    if (project := DATA / "pyproject.toml").exists():
        lines = read_toml(project)["project"]["dependencies"]
    else:
        lines = importlib.metadata.requires("sealbench") or []
    required = map(Requirement, lines)
    return [each.name for each in required if not each.marker or each.marker.evaluate({"extra": ""})]


def _libraries(builder: Builder, python: str) -> Entry:
    """sealbench's dependencies in the versions that run here, as wheels for the VM's Python."""
    pins = sorted(f"{name}=={importlib.metadata.version(name)}" for name in _required_names())

    def build(entry: Path) -> None:
        build_command(
            *(sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"),
            *(f"--python-version={python}", *(f"--platform={each}_x86_64" for each in _PLATFORMS)),
            *(f"--target={entry / 'python'}", *pins),
            hint="this needs pip, and a package index that it can reach",
        )
        # Scripts that name this machine's Python.
        shutil.rmtree(entry / "python/bin", ignore_errors=True)

    inputs = {"python": python, "pins": pins}
    return builder.cache.obtain(
        "libraries", inputs, build, label="the client VM's Python libraries", pinned=True
    )
