"""The executable bytes of a program and of a guest's firmware."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Protocol

from sealbench.build import code_formats
from sealbench.build.cache import Cache, Manifest, source_digests
from sealbench.hosts import Host
from sealbench.model.errors import SealbenchError

_SEABIOS = "bios-256k.bin"
_FIRST_READABLE = 'for file; do if [ -r "$file" ]; then sha256sum <"$file"; printf %s "$file"; exit; fi; done'


class BootPlatform(Protocol):
    @property
    def qemu(self) -> str: ...

    @property
    def firmware(self) -> str | None: ...


class _Counts(Manifest, frozen=True):
    code: dict[str, int]


def remembered(
    store: Cache, inputs: Mapping[str, object], measure: Callable[[], dict[str, int]]
) -> dict[str, int]:
    """A measurement that is taken once for these inputs."""
    inputs = {**inputs, "method": source_digests(measure)}
    return store.obtain("code", inputs, lambda folder: _Counts(code=measure()), _Counts).manifest.code


def count_code(counter: Callable[[bytes], int], data: bytes, name: object) -> int:
    try:
        return counter(data)
    except ValueError as error:
        raise SealbenchError(f"cannot count the code in {name}: {error}", "replace the file") from None


def program_code_bytes(path: Path) -> int:
    """Of an ELF or PE file, without padding."""
    return count_code(code_formats.program_code, path.read_bytes(), path)


def firmware_code_bytes(store: Cache, host: Host, platform: BootPlatform) -> int:
    """Of the firmware that this platform boots on this host."""
    places = [platform.firmware] if platform.firmware else _seabios_places(host, platform.qemu)
    checksum, _, path = host.script(_FIRST_READABLE, *places).partition("\n")
    if not path:
        raise SealbenchError(
            f"there is no firmware at {platform.firmware}"
            if platform.firmware
            else f"cannot find the SeaBIOS of {platform.qemu}",
            "`runner doctor` says how to install it",
        )

    def measure() -> dict[str, int]:
        return {"firmware": count_code(code_formats.firmware_code, host.get(path), path)}

    return remembered(store, {"firmware": checksum}, measure)["firmware"]


@cache
def _seabios_places(host: Host, qemu: str) -> list[str]:
    done = host.run([qemu, "-L", "help"])
    return [f"{folder}/{_SEABIOS}" for folder in done.text.splitlines()] if done.ok else []
