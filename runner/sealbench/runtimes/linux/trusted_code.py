"""The executable bytes that a Linux guest adds to its workload: kernel, system and agent."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from sealbench.build.builder import Builder
from sealbench.build.cache import Cache, Entry
from sealbench.build.code_formats import linux_code, program_code
from sealbench.build.commands import BUILD_TIMEOUT, build_command, temporary_folder
from sealbench.build.compiler import launch_and_probe
from sealbench.build.digests import file_digest, walk
from sealbench.build.elf import ELF_MAGIC
from sealbench.build.trusted_code import count_code, program_code_bytes, remembered
from sealbench.hosts import LocalHost
from sealbench.model.errors import SealbenchError
from sealbench.runtimes.linux.guest_spec import system_spec
from sealbench.runtimes.linux.images import LAUNCHER, SYSTEM_DISK, agent_rootfs, busybox_rootfs
from sealbench.runtimes.linux.kernel import Kernel, uncompressed

_AGENT_PACKAGE = "qemu-guest-agent"
_MODULE_SUFFIXES = (".ko", ".ko.xz")
_HARMLESS = re.compile(r"^debugfs \d|while changing ownership")


def kernel_code(store: Cache, kernel: Kernel) -> dict[str, int]:
    """That of its `image`, and of the `modules` that go into an initramfs."""

    def measure() -> dict[str, int]:
        return {
            "image": count_code(linux_code, kernel.image.read_bytes(), kernel.image),
            "modules": _distinct_code(_programs(kernel.entry.path / "boot")),
        }

    return remembered(store, {"kernel": kernel.entry.digest}, measure)


def initramfs_code(builder: Builder, kernel: Kernel) -> dict[str, int]:
    system, agent = busybox_rootfs(builder).code_bytes, agent_rootfs(builder).code_bytes
    launcher = program_code_bytes(launch_and_probe(builder).path / "launch")
    return {
        "kernel": sum(kernel_code(builder.cache, kernel).values()),
        "system": sum(system.values()),
        "agent": launcher + sum(size for path, size in agent.items() if path not in system),
    }


def disk_code(builder: Builder, kernel: Kernel, image: Entry) -> dict[str, int]:
    """Everything on the system disk counts, since the guest can load it at any time."""
    packages = ["?essential", *system_spec().packages]
    kept = builder.archive.resolve([name for name in packages if name != _AGENT_PACKAGE])
    for_agent = sorted({each.name for each in builder.archive.resolve(packages)} - {e.name for e in kept})
    inputs = {"disk": image.manifest.files[SYSTEM_DISK], "agent": for_agent}
    disk = remembered(builder.cache, inputs, lambda: _measure_disk(image.path / SYSTEM_DISK, for_agent))
    return {
        # The initramfs's modules are copies of some on the disk.
        "kernel": kernel_code(builder.cache, kernel)["image"] + disk["modules"],
        "system": disk["system"] + sum(busybox_rootfs(builder).code_bytes.values()),
        "agent": disk["agent"],
    }


def _measure_disk(disk: Path, agent_packages: Iterable[str]) -> dict[str, int]:
    with temporary_folder() as scratch:
        tree = Path(scratch).resolve()
        _unpack_disk(disk, tree)
        programs = set(_programs(tree))
        modules = {path for path in programs if path.name.endswith(_MODULE_SUFFIXES)}
        names = [LAUNCHER, *(name for package in agent_packages for name in _files_of(tree, package))]
        # A package may name a file through a link such as /lib.
        agent = programs & {(tree / name[1:]).parent.resolve() / Path(name).name for name in names}
        return {
            "modules": _distinct_code(modules),
            "agent": _distinct_code(agent),
            "system": _distinct_code(programs - modules - agent),
        }


def _unpack_disk(disk: Path, tree: Path) -> None:
    argv = ["env", f"--chdir={tree}", "debugfs", "-R", "rdump / .", str(disk.absolute())]
    done = LocalHost().run(argv, timeout=BUILD_TIMEOUT)
    # debugfs exits 0 whatever it failed to copy. An ordinary user cannot keep owners, and need not.
    faults = [line for line in done.error_text.splitlines() if not _HARMLESS.search(line)]
    if faults or not done.ok:
        raise SealbenchError(
            f"cannot unpack {disk} to count its code: {faults[0] if faults else done.failure}",
            f"make room in {tree.parent}, or set TMPDIR",
        )
    # Some files, such as /etc/gshadow, come out with no permissions at all.
    build_command("chmod", "-R", "u+rwX", tree)


def _files_of(tree: Path, package: str) -> Iterator[str]:
    records = tree / "var/lib/dpkg/info"
    for record in (*records.glob(f"{package}.list"), *records.glob(f"{package}:*.list")):
        yield from record.read_text().splitlines()


def _programs(tree: Path) -> Iterator[Path]:
    for name, path in walk(tree):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                if name.endswith(_MODULE_SUFFIXES) or file.read(len(ELF_MAGIC)) == ELF_MAGIC:
                    yield path


def _distinct_code(programs: Iterable[Path]) -> int:
    """A program that has several names counts once."""
    distinct = {file_digest(path): path for path in programs}.values()
    return sum(count_code(program_code, uncompressed(path), path.name) for path in distinct)
