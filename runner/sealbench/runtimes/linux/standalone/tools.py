"""Debian's tools for disks, run from the cache. They need no privilege, and are the same on any host."""

import os
from dataclasses import dataclass
from pathlib import Path

from sealbench.build.builder import Builder
from sealbench.build.cache import Entry
from sealbench.build.commands import build_command
from sealbench.build.host_tools import TREE, unpacked
from sealbench.build.minimal_rootfs import LIBRARY_FOLDER

_PACKAGES = ("systemd-ukify", "systemd-boot-efi", "dosfstools", "mtools", "fdisk", "qemu-utils")


@dataclass(frozen=True)
class DiskTools:
    entry: Entry

    def path(self, name: str) -> Path:
        return self.entry.path / TREE / name.lstrip("/")

    def run(self, program: str, *arguments: str | Path, cwd: Path, stdin: str = "") -> str:
        libraries = self.path(LIBRARY_FOLDER)
        # Nothing of the user's own, such as ~/.mtoolsrc or PYTHONPATH, has a say.
        variables = {
            "GCONV_PATH": str(libraries / "gconv"),
            "LC_ALL": "C",
            "MTOOLSRC": os.devnull,
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONHOME": str(self.path("/usr")),
            "PYTHONNOUSERSITE": "1",
            "PYTHONPATH": str(self.path("/usr/lib/python3/dist-packages")),
        }
        loader = (libraries / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path", libraries)
        return build_command(
            *loader, self.path(program), *arguments, cwd=cwd, environment=variables, stdin=stdin.encode()
        )


def disk_tools(builder: Builder) -> DiskTools:
    return DiskTools(unpacked(builder, _PACKAGES, "the tools for disks"))
