"""What cannot be made equal between a confidential guest and its twin. It is printed with the result."""

from sealbench.hosts import Host
from sealbench.model.quantities import GIB, MIB, format_size
from sealbench.qemu.argv import Guest, Platform
from sealbench.tee.noise import shared_huge_pages
from sealbench.tee.vm import VmTee

EAGER_ACCEPT = "accept_memory=eager"
# From this size on, a q35 machine keeps 2 GiB of its memory below the address 4 GiB, and the rest above.
_SPLIT_FROM, _LOW_MEMORY = 2816 * MIB, 2 * GIB


def differences(host: Host, tee: VmTee, guest: Guest, own: Platform, twin: Platform) -> list[str]:
    shared = {
        "QEMU": (own.qemu, twin.qemu),
        "firmware": (own.firmware, twin.firmware),
        "CPU model": (own.cpu, twin.cpu),
    }
    found = [
        f"its {what} is {ours}, and that of its twin is {theirs}"
        for what, (ours, theirs) in shared.items()
        if ours != theirs
    ]
    if tee.private_memory:
        found += _private_memory(host, guest)
    return [*found, *tee.twin_differences(guest)]


def _private_memory(host: Host, guest: Guest) -> list[str]:
    found = [
        "its firmware accepts its memory at boot. The twin's is allocated before the boot instead, which "
        "adds to the twin's start time and peak memory, and KVM still maps each page at its first use"
    ]
    if guest.memory >= _SPLIT_FROM and EAGER_ACCEPT not in guest.command_line.split():
        late = format_size(guest.memory - _LOW_MEMORY)
        found.append(
            f"{late} of its memory is allocated and accepted only at its first use, unlike its twin's "
            "(the tuning eager-accept moves that into the boot)"
        )
    if shared_huge_pages(host) not in (None, "never", "deny"):
        found.append("its twin gets huge pages, which private memory cannot have (see `runner doctor`)")
    return found
