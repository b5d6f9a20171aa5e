"""What Unikraft is handed at boot: its command line, its root, and for OVMF a disk that holds both."""

import re
import tempfile
from pathlib import Path

from sealbench.build.cpio import write_cpio
from sealbench.hosts import Host
from sealbench.hosts.network import BRIDGE_PORT, Port
from sealbench.model.startable import OVERLAY
from sealbench.runtimes.base import IMAGE, Placement, Program
from sealbench.runtimes.unikraft.kernel import UnikraftKernel

KERNEL = "kernel"
ROOTFS = "rootfs.cpio"
# A folder that QEMU presents as a FAT disk.
BOOT_DISK = "esp"

# Unikraft drops what goes beyond these without a word.
_MOST_VARIABLES = 8
_MOST_WORDS = 60
# At most so many are neither a variable nor an argument.
_OWN_WORDS = 10
_CPIO_TRAILER_BYTES = 124


def _quoted(word: str) -> str:
    """For Unikraft's own parser, in which a backslash is literal between single quotes."""
    return word if re.fullmatch(r"[\w./:=,+@%-]+", word) else "'" + word.replace("'", "'\"'\"'") + "'"


def _mounts(kernel: UnikraftKernel | None) -> list[str]:
    if kernel and kernel.has_posix_vfs:
        # It ignores the options of `extract`, so the RAM file system is an entry of its own.
        return ['"ramfs:/:ramfs"', '"initrd0:/:extract"']
    # ramfs=2 mounts one only where the kernel has not done so already.
    return ['"initrd0:/:extract::ramfs=2:"']


def environment_of(program: Program) -> dict[str, str]:
    """The ELF loader starts its program in PWD."""
    workdir = program.workload.workdir
    variables = dict(program.environment)
    if workdir != "/" or "PWD" in variables:
        variables["PWD"] = workdir
    room = min(_MOST_VARIABLES, _MOST_WORDS - _OWN_WORDS - len(program.command))
    # No workload is refused for a variable that it did not ask for.
    if len(variables) > room and "HOSTNAME" not in program.workload.environment:
        variables.pop("HOSTNAME", None)
    return variables


def _words(kernel: UnikraftKernel | None, program: Program, port: Port) -> list[str]:
    variables = environment_of(program)
    return [
        # Unikraft takes the first word for its own name.
        "unikraft",
        f"netdev.ip={port.cidr}:{BRIDGE_PORT.address}",
        *("vfs.fstab=[", *_mounts(kernel), "]"),
        *("env.vars=[", *(_quoted(f"{name}={value}") for name, value in variables.items()), "]"),
        "--",
        *map(_quoted, program.command),
    ]


def command_line(kernel: UnikraftKernel | None, program: Program, port: Port) -> str:
    """Without a kernel, the line for the official one."""
    return " ".join(_words(kernel, program, port))


def command_obstacle(kernel: UnikraftKernel | None, program: Program) -> str | None:
    if "" in program.command:
        return "its command has an empty argument, which Unikraft drops"
    if len(variables := environment_of(program)) > _MOST_VARIABLES:
        return (
            f"it has {len(variables)} environment variables ({', '.join(variables)}), "
            f"and Unikraft takes {_MOST_VARIABLES}: remove some from `environment`"
        )
    if program.workload.workdir != "/" and kernel and not kernel.enters_workdir:
        return "this kernel starts its program in /: build it with CONFIG_APPELFLOADER_VFSEXEC_ENVPWD=y"
    # QEMU adds the kernel's path as one more.
    if len(_words(kernel, program, BRIDGE_PORT)) >= _MOST_WORDS:
        return f"its command line has more than the {_MOST_WORDS} words that Unikraft takes"
    return None


def lay_out_root(host: Host, place: Placement) -> None:
    """The image's root, continued with the overlay: Unikraft reads one archive up to its trailer."""
    if not place.overlay:
        host.check(["ln", "-s", f"{IMAGE}/{ROOTFS}", f"{place.folder}/{ROOTFS}"])
        return
    with tempfile.TemporaryDirectory() as scratch:
        files, archive = Path(scratch, "files"), Path(scratch, "archive")
        files.mkdir()
        for name, data in place.overlay.items():
            (files / name).write_bytes(data)
        write_cpio(archive, {OVERLAY: files})
        join = f'cd "$1"; {{ head -c -{_CPIO_TRAILER_BYTES} {IMAGE}/{ROOTFS}; cat; }} >{ROOTFS}'
        host.check(["sh", "-ec", join, "sh", place.folder], stdin=archive.read_bytes())


def lay_out_boot_disk(host: Host, kernel: UnikraftKernel, line: str, place: Placement) -> None:
    names, boot = kernel.boot_files(), f"{place.folder}/{BOOT_DISK}/EFI/BOOT"
    # The stub writes a zero after each file that it loads, which lands in another's page if the file
    # fills its last one. So each has an odd length.
    text = line.encode()
    host.put(f"{boot}/{names['cmdl']}", text.ljust(len(text) | 1))
    padded = f'{{ cat "$1"/{ROOTFS}; echo; }} >"$2"'
    host.check(["sh", "-ec", padded, "sh", place.folder, f"{boot}/{names['initrd']}"])
    host.check(["ln", "-s", f"{place.folder}/{IMAGE}/{KERNEL}", f"{boot}/BOOTX64.EFI"])
    if "dtb" in names:
        # x86 has no use for it, but the stub insists. Unikraft loses an initrd that directly follows it in
        # memory. A folder gets a whole cluster of pages and is read only in part, which leaves a gap.
        host.check(["mkdir", f"{boot}/{names['dtb']}"])
