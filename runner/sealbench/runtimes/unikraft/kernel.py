"""Unikraft's ELF loader: the user's own build, or the prebuilt one that kraft pulls."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sealbench.build.builder import Builder
from sealbench.build.commands import build_command
from sealbench.model.errors import SealbenchError
from sealbench.model.settings import Settings, variable_for

BASE_RUNTIME = "base:latest"
# Its default log is drawn for a terminal, and would hide the reason for a failure.
_UNATTENDED = {
    "KRAFTKIT_NO_PROMPT": "true",
    "KRAFTKIT_NO_CHECK_UPDATES": "true",
    "KRAFTKIT_LOG_TYPE": "basic",
}
_GET_KRAFT = "run `runner setup kraft`, or set SEALBENCH_UNIKRAFT_KERNEL to an ELF loader for qemu/x86_64"
_GET_EFI = (
    "the prebuilt kernel has none: set SEALBENCH_UNIKRAFT_EFI_KERNEL to an ELF loader built with the EFI stub"
)
# A kernel ignores a parameter that it lacks, and the program would run without its environment or root.
_PARAMETER_OPTIONS = {
    "env.vars": "CONFIG_LIBPOSIX_ENVIRON_LIBPARAM=y",
    "vfs.fstab": "CONFIG_LIBVFSCORE_AUTOMOUNT_UP=y, or on posix-vfs with CONFIG_LIBPOSIX_VFS_FSTAB_USER=y",
}
# How posix-vfs, the file system stack that came with 0.20, describes vfs.fstab. vfscore has other words.
_POSIX_VFS = b"Filesystem table: dev:path:fs"
_NO_CPIO = b"via fstab without CPIO support"
_PULLED = {"runtime": BASE_RUNTIME}


@dataclass(frozen=True)
class UnikraftKernel:
    path: Path

    @property
    def is_efi(self) -> bool:
        with self.path.open("rb") as file:
            return file.read(2) == b"MZ"

    @property
    def version(self) -> str:
        found = re.search(
            rb"Unikraft[ \w]*\((\d[^)\0]*)\)|\0(\d+\.\d+\.\d+~[\w-]+)[\0\n]", self.path.read_bytes()
        )
        return (found[1] or found[2]).decode(errors="replace") if found else "unknown version"

    @property
    def has_posix_vfs(self) -> bool:
        return _POSIX_VFS in self.path.read_bytes()

    def checked(self) -> Self:
        content = self.path.read_bytes()
        for parameter, option in _PARAMETER_OPTIONS.items():
            if f"{parameter.partition('.')[2]}\0".encode() not in content:
                raise SealbenchError(
                    f"the Unikraft kernel {self.path} takes no {parameter} on its command line",
                    f"use an uncompressed ELF loader built with {option}",
                )
        if _NO_CPIO in content:
            raise SealbenchError(
                f"the Unikraft kernel {self.path} cannot unpack a root", "build it with CONFIG_LIBUKCPIO=y"
            )
        return self

    def boot_files(self) -> dict[str, str]:
        """Suffix -> file name. The stub has these names compiled in, and powers off if one is missing."""
        found = re.findall(rb"\\EFI\\BOOT\\([\w.-]+\.(cmdl|initrd|dtb))\0", self.path.read_bytes())
        names = {suffix.decode(): name.decode() for name, suffix in found}
        if not {"cmdl", "initrd"} <= names.keys():
            raise SealbenchError(
                f"{self.path} names no .cmdl and .initrd file",
                "build it with the default names for the EFI stub's command line and initrd",
            )
        return names


def _configured_path(settings: Settings, *, uefi: bool) -> Path | None:
    return (settings.unikraft_efi_kernel if uefi else None) or settings.unikraft_kernel


def kernel_at_hand(builder: Builder, *, uefi: bool) -> UnikraftKernel | None:
    """The kernel that a start would use, if it is on this machine already."""
    pulled = builder.cache.path_of("unikraft", _PULLED) / "kernel"
    path = _configured_path(builder.settings, uefi=uefi) or pulled
    return UnikraftKernel(path) if path.is_file() else None


def configured_kernel(settings: Settings, *, uefi: bool) -> UnikraftKernel | None:
    """None when the kernel is to come from kraft. Raises when there can be none."""
    path = _configured_path(settings, uefi=uefi)
    if path and not path.is_file():
        setting = "unikraft_kernel" if path == settings.unikraft_kernel else "unikraft_efi_kernel"
        raise SealbenchError(f"there is no Unikraft kernel at {path}", f"correct {variable_for(setting)}")
    kernel = UnikraftKernel(path).checked() if path else None
    if uefi and not (kernel and kernel.is_efi):
        raise SealbenchError("booting Unikraft through OVMF needs a kernel with an EFI stub", _GET_EFI)
    if not kernel and not settings.find_program("kraft"):
        raise SealbenchError("there is neither kraft nor a Unikraft kernel", _GET_KRAFT)
    return kernel


def unikraft_kernel(builder: Builder, *, uefi: bool) -> UnikraftKernel:
    return configured_kernel(builder.settings, uefi=uefi) or _pulled(builder)


def _pulled(builder: Builder) -> UnikraftKernel:
    """The tag moves, so the first pull is kept until --refresh."""

    def build(entry: Path) -> None:
        with builder.cache.workspace(entry / "package") as package:
            build_command(
                builder.settings.find_program("kraft") or "kraft",
                *("pkg", "pull", "--update", "--output", package),
                *("--plat", "qemu", "--arch", "x86_64", BASE_RUNTIME),
                environment=_UNATTENDED,
                hint="check the network, or set SEALBENCH_UNIKRAFT_KERNEL",
            )
            # kraft only warns, and exits with 0, when it cannot ask its registry.
            kernel = package / "unikraft/bin/kernel"
            if not kernel.is_file():
                raise SealbenchError(
                    f"kraft pulled no kernel for {BASE_RUNTIME}", "set SEALBENCH_UNIKRAFT_KERNEL"
                )
            shutil.copyfile(kernel, entry / "kernel")

    label = f"Unikraft's {BASE_RUNTIME}, with kraft"
    entry = builder.cache.obtain(
        "unikraft", _PULLED, build, label=label, pinned=True, rebuild=builder.archive.refresh
    )
    return UnikraftKernel(entry.path / "kernel").checked()
