"""Debian's kernel, with the few modules that a guest loads before it has a disk."""

import lzma
import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sealbench.build.builder import Builder
from sealbench.build.cache import Entry, Manifest
from sealbench.build.commands import build_command
from sealbench.build.debian import describe
from sealbench.model.errors import SealbenchError
from sealbench.model.tees import REGISTRY, facts_of
from sealbench.runtimes.linux.guest_spec import kernel_spec


class KernelManifest(Manifest, frozen=True):
    release: str
    # Those that go into an initramfs.
    modules: tuple[str, ...] = ()


@dataclass(frozen=True)
class Kernel:
    """An entry with `vmlinuz`, `config`, and under `boot/` what goes into the initramfs."""

    entry: Entry[KernelManifest]

    @property
    def image(self) -> Path:
        return self.entry.path / "vmlinuz"

    @property
    def release(self) -> str:
        return self.entry.manifest.release

    def write_modules(self, names: Iterable[str], folder: Path) -> None:
        """With those that they need, uncompressed, and numbered in the order in which they load."""
        where = (f"--dirname={self.entry.path / 'all'}", f"--set-version={self.release}")
        plan = build_command("modprobe", f"--config={os.devnull}", *where, "--show-depends", "--all", *names)
        folder.mkdir(parents=True)
        files = dict.fromkeys(re.findall(r"^insmod (.*\.ko(?:\.xz)?)", plan, re.MULTILINE))
        for number, file in enumerate(map(Path, files)):
            (folder / f"{number:02}-{file.name.removesuffix('.xz')}").write_bytes(uncompressed(file))

    def check_supports(self, tee: str) -> None:
        config = set((self.entry.path / "config").read_text().splitlines())
        options = facts_of(tee).kernel_options
        if missing := [each for each in options if not {f"CONFIG_{each}=y", f"CONFIG_{each}=m"} & config]:
            raise SealbenchError(
                f"Linux {self.release} cannot run under {tee}: it lacks {', '.join(missing)}",
                "use the suite trixie or a newer one",
            )


def debian_kernel(builder: Builder) -> Kernel:
    spec = kernel_spec()
    # The kernel's own packages, without the initramfs tools that they depend on.
    packages = [each for each in builder.archive.resolve([spec.package]) if each.name.startswith("linux-")]
    # Every image carries the modules of every TEE, so that a twin is the same bytes.
    wanted = [*spec.boot_modules, *(name for tee in REGISTRY for name in facts_of(tee).kernel_modules)]

    def build(entry: Path) -> KernelManifest:
        with builder.cache.workspace(entry / "tree") as tree:
            builder.archive.extract(packages, tree)
            (image,) = tree.glob("boot/vmlinuz-*")
            release = image.name.removeprefix("vmlinuz-")
            shutil.copyfile(image, entry / "vmlinuz")
            shutil.copyfile(tree / f"boot/config-{release}", entry / "config")
            modules = entry / "all/lib/modules" / release
            shutil.copytree(next(tree.glob(f"**/lib/modules/{release}")), modules, symlinks=True)
        build_command("depmod", "--basedir", entry / "all", release)
        carried = _copy_modules(modules, wanted, entry / "boot")
        (entry / "boot/etc").mkdir()
        (entry / "boot/etc/modules").write_text(
            " ".join(name for name in spec.boot_modules if name in carried)
        )
        return KernelManifest(release=release, packages=describe(packages), modules=tuple(carried))

    inputs = {"packages": describe(packages), "spec": spec.model_dump(), "modules": wanted}
    return Kernel(builder.cache.obtain("kernels", inputs, build, KernelManifest, label="the guest kernel"))


def uncompressed(file: Path) -> bytes:
    return lzma.decompress(file.read_bytes()) if file.suffix == ".xz" else file.read_bytes()


def _module_name(path: str) -> str:
    return Path(path).name.partition(".ko")[0].replace("-", "_")


def _copy_modules(modules: Path, wanted: Iterable[str], destination: Path) -> list[str]:
    """Copy modules and what they depend on, uncompressed. Those that are built in have no file."""
    rows = [line.replace(":", "").split() for line in (modules / "modules.dep").read_text().splitlines()]
    files = {_module_name(row[0]): row for row in rows}
    chosen = sorted({file for name in wanted for file in files.get(name, [])})
    folder = destination / "lib/modules" / modules.name
    folder.mkdir(parents=True)
    for file in chosen:
        (folder / Path(file).name.removesuffix(".xz")).write_bytes(uncompressed(modules / file))
    for listing in ("modules.builtin", "modules.builtin.modinfo", "modules.order"):
        shutil.copyfile(modules / listing, folder / listing)
    build_command("depmod", "--basedir", destination, modules.name)
    # BusyBox reads modules.dep alone, and parses the other lists at every start if they are there.
    for index in folder.glob("modules.*"):
        if index.name != "modules.dep":
            index.unlink()
    return sorted(map(_module_name, chosen))
