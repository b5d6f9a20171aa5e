"""The Occlum that the user has installed."""

import re
from dataclasses import dataclass
from pathlib import Path

from sealbench.model.errors import SealbenchError
from sealbench.model.settings import Settings

OLDEST = (0, 30)
# Occlum's packages add this folder to the PATH of login shells only.
PACKAGED = Path("/opt/occlum/build/bin/occlum")
# Where its tools look for the system's files.
SYSTEM = Path("/")
_GET_IT = "on Ubuntu 22.04, run `runner setup occlum`"


@dataclass(frozen=True)
class Occlum:
    version: tuple[int, ...]
    home: Path
    glibc: tuple[int, ...]

    @property
    def glibc_folder(self) -> Path:
        return self.home / "glibc/lib"

    def program(self, name: str) -> Path:
        return self.home / "build/bin" / name

    def library_os(self, *, sgx: bool) -> Path:
        return self._library("libos", sgx=sgx)

    def pal(self, *, sgx: bool) -> Path:
        """The part outside the enclave, which creates it."""
        return self._library("pal", sgx=sgx)

    def _library(self, name: str, *, sgx: bool) -> Path:
        version = ".".join(map(str, self.version))
        return self.home / f"build/lib/libocclum-{name}{'' if sgx else '_sim'}.so.{version}"


def occlum_script(settings: Settings) -> Path:
    """Links are followed, because the script finds the rest of Occlum from its own path."""
    return (settings.find_program("occlum") or PACKAGED).resolve()


def find_occlum(settings: Settings) -> Occlum:
    script = occlum_script(settings)
    if not script.is_file():
        raise SealbenchError("occlum is not installed", _GET_IT)
    home = script.parent.parent.parent
    # It has no command that prints its version.
    version = _numbers(
        home / "include/occlum_version.h",
        rb"(?s)MAJOR_VERSION\s+(\d+).*?MINOR_VERSION\s+(\d+).*?PATCH_VERSION\s+(\d+)",
    )
    if version[:2] < OLDEST:
        raise SealbenchError(f"Occlum {version[0]}.{version[1]} is older than 0.30", _GET_IT)
    occlum = Occlum(version, home, _numbers(home / "glibc/lib/libc.so.6", rb"release version (\d+)\.(\d+)"))
    for part in (occlum.program("copy_bom"), occlum.library_os(sgx=True), occlum.library_os(sgx=False)):
        if not part.is_file():
            raise _incomplete(part)
    return occlum


def _numbers(file: Path, pattern: bytes) -> tuple[int, ...]:
    found = re.search(pattern, file.read_bytes()) if file.is_file() else None
    if not found:
        raise _incomplete(file)
    return tuple(map(int, found.groups()))


def _incomplete(part: Path) -> SealbenchError:
    return SealbenchError(f"Occlum is incomplete: {part} is missing or damaged", _GET_IT)
