"""What a host needs for confidential guests, QEMU aside: processor, kernel, BIOS and devices."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from sealbench.hosts import Host
from sealbench.model.checks import Check
from sealbench.model.settings import Settings
from sealbench.tee.host_facts import HostFacts, access_check, broken, device_check, passes

if TYPE_CHECKING:
    from sealbench.tee.vm import VmTee

IN_GRUB = "to GRUB_CMDLINE_LINUX in /etc/default/grub, run `sudo update-grub` and reboot"


def checks(host: Host, settings: Settings, tee: "VmTee") -> Iterator[Check]:
    facts = HostFacts.of(host)
    yield _processor(facts, tee)
    setting, value = (
        f"{tee.module}.{tee.parameter}",
        host.read(f"/sys/module/{tee.module}/parameters/{tee.parameter}"),
    )
    if value is None and not passes(host, "-d", f"/sys/module/{tee.module}"):
        remedy = f"sudo modprobe {tee.module}; if that fails, turn on virtualisation in the BIOS"
        yield broken("module parameters", f"{tee.module} is not loaded", remedy)
    # Vendors add a TEE to an old kernel and distributions leave it out of a new one, so ask the module.
    if value is None:
        detail = f"Linux {facts.release} cannot host {tee.title}: it has no parameter {setting}"
        yield broken("host kernel", detail, tee.kernel_remedy)
    yield Check("host kernel", True, f"Linux {facts.release}")
    is_on = value in ("Y", "1")
    if not is_on and tee.cpu_flag not in facts.flags:
        yield broken("BIOS", *tee.bios_fault(host))
    yield Check("BIOS", True, f"{tee.title} is on")
    if not is_on:
        yield broken("module parameters", f"{setting} is off", tee.parameter_remedy(host))
    yield Check("module parameters", True, f"{setting} is on")
    devices = {"/dev/kvm": f"sudo modprobe {tee.module}", **tee.devices}
    yield from (device_check(host, path, remedy) for path, remedy in devices.items())
    yield from (access_check(host, path, "kvm") for path in devices)
    if settings.accelerator == "tcg":
        detail = "it is set to tcg, and a TEE needs KVM"
        yield broken("accelerator", detail, "remove the setting `accelerator`")


def _processor(facts: HostFacts, tee: "VmTee") -> Check:
    capable, remedy = tee.is_capable(facts), f"use a bare-metal host with {tee.processors}"
    if tee.cpu_flag in facts.flags or (capable and not facts.virtual):
        return Check("CPU", True, facts.name)
    if capable:
        return broken("CPU", f"this is a virtual machine, which cannot host {tee.title} guests", remedy)
    return broken("CPU", f"{facts.name} has no {tee.title}", remedy)
