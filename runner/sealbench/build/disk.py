"""Reproducible ext4 disks, made without privileges."""

import stat
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sealbench.build.commands import EPOCH, build_command
from sealbench.build.digests import walk
from sealbench.model.quantities import MIB

_BLOCK = 4096
# Named in full, so that the host's mke2fs.conf has no say.
_FEATURES = "none,has_journal,ext_attr,dir_index,filetype,extent,flex_bg,sparse_super,large_file,extra_isize"


@dataclass(frozen=True)
class Ownership:
    uid: int
    gid: int
    permissions: int


def write_disk(output: Path, folder: Path, label: str, spare: int, owners: Mapping[str, Ownership]) -> None:
    """A disk that holds `folder`, with `spare` bytes free. Root owns what `owners` does not name."""
    members = dict(walk(folder))
    used = sum(path.lstat().st_size + _BLOCK for path in members.values())
    identity = uuid.uuid5(uuid.NAMESPACE_OID, label)
    clock = {"E2FSPROGS_FAKE_TIME": str(EPOCH)}
    build_command(
        *("mke2fs", "-q", "-F", "-t", "ext4", "-O", _FEATURES, "-b", str(_BLOCK), "-I", "256", "-m", "0"),
        *("-N", str(2 * len(members) + 4096), "-J", "size=8", "-L", label, "-U", str(identity)),
        *("-E", f"hash_seed={identity},root_owner=0:0,no_copy_xattrs", "-d", folder, output),
        f"{(used + used // 8 + spare) // MIB + 24}M",
        environment=clock,
    )
    # mke2fs copies the builder's owner and times into each inode.
    edits = []
    for name, path in {"": folder, **members}.items():
        if '"' in name or "\n" in name:
            # debugfs cannot be told such a name, so it keeps the builder's.
            continue
        mode = path.lstat().st_mode
        owner = owners.get(name, Ownership(0, 0, stat.S_IMODE(mode)))
        fields = {"uid": owner.uid, "gid": owner.gid, "mode": stat.S_IFMT(mode) | owner.permissions}
        edits += [f'sif "/{name}" {field} {value}' for field, value in fields.items()]
        edits += [f'sif "/{name}" {field} @{EPOCH}' for field in ("atime", "ctime", "mtime")]
    build_command(
        "debugfs",
        "-w",
        "-f",
        "-",
        output,
        stdin="\n".join(edits).encode(errors="surrogateescape"),
        environment=clock,
    )
