"""Each TEE's chain from the processor to the quoting daemon, walked as far as its first broken link."""

import time
from collections.abc import Iterator

from sealbench.hosts import Host
from sealbench.model.checks import Check
from sealbench.model.errors import HostError
from sealbench.model.quantities import MIB
from sealbench.model.settings import Settings, variable_for
from sealbench.qemu.argv import Guest, Platform, qemu_argv
from sealbench.qemu.installation import qemu_check
from sealbench.qemu.machine import Machine
from sealbench.tee import links, sgx
from sealbench.tee.failures import explain
from sealbench.tee.host_facts import HostFacts, dotted, passes, read_all
from sealbench.tee.kinds import KINDS
from sealbench.tee.launch import c_bit, confidential, quoting_address
from sealbench.tee.links import broken
from sealbench.tee.software import firmware_for, qemu_program, qemu_version

_SETUP = "run `runner setup qemu`"
_LINUX_WITH_SGX = (5, 11)
_LAUNCH_SECONDS = 60.0
_WALKED: dict[tuple[Host, str, str, bool], list[Check]] = {}


def checks(host: Host, settings: Settings, tee: str, *, boots_linux: bool = True) -> list[Check]:
    """The links that hold, and then the first that does not: what follows it would fail for its sake."""
    # Walked once, so that a twin keeps its shape throughout a sweep.
    key = (host, repr(settings), tee, boots_linux)
    if key not in _WALKED:
        walked = []
        for link in _enclave_links(host) if tee == "sgx" else _guest_links(host, settings, tee, boots_linux):
            walked.append(link)
            if not link.ok:
                break
        _WALKED[key] = walked
    return list(_WALKED[key])


def advice(settings: Settings, tee: str) -> list[Check]:
    """What stops no sweep, but keeps its trials from being `attested`."""
    if tee not in ("snp", "tdx"):
        return []
    setting, service = ("amd_kds", settings.amd_kds) if tee == "snp" else ("intel_pcs", settings.intel_pcs)
    if service:
        return [Check("certificates", True, f"from the service in {setting}")]
    detail = "no service is named to get them from, so reports stay unverified"
    return [broken("certificates", detail, f"set {variable_for(setting)}: docs/evidence.md has the address")]


def _guest_links(host: Host, settings: Settings, tee: str, boots_linux: bool) -> Iterator[Check]:
    facts = HostFacts.of(host)
    devices = {"/dev/kvm": f"sudo modprobe {KINDS[tee].module}"}
    if tee != "tdx":
        devices["/dev/sev"] = "sudo modprobe ccp; if that does not help, update the BIOS"
    yield links.processor(facts, tee)
    yield links.bios(host, facts, tee)
    yield links.kernel(host, facts, tee)
    yield links.module(host, tee)
    yield from (links.device(host, path, remedy) for path, remedy in devices.items())
    yield qemu_link(host, settings, tee)
    yield firmware_link(host, settings, tee, boots_linux=boots_linux)
    yield from (links.permission(host, path, "kvm") for path in devices)
    if settings.accelerator == "tcg":
        yield broken(
            "accelerator", "it is set to tcg, and a TEE needs KVM", "remove the setting `accelerator`"
        )
    yield _quoting_daemon(host) if tee == "tdx" else _c_bit(host, settings)
    qemu, firmware = (
        qemu_program(host, settings),
        firmware_for(host, settings, tee, boots_linux=boots_linux)[0],
    )
    yield launch_link(host, confidential(host, qemu, tee, firmware, debug=settings.debug_guests))


def launch_link(host: Host, platform: Platform) -> Check:
    """Only a launch shows some faults, such as a BIOS that leaves no address space for this kind of guest."""
    argv = qemu_argv(platform, Guest(1, 256 * MIB))
    with host.scratch() as folder, Machine.start(host, argv, folder) as machine:
        try:
            machine.connect(time.monotonic() + _LAUNCH_SECONDS)
        except HostError as error:
            output = " ".join(machine.process.console.text().split())[-600:] or str(error)
            return broken("launch", f"a test launch failed ({output})", explain(output) or "see `sudo dmesg`")
    return Check("launch", True, "QEMU started an encrypted guest")


def qemu_link(host: Host, settings: Settings, tee: str) -> Check:
    kind, qemu = KINDS[tee], qemu_program(host, settings)
    remedy = f"remove the setting `qemu`, and {_SETUP}" if settings.qemu else _SETUP
    if not (runs := qemu_check(host, qemu)).ok:
        return broken("QEMU", runs.detail, remedy)
    version = qemu_version(host, qemu)
    if version < kind.qemu:
        return broken(
            "QEMU", f"QEMU {dotted(version)} is too old: {kind.title} takes {dotted(kind.qemu)}", remedy
        )
    if kind.qemu_object not in host.run([qemu, "-object", "help"]).text.split():
        return broken("QEMU", f"{qemu} was built without {kind.qemu_object}", remedy)
    return runs


def firmware_link(host: Host, settings: Settings, tee: str, *, boots_linux: bool = True) -> Check:
    firmware, fault = firmware_for(host, settings, tee, boots_linux=boots_linux)
    if fault:
        return broken(
            "firmware", fault, f"remove the setting `firmware`, and {_SETUP}" if settings.firmware else _SETUP
        )
    return Check(
        "firmware", True, firmware.path + (", with kernel hashes" if firmware.enforces_hashes else "")
    )


def _c_bit(host: Host, settings: Settings) -> Check:
    if bit := c_bit(host, qemu_program(host, settings)):
        return Check("C-bit", True, str(bit))
    return broken("C-bit", "QEMU finds no encryption bit in this processor", _SETUP)


def _quoting_daemon(host: Host) -> Check:
    name, address = "quoting daemon", quoting_address(host)
    if "qgs" not in read_all(host, "/proc/[0-9]*/comm") and not passes(host, "-S", address.get("path", "")):
        remedy = (
            "install tdx-qgs and libsgx-dcap-default-qpl from Intel's repository, register the platform "
            "with Intel, and run `sudo systemctl start qgsd`"
        )
        return broken(
            name, "Intel's quoting daemon (qgs) is not running, so a guest could prove nothing", remedy
        )
    if "path" in address and not passes(host, "-w", address["path"]):
        remedy = "run as root, or join the group that owns the socket"
        return broken(name, f"this user cannot connect to {address['path']}", remedy)
    return Check(name, True, address.get("path") or f"vsock port {address['port']}")


def _enclave_links(host: Host) -> Iterator[Check]:
    facts = HostFacts.of(host)
    if facts.vendor != "GenuineIntel":
        yield broken("CPU", f"{facts.name} has no SGX", "use an Intel Xeon with SGX")
    yield Check("CPU", True, facts.name)
    if "sgx" not in facts.flags:
        if facts.linux < _LINUX_WITH_SGX:
            detail = f"Linux {facts.release} has no SGX driver, which came with {dotted(_LINUX_WITH_SGX)}"
            yield broken("host kernel", detail, "use Debian 12, Ubuntu 22.04 or newer")
        remedy = "choose a type of VM that has SGX" if facts.virtual else "set SGX to Enabled in the BIOS"
        yield broken("BIOS", f"SGX is off, or {facts.name} has none", remedy)
    if "sgx_lc" not in facts.flags:
        remedy = "unlock SGX launch control in the BIOS; without such a switch, use a newer processor"
        yield broken("BIOS", "Linux needs SGX's flexible launch control, which is absent", remedy)
    yield Check("BIOS", True, "SGX is on")
    yield links.device(host, sgx.DEVICE, "boot without `nosgx`; in a container, pass the device in")
    yield links.permission(host, sgx.DEVICE, "sgx")
    if (
        "noexec"
        in host.run(["findmnt", "-no", "OPTIONS", "--target", sgx.DEVICE]).text.replace(",", " ").split()
    ):
        yield broken("/dev", "it is mounted noexec, so no enclave can run", "sudo mount -o remount,exec /dev")
