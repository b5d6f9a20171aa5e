"""The part of QEMU's command line that a TEE decides, for the confidential guest and for its twin."""

import json
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from sevsnpmeasure.guest import snp_calc_launch_digest
from sevsnpmeasure.sev_hashes import SevHashes
from sevsnpmeasure.vcpu_types import CPU_SIGS

from sealbench.hosts import Host
from sealbench.qemu.argv import Guest, Platform
from sealbench.tee.firmware import Firmware, as_file
from sealbench.tee.host_facts import passes
from sealbench.tee.kinds import KINDS, SEV_POLICY_ES, SEV_POLICY_NO_DEBUG, SNP_POLICY, SNP_POLICY_DEBUG

OBJECT_ID = "tee"
QUOTING_SOCKET = "/var/run/tdx-qgs/qgs.socket"
QUOTING_CONFIGURATION = "/etc/qgs.conf"

# AMD's firmware checks what the guest is told of its processor, and AMD's own scripts use this model.
_AMD_CPU = "EPYC-v4"
# For a dry run on a host that has none. QEMU refuses to start with a wrong one.
_USUAL_C_BIT = 51
# Of the features in a vCPU's first state, QEMU asks only for SNP itself.
_SNP_ACTIVE = 0x1


def twin(qemu: str, tee: str, firmware: Firmware) -> Platform:
    """A plain guest with all that this TEE demands of a guest."""
    if tee == "tdx":
        return Platform(qemu, "kvm", "host", firmware.path, machine_options=("kernel-irqchip=split",))
    # QEMU writes the hashes for a confidential guest only, and this firmware boots nothing without them.
    address = firmware.hashes_address if firmware.enforces_hashes else 0
    return Platform(qemu, "kvm", _AMD_CPU, firmware.path, hashes_address=address)


def confidential(host: Host, qemu: str, tee: str, firmware: Firmware, *, debug: bool = False) -> Platform:
    plain = twin(qemu, tee, firmware)
    return replace(
        plain,
        hashes_address=0,
        machine_options=(*plain.machine_options, f"confidential-guest-support={OBJECT_ID}"),
        arguments=(
            "-object",
            _tdx_object(host) if tee == "tdx" else _sev_object(host, qemu, tee, firmware, debug),
        ),
    )


def _sev_object(host: Host, qemu: str, tee: str, firmware: Firmware, debug: bool) -> str:
    if tee == "snp":
        policy = SNP_POLICY | (SNP_POLICY_DEBUG if debug else 0)
    else:
        policy = (SEV_POLICY_ES if tee == "sev-es" else 0) | (0 if debug else SEV_POLICY_NO_DEBUG)
    options = f"cbitpos={c_bit(host, qemu) or _USUAL_C_BIT},reduced-phys-bits=1,policy={policy:#x}"
    hashes = ",kernel-hashes=on" if firmware.enforces_hashes else ""
    return f"{KINDS[tee].qemu_object},id={OBJECT_ID},{options}{hashes}"


def _tdx_object(host: Host) -> str:
    socket = quoting_address(host)
    return json.dumps({"qom-type": "tdx-guest", "id": OBJECT_ID, "quote-generation-socket": socket})


@cache
def c_bit(host: Host, qemu: str) -> int | None:
    """The page-table bit that marks a page as encrypted.

    QEMU names the host's bit when it is offered a wrong one, before it touches /dev/sev. That needs
    neither root, as CPUID's device does, nor working SEV firmware, as query-sev-capabilities does.
    """
    machine = ["-accel", "kvm", "-machine", "q35,confidential-guest-support=probe", "-nodefaults", "-S"]
    guest = ["-object", "sev-guest,id=probe,cbitpos=1,reduced-phys-bits=1", "-display", "none"]
    found = re.search(
        r"cbitpos check failed, host '(\d+)'", host.run([qemu, *machine, *guest], timeout=10).error_text
    )
    return (int(found[1]) or None) if found else None


@cache
def quoting_address(host: Host) -> dict[str, str]:
    """Where Intel's quoting daemon listens: on vsock if its configuration names a port."""
    port = re.search(r"^\s*port\s*=\s*([1-9]\d*)", host.read(QUOTING_CONFIGURATION) or "", re.MULTILINE)
    if port and not passes(host, "-S", QUOTING_SOCKET):
        return {"type": "vsock", "cid": "2", "port": port[1]}
    return {"type": "unix", "path": QUOTING_SOCKET}


def kernel_hashes(guest: Guest, folder: Path) -> bytes:
    """What QEMU would give a confidential guest. The guest's kernel and initramfs lie in `folder`."""
    return bytes(SevHashes(*_boot_files(guest, folder)).construct_table())


def snp_launch_digest(firmware: Firmware, guest: Guest, folder: Path) -> str:
    """It covers the kernel, initramfs and command line only where the firmware enforces their hashes."""
    boot = _boot_files(guest, folder) if firmware.enforces_hashes else ("", "", "")
    with as_file(firmware.data) as file:
        cpu = CPU_SIGS[_AMD_CPU]
        digest = snp_calc_launch_digest(guest.vcpus, cpu, file, *boot, _SNP_ACTIVE, firmware.snp_hash)
    return str(digest.hex())


def _boot_files(guest: Guest, folder: Path) -> tuple[str, str, str]:
    kernel, initrd = (str(folder / Path(name).name) if name else "" for name in (guest.kernel, guest.initrd))
    return kernel, initrd, guest.command_line
