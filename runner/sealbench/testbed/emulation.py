"""Whether a host is itself emulated. Then so is all that runs on it, under KVM too."""

from functools import cache
from pathlib import Path

from sealbench.build.cache import Cache
from sealbench.build.compiler import stage_helper
from sealbench.hosts import Host

# How QEMU's emulator names itself through CPUID, whichever CPU model it shows.
_EMULATOR = "TCGTCGTCGTCG"


@cache
def is_emulated_host(host: Host, cache_folder: Path) -> bool:
    return host.check([stage_helper(Cache(cache_folder), host, "hypervisor")]).strip() == _EMULATOR
