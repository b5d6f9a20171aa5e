"""A results folder as one zip file, with a checksum for each file in it."""

import atexit
import hashlib
import io
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path, PurePosixPath

from sealbench.model.errors import SealbenchError
from sealbench.model.quantities import GIB, format_size
from sealbench.store.writing import replace_files

CHECKSUMS = "SHA256SUMS"
MAX_BYTES = 8 * GIB
_AGAIN = "get the file again, or make it with `runner archive`"


def write_archive(file: Path, members: Iterable[tuple[str, bytes, bool]]) -> None:
    """Each member is a name, its bytes, and whether it is a program. The same members give the same file."""
    buffer, sums = io.BytesIO(), ""

    def add(name: str, data: bytes, is_program: bool) -> None:
        entry = zipfile.ZipInfo(name)
        entry.external_attr = (0o100755 if is_program else 0o100644) << 16
        archive.writestr(entry, data, zipfile.ZIP_DEFLATED)

    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data, is_program in members:
            add(name, data, is_program)
            sums += f"{hashlib.sha256(data).hexdigest()}  {name}\n"
        add(CHECKSUMS, sums.encode(), is_program=False)
    replace_files({file: buffer.getvalue()})


@cache
def unpack(file: Path) -> Path:
    """Into a folder that lasts as long as this process. Only files with the right checksum get there."""
    folder = Path(tempfile.mkdtemp(prefix="sealbench-archive."))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(each.file_size for each in archive.infolist()) > MAX_BYTES:
                raise SealbenchError(
                    f"{file} holds more than {format_size(MAX_BYTES)}", "check that it is the right file"
                )
            for line in archive.read(CHECKSUMS).decode().splitlines():
                digest, _, name = line.partition("  ")
                if name.startswith("/") or ".." in PurePosixPath(name).parts:
                    raise SealbenchError(
                        f"{file} has an entry that points outside it: {name[:200]!r}", _AGAIN
                    )
                if hashlib.sha256(archive.read(name)).hexdigest() != digest:
                    raise SealbenchError(f"{name} in {file} has changed since the archive was made", _AGAIN)
                is_program = archive.getinfo(name).external_attr >> 16 & 0o100
                Path(archive.extract(name, folder)).chmod(0o755 if is_program else 0o644)
    except (zipfile.BadZipFile, zlib.error, KeyError, UnicodeDecodeError, RuntimeError, EOFError) as error:
        raise SealbenchError(
            f"{file} is not a results folder, nor a whole archive of one ({error})",
            f"name the folder that `runner sweep` printed; or {_AGAIN}",
        ) from None
    return folder
