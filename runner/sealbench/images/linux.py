"""The images of the Linux guests. One image serves every TEE and the plain twin."""

from collections.abc import Mapping
from pathlib import Path

from sealbench.images.builder import Builder
from sealbench.images.cache import HASHED, Entry, Facts, link_or_copy, recipe
from sealbench.images.compiler import rig_programs
from sealbench.images.cpio import write_cpio
from sealbench.images.digests import file_digest
from sealbench.images.disk import write_disk
from sealbench.images.guest_spec import GUESTS
from sealbench.images.harvest import place
from sealbench.images.kernel import Kernel
from sealbench.images.root import Root, build_root
from sealbench.images.system_disk import DISK, system_disk
from sealbench.model.workload import RootSpec

KERNEL_FILE = "vmlinuz"
INITRD_FILE = "initrd.img"
SYSTEM_DISK = DISK
WORKLOAD_DISK = "workload.img"
# Inside a guest.
WORKLOAD_ROOT = "/workload"
LAUNCHER = "/sealbench/launch"

_RECIPE = ("cpio.py", "disk.py")


def busybox_root(builder: Builder) -> Root:
    return build_root(builder, RootSpec(packages=("busybox",), keep=("/bin/busybox",)), GUESTS, "BusyBox")


def agent_root(builder: Builder) -> Root:
    spec = RootSpec(packages=("qemu-guest-agent",), keep=("/usr/sbin/qemu-ga",))
    return build_root(builder, spec, GUESTS, "the guest agent")


def initramfs_image(builder: Builder, kernel: Kernel, roots: Mapping[str, Root], label: str) -> Entry:
    """A guest that lives in memory: a tiny init, the agent, and each root at its path."""
    init = GUESTS / "microvm/init"
    system = [busybox_root(builder), agent_root(builder)]
    programs = rig_programs(builder)

    def build(entry: Path) -> Facts:
        with builder.cache.workspace(entry / "tree") as tree:
            _lay_out(tree, kernel, system, init)
            place(programs.path / "launch", tree / LAUNCHER.lstrip("/"))
            write_cpio(entry / INITRD_FILE, {"/": tree} | {path: root.path for path, root in roots.items()})
        link_or_copy(kernel.image, entry / KERNEL_FILE)
        return _facts(kernel, [root.entry for root in (*system, *roots.values())])

    inputs = {
        "parts": [kernel.entry.digest, programs.digest, file_digest(init), *(each.digest for each in system)],
        "roots": {path: root.digest for path, root in roots.items()},
        "recipe": recipe(__file__, *_RECIPE),
    }
    return builder.cache.obtain("images", inputs, build, label=label)


def disk_image(builder: Builder, kernel: Kernel, root: Root, label: str) -> Entry:
    """A full Debian guest, with the workload's root on a second disk."""
    init = GUESTS / "full/init"
    busybox = busybox_root(builder)
    system = system_disk(builder, kernel)

    def build(entry: Path) -> Facts:
        with builder.cache.workspace(entry / "tree") as tree:
            _lay_out(tree, kernel, [busybox], init)
            write_cpio(entry / INITRD_FILE, {"/": tree})
        link_or_copy(kernel.image, entry / KERNEL_FILE)
        link_or_copy(system.path / DISK, entry / SYSTEM_DISK)
        write_disk(entry / WORKLOAD_DISK, root.path, "workload", 0, {})
        hashed = {SYSTEM_DISK: system.manifest["files"][DISK]}
        return _facts(kernel, [busybox.entry, system, root.entry]) | {HASHED: hashed}

    inputs = {
        "parts": [kernel.entry.digest, system.digest, file_digest(init), busybox.digest, root.digest],
        "recipe": recipe(__file__, *_RECIPE),
    }
    return builder.cache.obtain("images", inputs, build, label=label)


def _lay_out(tree: Path, kernel: Kernel, system: list[Root], init: Path) -> None:
    for folder in (kernel.entry.path / "boot", *(root.path for root in system)):
        link_or_copy(folder, tree)
    place(init, tree / "init")
    (tree / "init").chmod(0o755)


def _facts(kernel: Kernel, parts: list[Entry]) -> Facts:
    packages = {name: package for part in (kernel.entry, *parts) for name, package in part.packages.items()}
    return {
        "kernel": kernel.release,
        "modules": kernel.entry.manifest["modules"],
        "packages": dict(sorted(packages.items())),
    }
