"""What a guest stands on: QEMU, the accelerator, the CPU model and the firmware."""

from dataclasses import replace

from sealbench.hosts import Host
from sealbench.model.checks import Check
from sealbench.model.settings import Settings
from sealbench.model.tees import NO_TEE
from sealbench.qemu.argv import Platform
from sealbench.qemu.installation import kvm_check, qemu_check
from sealbench.tee import host_checks, launch
from sealbench.tee.software import Stack, plain_firmware, qemu_program, stacks_with
from sealbench.tee.vm import VmTee, find_vm_tee, vm_tees

# Five-level paging only slows emulation down.
_EMULATED_CPU = "max,la57=off"


def _works(host: Host, settings: Settings, tee: VmTee, boots_linux: bool) -> bool:
    return host_checks.checks(host, settings, tee.name, boots_linux=boots_linux)[-1].ok


def _shaping_tee(host: Host, settings: Settings, tee: str, twin: bool, boots_linux: bool) -> VmTee | None:
    """The TEE whose demands a guest meets. A twin's is decided by the host, never by the list of targets."""
    if tee != NO_TEE:
        return find_vm_tee(tee)
    candidates = reversed(vm_tees()) if twin else ()
    return next((each for each in candidates if _works(host, settings, each, boots_linux)), None)


def stack_for(host: Host, settings: Settings, tee: VmTee, *, boots_linux: bool) -> Stack:
    """The one that passed the test launch; on a host without the TEE, the one that would be tried first."""
    if _works(host, settings, tee, boots_linux):
        return launch.find_stack(host, settings, tee, boots_linux=boots_linux).stack
    return stacks_with(host, settings, tee, qemu_program(host, settings), boots_linux=boots_linux)[0]


def choose_platform(
    host: Host,
    settings: Settings,
    tee: str,
    *,
    uefi: bool,
    twin: bool = False,
    boots_linux: bool = True,
    is_target: bool = False,
) -> Platform:
    """Never fails, so that a dry run can print the line for a host that lacks something.

    With `twin`, a plain guest differs from one under the host's TEE in that TEE alone.
    """
    if shape := _shaping_tee(host, settings, tee, twin, boots_linux):
        stack = stack_for(host, settings, shape, boots_linux=boots_linux)
        if tee == NO_TEE:
            return launch.twin(host, shape, stack)
        return launch.confidential(host, shape, stack, debug=settings.debug_guests)
    qemu = qemu_program(host, settings)
    accelerator: str = settings.accelerator
    if accelerator == "auto":
        accelerator = "kvm" if kvm_check(host, qemu).ok else "tcg"
    cpu = settings.guest_cpu if is_target and settings.guest_cpu else "host"
    if accelerator != "kvm" and cpu.partition(",")[0] == "host":
        cpu = _EMULATED_CPU + cpu.removeprefix("host")
    return Platform(qemu, accelerator, cpu, plain_firmware(host, settings) if uefi else None)


def platform_checks(
    host: Host,
    settings: Settings,
    tee: str,
    *,
    uefi: bool,
    twin: bool = False,
    boots_linux: bool = True,
    is_target: bool = False,
) -> list[Check]:
    """All that must hold for a guest to start on this platform."""
    if shape := _shaping_tee(host, settings, tee, twin, boots_linux):
        return host_checks.checks(host, settings, shape.name, boots_linux=boots_linux)
    platform = choose_platform(host, settings, tee, uefi=uefi, is_target=is_target)
    checks = [qemu_check(host, platform.qemu)]
    if platform.accelerator == "kvm":
        checks.append(kvm_check(host, platform.qemu))
    if platform.firmware:
        found = host.run(["test", "-r", platform.firmware]).ok
        detail = platform.firmware if found else f"there is no firmware at {platform.firmware}"
        remedy = "" if found else "sudo apt-get install ovmf, or set SEALBENCH_FIRMWARE"
        checks.append(Check("OVMF", found, detail, remedy))
    if (
        is_target
        and settings.guest_cpu
        and (output := launch.launch_failure(host, replace(platform, firmware=None)))
    ):
        detail = f"no guest starts with the CPU model {settings.guest_cpu} ({output})"
        checks.append(Check("CPU model", False, detail, "change the setting `guest_cpu`"))
    return checks
