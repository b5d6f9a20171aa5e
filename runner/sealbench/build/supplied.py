"""Programs that the user supplies, with the libraries that they load on the user's machine."""

import re
from dataclasses import dataclass
from pathlib import Path

from sealbench.build.elf import read_elf
from sealbench.hosts import LocalHost
from sealbench.model.errors import SealbenchError
from sealbench.model.settings import Settings, variable_for

# One process cannot mix two C libraries, so these always come from the root's own libc6.
_GLIBC = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|util|anl|mvec))\.so\.\d+")


@dataclass(frozen=True)
class Supplied:
    program: Path
    libraries: dict[str, Path]


def find_supplied(name: str, folder: Path, settings: Settings) -> Path:
    """`name` is a program to look up, or, with a slash in it, a path from the workload's folder."""
    if "/" in name:
        path = folder / Path(name).expanduser()
        if not path.is_file():
            raise SealbenchError(f"the program {path} does not exist", "fix its path in root.programs")
        return path
    found = settings.find_program(name)
    if found is None:
        raise SealbenchError(f"{name} is not installed", f"put it on PATH, or set {variable_for(name)}")
    return found


def with_libraries(program: Path) -> Supplied:
    elf = read_elf(program)
    if elf is None:
        raise SealbenchError(
            f"{program} is not an ELF program", "name the program itself, not a wrapper script"
        )
    if elf.machine != "x64":
        raise SealbenchError(f"{program} is built for {elf.machine}", "supply an x86-64 build")
    libraries = {}
    loaded = LocalHost().check(["ldd", str(program)]) if elf.libraries else ""
    for name, path in re.findall(r"^\s*(\S+) => (not found|/.*?)(?: \(0x\w+\))?$", loaded, re.MULTILINE):
        if path == "not found":
            raise SealbenchError(f"{program} needs {name}, which is not installed", "install that library")
        if not _GLIBC.fullmatch(Path(name).name):
            libraries[Path(name).name] = Path(path)
    return Supplied(program, libraries)
