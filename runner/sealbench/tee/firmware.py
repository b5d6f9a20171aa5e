"""What an OVMF image can do, read from the image itself: names and descriptors mislead."""

import lzma
import struct
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property

from sevsnpmeasure.ovmf import OVMF
from sevsnpmeasure.sev_hashes import SevHashes

from sealbench.hosts import Host

_LZMA_SECTION = uuid.UUID("ee4e5898-3914-4259-9d6e-dc7bd79403cf").bytes_le
_GLOBAL_VARIABLE = uuid.UUID("8be4df61-93ca-11d2-aa0d-00e098032b8c").bytes_le
_PLATFORM_KEY = _GLOBAL_VARIABLE + "PK\0".encode("utf-16-le")
# Only the code that checks a kernel against its hash knows this.
_KERNEL_HASH = uuid.UUID(SevHashes.SEV_KERNEL_ENTRY_GUID).bytes_le
# The driver TdTcg2Dxe.
_TD_MEASUREMENT = uuid.UUID("f062221e-c607-44c2-b0b4-c3886331d351").bytes_le
_UNCHANGED_KERNEL = b"etc/boot/"
_LARGEST_IMAGE = 16 << 20


@dataclass(frozen=True)
class Firmware:
    # On the host.
    path: str
    data: bytes = field(default=b"", repr=False)
    # Why it can be used for no TEE at all.
    fault: str = ""
    image: OVMF | None = field(default=None, repr=False, compare=False)
    # Where the guest finds the hashes of its kernel, initramfs and command line; 0 without such a place.
    hashes_address: int = 0

    @cached_property
    def _drivers(self) -> bytes:
        from uefi_firmware.uefi import GuidDefinedSection  # It takes long to load.

        try:
            section = GuidDefinedSection(self.data[self.data.find(_LZMA_SECTION) :], large_header=False)
            return lzma.LZMADecompressor(lzma.FORMAT_ALONE).decompress(section.data)
        except (lzma.LZMAError, struct.error):
            return self.data

    @cached_property
    def enforces_hashes(self) -> bool:
        """A place for hashes proves nothing: newer generic builds have one and never look at it."""
        return bool(self.hashes_address) and _KERNEL_HASH in self._drivers

    @property
    def reads_unchanged_kernel(self) -> bool:
        """Only then do the hashes fit in a plain guest, whose kernel header QEMU edits."""
        return _UNCHANGED_KERNEL in self._drivers

    @property
    def measures_td_boot(self) -> bool:
        return _TD_MEASUREMENT in self._drivers

    def lists(self, guid: str) -> bool:
        """Whether the table at the image's end has such an entry."""
        try:
            return self.image is not None and any(self.image.table_item(guid))
        except KeyError:
            return False


@contextmanager
def as_file(data: bytes) -> Iterator[str]:
    """sev-snp-measure reads firmware from a local file only."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        yield file.name


@cache
def inspect(host: Host, path: str) -> Firmware:
    read = host.run(["head", "-c", str(_LARGEST_IMAGE + 1), "--", path])
    if not read.ok:
        return Firmware(path, fault="cannot be read")
    data = read.stdout
    # The code half of a split image (OVMF_CODE) has an odd size.
    if not data or len(data) % (1 << 20):
        return Firmware(path, fault="is not a whole OVMF image")
    if _PLATFORM_KEY in data:
        return Firmware(path, fault="enforces Secure Boot, which refuses the guest's kernel")
    try:
        with as_file(data) as file:
            image = OVMF(file)
    except (RuntimeError, ValueError):
        return Firmware(path, fault="is damaged")
    address = image.sev_hashes_table_gpa() if image.is_sev_hashes_table_supported() else 0
    return Firmware(path, data, image=image, hashes_address=address)
