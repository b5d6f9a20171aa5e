"""The lean kernel: Debian's Linux source, compiled with little more than a confidential guest needs."""

import os
import shutil
import time
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from sealbench.build.builder import Builder
from sealbench.build.cache import Entry, link_or_copy
from sealbench.build.commands import EPOCH, build_command
from sealbench.build.debian import Package, describe
from sealbench.hosts import LocalHost
from sealbench.model.checks import Check
from sealbench.model.settings import search_path
from sealbench.runtimes.linux.kernel import Kernel, KernelManifest, debian_kernel
from sealbench.runtimes.linux.lean_config import check_kept, format_config, wanted_options

_SOURCE_PACKAGE = "linux-source"
# Program -> the Debian and Ubuntu package that has it.
_PROGRAMS = {
    "make": "make",
    "gcc": "gcc",
    "ld": "binutils",
    "flex": "flex",
    "bison": "bison",
    "bc": "bc",
    "xz": "xz-utils",
    "zstd": "zstd",
}
# In place of the time and the names that Linux would write into its image.
_BUILD_IDENTITY = (
    f"KBUILD_BUILD_TIMESTAMP={time.strftime('%Y-%m-%d %H:%M:%S UTC', time.gmtime(EPOCH))}",
    "KBUILD_BUILD_USER=sealbench",
    "KBUILD_BUILD_HOST=sealbench",
    "KBUILD_BUILD_VERSION=1",
)


@cache
def lean_build_check() -> Check:
    host, name = LocalHost(), "tools for the lean kernel"
    missing = [package for program, package in _PROGRAMS.items() if not host.which(program)]
    if not host.run(["gcc", "-E", "-"], stdin=b"#include <gelf.h>\n").ok:
        missing.append("libelf-dev")
    if missing:
        detail = f"compiling the lean kernel needs {', '.join(missing)}"
        return Check(name, False, detail, f"sudo apt-get install {' '.join(missing)}")
    return Check(name, True, "installed")


def lean_kernel(builder: Builder) -> Kernel:
    wanted = wanted_options((debian_kernel(builder).entry.path / "config").read_text())
    packages = source_packages(builder)
    compiled = _compiled(builder, packages, wanted)

    def build(entry: Path) -> KernelManifest:
        for name in ("vmlinuz", "config"):
            link_or_copy(compiled.path / name, entry / name)
        (entry / "boot/etc").mkdir(parents=True)
        (entry / "boot/etc/modules").touch()
        return KernelManifest(release=compiled.manifest.release, packages=describe(packages))

    inputs = {"compiled": compiled.digest, "packages": describe(packages)}
    return Kernel(builder.cache.obtain("kernels", inputs, build, KernelManifest))


def _compiled(
    builder: Builder, packages: Sequence[Package], wanted: Mapping[str, str]
) -> Entry[KernelManifest]:

    def build(entry: Path) -> KernelManifest:
        with builder.cache.workspace(entry / "tree") as tree:
            source = unpack_source(builder, packages, tree)
            configure(source, wanted)
            _make(source, f"--jobs={len(os.sched_getaffinity(0))}", "bzImage")
            shutil.copyfile(source / "arch/x86/boot/bzImage", entry / "vmlinuz")
            shutil.copyfile(source / ".config", entry / "config")
            return KernelManifest(release=(source / "include/config/kernel.release").read_text().strip())

    inputs = {
        "packages": describe(packages),
        "options": wanted,
        "identity": _BUILD_IDENTITY,
        "toolchain": _toolchain(),
    }
    label = "the lean kernel (once; about 10 minutes on two cores)"
    return builder.cache.obtain("compiled", inputs, build, KernelManifest, label=label, pinned=True)


@cache
def _toolchain() -> list[str]:
    return [build_command(program, "--version").splitlines()[0] for program in ("gcc", "ld", "zstd")]


def source_packages(builder: Builder) -> list[Package]:
    """The source itself, without the tools that it depends on."""
    return [each for each in builder.archive.resolve([_SOURCE_PACKAGE]) if each.name.startswith("linux-")]


def unpack_source(builder: Builder, packages: Sequence[Package], tree: Path) -> Path:
    builder.archive.extract(packages, tree / "package")
    (archive,) = tree.glob("package/usr/src/linux-source-*.tar.xz")
    source = tree / "linux"
    source.mkdir()
    build_command("tar", "-xf", archive, "-C", source, "--strip-components=1", "--no-same-owner")
    return source


def configure(source: Path, wanted: Mapping[str, str]) -> None:
    """Answer no to all but `wanted`, as `make tinyconfig` does before it trades speed for size."""
    (source / "wanted.config").write_text(format_config(wanted))
    _make(source, "KCONFIG_ALLCONFIG=wanted.config", "allnoconfig")
    check_kept(wanted, (source / ".config").read_text())


def _make(source: Path, *arguments: str) -> None:
    # Variables such as KCFLAGS or ARCH would change the kernel behind the cache's back.
    clean = ("env", "-i", f"PATH={search_path()}", f"HOME={Path.home()}", *_BUILD_IDENTITY)
    hint = "Linux needs 2 GB free in the cache folder, whose path must have no space or colon"
    build_command("nice", *clean, "make", "--silent", *arguments, cwd=source, hint=hint)
