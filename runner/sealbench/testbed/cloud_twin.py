"""A confidential cloud VM and the plain host that its entry names as its twin."""

from dataclasses import replace

from sealbench.hosts import Host
from sealbench.hosts.machine import describe_machine
from sealbench.model.checks import Check
from sealbench.model.errors import HostError
from sealbench.model.quantities import format_size
from sealbench.model.target import NO_TEE, Target
from sealbench.runtimes.base import Runtime
from sealbench.tee.cloud_vm import own_tee

# A confidential guest sets up to 6% of its memory aside for bounce buffers, and a paravisor takes more.
_MEMORY_TOLERANCE = 0.15
_ALIKE = {"cpu_model": "CPU", "cpu_signature": "CPU family and model", "cpus": "number of CPUs"}


def twin_of(runtime: Runtime) -> Target | None:
    twin, target = runtime.host.twin, runtime.target
    return replace(target.twin, host=twin.name) if twin and target.tee in runtime.host_tees else None


def twin_checks(host: Host) -> list[Check]:
    """Nothing for a host without a twin. A failure is a warning, and stops no sweep."""
    if not (twin := host.twin):
        return []
    try:
        ours, theirs, tee = describe_machine(host), describe_machine(twin), own_tee(twin).tee
    except HostError as error:
        return [Check("twin", False, error.message, error.hint)]
    if tee != NO_TEE:
        return [Check("twin", False, f"{twin.name} is itself under {tee}", "name a plain machine")]
    differences = [
        f"{what} ({ours[key]} against {theirs[key]})"
        for key, what in _ALIKE.items()
        if ours[key] != theirs[key]
    ]
    own, other = (int(str(each["memory"] or 0)) >> 20 << 20 for each in (ours, theirs))
    if abs(own - other) > _MEMORY_TOLERANCE * max(own, other):
        differences.append(f"memory ({format_size(own)} against {format_size(other)})")
    if differences:
        detail = f"{host.name} and its twin {twin.name} differ in {', '.join(differences)}"
        return [Check("twin", False, detail, "rent the same CPU and size, or the ratio measures that too")]
    return [Check("twin", True, f"{twin.name} has the same CPU and size")]
