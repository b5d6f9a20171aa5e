"""A TD's event log, in the TCG's format: what was measured into which register."""

import hashlib
import io
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from sealbench.tee.evidence import EvidenceError

NO_ACTION, SEPARATOR, ACTION = 3, 4, 0x80000007
_SHA384, _DIGEST_BYTES = 0x0C, 48
_FILLER = (b"\xff" * 8, bytes(8))
# A guest may leave out the filler after the log, and with it such bytes at the end of the last event.
_RESTORED_FILLER = b"\xff" * 16


@dataclass(frozen=True)
class Event:
    # As the log counts them: 0 is MRTD, and 1 is RTMR0.
    register: int
    kind: int
    digest: bytes
    data: bytes


def extended(digests: Iterable[bytes]) -> bytes:
    """A register's value after these."""
    value = bytes(_DIGEST_BYTES)
    for digest in digests:
        value = hashlib.sha384(value + digest).digest()
    return value


def read_events(log: bytes) -> list[Event]:
    """Those that extended a register."""
    try:
        return [event for event in _events(io.BytesIO(log + _RESTORED_FILLER)) if event.kind != NO_ACTION]
    except (struct.error, KeyError):
        raise EvidenceError("the event log is damaged") from None


def _take(stream: io.BytesIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(layout, stream.read(struct.calcsize(layout)))


def _sized(stream: io.BytesIO) -> bytes:
    (size,) = _take(stream, "<I")
    return bytes(*_take(stream, f"{size}s"))


def _events(stream: io.BytesIO) -> Iterator[Event]:
    # The first event has an older layout, and gives the size of each kind of digest.
    _take(stream, "<8x20x")
    header = io.BytesIO(_sized(stream))
    sizes = dict(_take(header, "<HH") for _ in range(*_take(header, "<24xI")))
    while (start := stream.read(8)) not in _FILLER:
        digests = {}
        for _ in range(*_take(stream, "<I")):
            (algorithm,) = _take(stream, "<H")
            (digests[algorithm],) = _take(stream, f"{sizes[algorithm]}s")
        register, kind = struct.unpack("<II", start)
        if len(digests[_SHA384]) != _DIGEST_BYTES:
            raise struct.error
        yield Event(register, kind, digests[_SHA384], _sized(stream))
