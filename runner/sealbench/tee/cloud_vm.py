"""A host that is itself a confidential VM: recognising one, and asking it for evidence."""

import re
from dataclasses import dataclass
from functools import cache

from sealbench.hosts import Shell
from sealbench.model.errors import HostError
from sealbench.model.settings import Settings
from sealbench.model.tees import NO_TEE
from sealbench.tee.attestation import vtpm
from sealbench.tee.attestation.collect import guest_evidence
from sealbench.tee.evidence import REPORT, Evidence, EvidenceError, fresh_nonce
from sealbench.tee.host_facts import HostFacts, encryption_features, passes
from sealbench.tee.vm import find_vm_tee, vm_tees

# The journal keeps the boot's lines after the kernel's own buffer has lost them.
_BOOT_LOG = "dmesg; journalctl --dmesg --quiet --no-pager --grep='Memory Encryption|Isolation Config'"
# The last digit is Hyper-V's kind of isolation. Group A is odd under a paravisor.
_HYPER_V = re.compile(r"Isolation Config: Group A 0x\w*(\w), Group B 0x\w*(\d)\b")


@dataclass(frozen=True)
class OwnTee:
    tee: str
    paravisor: bool = False


@cache
def own_tee(host: Shell) -> OwnTee:
    """What the host seems to run under. That refuses a label; only evidence earns one."""
    log = host.run(["sh", "-c", _BOOT_LOG]).text
    isolation = _HYPER_V.search(log)
    for tee in vm_tees():
        if isolation and tee.paravisor and tee.paravisor.isolation == int(isolation[2]):
            return OwnTee(tee.name, paravisor=bool(int(isolation[1], 16) & 1))
    features, flags = encryption_features(log), HostFacts.of(host).flags
    for tee in reversed(vm_tees()):
        has_device = any(passes(host, "-e", path) for path in tee.guest_paths)
        if has_device or tee.kernel_feature in features or tee.guest_cpu_flag in flags:
            return OwnTee(tee.name)
    return OwnTee(NO_TEE)


def own_evidence(host: Shell, settings: Settings, tee: str) -> Evidence:
    """What is unavailable is recorded as its `failure`."""
    if not (own_tee(host).paravisor and find_vm_tee(tee).paravisor):
        return guest_evidence(host, settings, find_vm_tee(tee))
    nonce = fresh_nonce()
    try:
        wrapped = vtpm.fresh_report(host, nonce)
        if wrapped.tee != tee:
            raise EvidenceError(f"the vTPM's report comes from {wrapped.tee}")
    except (HostError, EvidenceError) as error:
        return Evidence(tee=tee, source="guest", failure=str(error))
    return Evidence(
        tee=tee,
        source="guest",
        nonce=nonce.hex(),
        runtime_claims=wrapped.runtime_claims,
        files={REPORT: wrapped.report},
    )
