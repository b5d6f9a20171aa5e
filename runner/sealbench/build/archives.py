"""Looking into a tar archive from elsewhere, before any program unpacks it."""

import io
import posixpath
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import zstandard

from sealbench.model.errors import SealbenchError
from sealbench.model.quantities import GIB, format_size

MAX_BYTES = 16 * GIB
MAX_ENTRIES = 1_000_000
_ZSTD = b"\x28\xb5\x2f\xfd"


@contextmanager
def opened_tar(file: Path, name: str) -> Iterator[tarfile.TarFile]:
    """For reading once, from its start to its end."""
    try:
        with file.open("rb") as raw:
            # Before Python 3.14, tarfile knows every usual compression but this.
            stream: BinaryIO | io.RawIOBase = zstandard.open(raw) if raw.peek(4).startswith(_ZSTD) else raw
            with tarfile.open(fileobj=stream, mode="r|*") as archive:
                yield archive
    except (tarfile.TarError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise SealbenchError(
            f"{name} is not a whole tar archive ({error})",
            "save it again with `docker save` or `docker export`",
        ) from None


def write_uncompressed(file: Path, copy: Path) -> None:
    """Neither skopeo nor umoci takes every compression."""
    with opened_tar(file, str(file)) as archive, tarfile.open(copy, "w") as plain:
        for member in archive:
            plain.addfile(member, archive.extractfile(member) if member.isfile() else None)


@dataclass
class Budget:
    """What the archives of one image hold together."""

    name: str
    bytes: int = 0
    entries: int = 0

    def add(self, size: int) -> None:
        self.bytes, self.entries = self.bytes + size, self.entries + 1
        if self.bytes > MAX_BYTES or self.entries > MAX_ENTRIES:
            limits = f"{format_size(MAX_BYTES)} or {MAX_ENTRIES:,} files"
            raise SealbenchError(f"{self.name} holds more than {limits}", "make the image smaller")

    def inspect(self, file: Path, *, is_layer: bool = False) -> set[str]:
        """Gives the names at the archive's top."""
        top = set()
        # Some builders leave out a layer's last padding, and its digest has shown it to be whole.
        with opened_tar(file, self.name) as archive, suppress(*([tarfile.ReadError] if is_layer else [])):
            for member in archive:
                self.add(member.size)
                # A symbolic link is only text, which is later read inside the image.
                for path in (member.name, *([member.linkname] if member.islnk() else [])):
                    if _first_part(path) == "..":
                        raise SealbenchError(
                            f"{self.name} has an entry that points outside it: {path[:200]!r}",
                            "use an archive that you trust",
                        )
                top.add(_first_part(member.name))
        return top


def _first_part(path: str) -> str:
    return posixpath.normpath(path.lstrip("/")).partition("/")[0]
