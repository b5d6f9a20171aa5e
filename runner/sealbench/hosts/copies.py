"""Copying an image to a host once, under its digest."""

import logging
import re
import secrets
import tarfile
import tempfile
from pathlib import Path

from sealbench.hosts.base import Host
from sealbench.model.quantities import MIB

log = logging.getLogger(__name__)

_PIECE_BYTES = 16 * MIB
_PIECE_TIMEOUT = 600.0
_FOLDER = 'umask 077; mkdir -p -- "$1"; realpath -- "$1"'
# A copy gets its name only when it is whole. Another runner may have been quicker.
_UNPACK = """
cd "$1"
tar --extract --file=archive --preserve-permissions --no-same-owner
sync --file-system .
mv --no-target-directory copy "$2" || test -e "$2"
"""


def copy_once(host: Host, cache: str, path: Path, digest: str) -> str:
    folder = host.script(_FOLDER, cache.removeprefix("~/")).removesuffix("\n")
    copy = f"{folder}/{re.sub(r'[^A-Za-z0-9]', '-', digest)}"
    if host.run(["test", "-e", copy]).ok:
        return copy
    draft = f"{folder}/draft-{secrets.token_hex(8)}"
    with tempfile.TemporaryFile() as archive, host.spawn(["sleep", "infinity"], remove=draft):
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.add(path.resolve(), "copy")
        log.info(f"copying {archive.tell() / MIB:.1f} MiB to {host.name}")
        archive.seek(0)
        host.check(["mkdir", draft])
        while piece := archive.read(_PIECE_BYTES):
            host.check(["sh", "-c", 'cat >>"$1/archive"', "sh", draft], stdin=piece, timeout=_PIECE_TIMEOUT)
        host.script(_UNPACK, draft, copy, timeout=_PIECE_TIMEOUT)
    return copy
