"""Whether a host is itself emulated. Then so is all that runs on it, under KVM too."""

from sealbench.hosts import Host
from sealbench.images.helper_programs import stage_helper
from sealbench.runtimes.base import Site

# How QEMU's emulator names itself through CPUID, whichever CPU model it shows.
_EMULATOR = "TCGTCGTCGTCG"
_known: dict[Host, bool] = {}


def is_emulated_host(site: Site) -> bool:
    if site.host not in _known:
        program = stage_helper(site.builder.cache, site.host, "hypervisor")
        _known[site.host] = site.host.check([program]).strip() == _EMULATOR
    return _known[site.host]
