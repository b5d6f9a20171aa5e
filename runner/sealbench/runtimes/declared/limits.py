"""What a declared runtime cannot run, and what sealbench does not know of a start that it can."""

from sealbench.model.startable import Need
from sealbench.runtimes.base import Program
from sealbench.runtimes.declared.oci import outermost
from sealbench.runtimes.declared.spec import RuntimeSpec, placeholders
from sealbench.runtimes.instance import Findings

_NO_CONSOLE = "its start command does not print the program's output (`console = true` says that it does)"


def lacks_of(spec: RuntimeSpec, name: str) -> dict[Need, str]:
    lacks: dict[Need, str] = dict.fromkeys(spec.lacks, f"the file of {name} says that it lacks that")
    if spec.takes == "nothing":
        return lacks
    if spec.takes != "bundle" or spec.address:
        lacks["services"] = lacks["aliases"] = "only bundles on the private bridge can reach each other"
    if spec.takes != "bundle":
        lacks["disk"] = "only a bundle can be given a scratch disk"
    if spec.takes == "disk" and not spec.address:
        lacks["icmp"] = "its host would answer in the guest's place"
    if not spec.has_console:
        lacks["setup"] = _NO_CONSOLE
    return lacks


def refusal_of(spec: RuntimeSpec, program: Program) -> str | None:
    workload, server = program.workload, program.workload.server
    if spec.takes == "nothing" and (not server or workload.services):
        return "it takes nothing from sealbench, so it can stand only for one server"
    if not spec.has_console and not (server and server.probe):
        return (
            f"it shows that it {'is ready' if server else 'has ended'} only by its output, and {_NO_CONSOLE}"
        )
    if program.uses_overlay and spec.takes != "bundle":
        return "only a bundle can be given the trial's TLS key"
    places = program.writable
    for outer in outermost(list(places)) if spec.takes == "bundle" else ():
        if any(path.startswith(f"{outer}/") and places[path] != places[outer] for path in places):
            return "a bundle cannot have a writable folder on the disk and one in memory inside each other"
    return None


def known_before(spec: RuntimeSpec, program: Program, *, is_fresh: bool) -> Findings:
    """A size is a condition of the trial only if sealbench has set it, or has asked `start` for it."""
    asked, is_bundle = placeholders(spec.start), spec.takes == "bundle"
    options = spec.script_options
    has_size = {
        "vcpus": spec.counted or "vcpus" in asked if options is None else "--vcpus" not in options,
        "memory": is_bundle or "memory_mib" in asked if options is None else "--memory" not in options,
    }
    said = {
        "sealbench did not package it, so it may be another program than the workload's": spec.takes
        == "nothing",
        "sealbench neither pinned it to cores nor counted its CPU time and memory": not spec.counted,
        "its vCPUs share their cores with QEMU's other threads": spec.counted and spec.takes == "disk",
        "sealbench did not set its number of CPUs": not has_size["vcpus"],
        "sealbench did not limit its memory": not has_size["memory"],
        "its trusted code is not counted": spec.takes != "disk",
        "its trusted code is counted without the firmware that boots the disk": spec.takes == "disk",
        "its evidence does not show that the load went to the TEE that gave it": program.target.confidential
        and spec.evidence
        and spec.evidence.command,
        "sealbench cannot tell whether what answers at its address was freshly started": is_fresh
        and spec.address
        and not spec.address.host_port,
        "its address answered before its start, so its trials may not be independent samples": not is_fresh,
    }
    findings = Findings(differences=[*spec.differences, *(text for text, holds in said.items() if holds)])
    findings.conditions = {key: None for key, is_set in has_size.items() if not is_set}
    findings.conditions |= {"root_digest": "", "image_digest": ""} if spec.takes == "nothing" else {}
    if spec.address and program.target.tee in spec.tees:
        findings.twin_differences.append("sealbench cannot see whether its twin has the same CPU and size")
    return findings
