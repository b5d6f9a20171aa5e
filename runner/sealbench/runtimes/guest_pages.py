"""Whether a guest's memory is in pages of the size that was asked for, which a twin must share."""

from sealbench.hosts import Host
from sealbench.model.checks import Check
from sealbench.model.quantities import format_size
from sealbench.qemu.argv import HUGE_PAGE, Guest, Platform
from sealbench.qemu.machine import Machine
from sealbench.qemu.pages import Pages, huge_page_refusal, mapped_by_kvm, mapping_of

# Of a guest's memory, in pages of its size. KVM's count of private memory includes what the guest shares.
_LEAST_SHARE, _LEAST_SHARE_OF_PRIVATE = 0.9, 0.5


def page_checks(host: Host, platform: Platform) -> list[Check]:
    if platform.page_size != HUGE_PAGE or platform.private_memory or not (refusal := huge_page_refusal(host)):
        return []
    detail = f"it needs huge pages to match this host's confidential guests, but {refusal[0]}"
    return [Check("huge pages", False, detail, refusal[1])]


def pages_in_use(machine: Machine, guest: Guest, platform: Platform) -> Pages | None:
    if platform.private_memory:
        pages = mapped_by_kvm(machine)
    else:
        mapping = mapping_of(machine, guest.memory)
        pages = mapping.pages if mapping else None
    return pages if pages and pages.total else None


def wrong_pages(pages: Pages, guest: Guest, platform: Platform) -> list[str]:
    wanted, least = guest.page_size, _LEAST_SHARE_OF_PRIVATE if platform.private_memory else _LEAST_SHARE
    if not wanted or pages.share(wanted) >= least:
        return []
    problem = f"only {pages.share(wanted):.0%} of the guest's memory is in pages of {format_size(wanted)}"
    if wanted == HUGE_PAGE:
        problem += ": free some of the host's, and run `echo 1 | sudo tee /proc/sys/vm/compact_memory`"
    return [problem]
