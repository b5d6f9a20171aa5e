"""A read-only disk with what a Linux guest needs to set up its scratch disk.

Only the images of jobs that use a disk carry it, so the others keep their size and their trusted code.
"""

import lzma
import os
import re
from pathlib import Path

from sealbench.images.builder import Builder
from sealbench.images.cache import HASHED, Entry, Facts, link_or_copy, recipe
from sealbench.images.commands import build_command
from sealbench.images.disk import write_disk
from sealbench.images.guest_spec import GUESTS
from sealbench.images.kernel import Kernel
from sealbench.images.root import build_root
from sealbench.model.workload import RootSpec

STORAGE_DISK = "storage.img"

_MODULES = {
    "scsi": ("virtio_scsi", "sd_mod"),
    "luks": ("dm_crypt", "aesni_intel", "xts"),
}
_ROOT = RootSpec(
    packages=("busybox", "cryptsetup-bin", "e2fsprogs"),
    keep=(
        *("/bin/busybox", "/sbin/cryptsetup", "/sbin/mke2fs", "/etc/mke2fs.conf"),
        # cryptsetup loads these by itself.
        *("/usr/lib/x86_64-linux-gnu/libgcc_s.so.1", "/usr/lib/x86_64-linux-gnu/ossl-modules"),
    ),
    files={"/set-up": "storage/set-up"},
)


def with_storage_tools(builder: Builder, kernel: Kernel, image: Entry) -> Entry:
    """The image with STORAGE_DISK beside its own files."""
    root = build_root(builder, _ROOT, GUESTS, "the tools for a scratch disk")

    def build(entry: Path) -> Facts:
        for name in image.manifest["files"]:
            link_or_copy(image.path / name, entry / name)
        with builder.cache.workspace(entry / "tree") as tree:
            link_or_copy(root.path, tree)
            (tree / "sys").mkdir()
            for group, names in _MODULES.items():
                _add_modules(kernel, names, tree / "modules" / group)
            write_disk(entry / STORAGE_DISK, tree, "storage", 0, {})
        facts = {
            key: value for key, value in image.manifest.items() if key not in ("digest", "bytes", "files")
        }
        return facts | {"packages": root.entry.packages | image.packages, HASHED: image.manifest["files"]}

    inputs = {
        "parts": [image.digest, root.digest, kernel.entry.digest],
        "recipe": recipe(__file__, "disk.py"),
    }
    return builder.cache.obtain("images", inputs, build)


def _add_modules(kernel: Kernel, names: tuple[str, ...], folder: Path) -> None:
    """Uncompressed, and numbered in the order in which they load."""
    where = (f"--dirname={kernel.entry.path / 'all'}", f"--set-version={kernel.release}")
    plan = build_command("modprobe", f"--config={os.devnull}", *where, "--show-depends", "--all", *names)
    folder.mkdir(parents=True)
    for number, path in enumerate(
        dict.fromkeys(re.findall(r"^insmod (.*\.ko(?:\.xz)?)", plan, re.MULTILINE))
    ):
        data = Path(path).read_bytes()
        name = f"{number:02}-{Path(path).name.removesuffix('.xz')}"
        (folder / name).write_bytes(lzma.decompress(data) if path.endswith(".xz") else data)
