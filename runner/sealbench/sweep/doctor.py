"""Every check of this machine and of other hosts, for `runner doctor`."""

from dataclasses import dataclass, replace

from sealbench.images.commands import BUILD_PROGRAMS
from sealbench.model.checks import Check
from sealbench.model.errors import HostError
from sealbench.qemu.installation import kvm_check
from sealbench.rig.cores import allocate
from sealbench.rig.network import namespace_check
from sealbench.rig.topology import read_topology
from sealbench.runtimes import runtime_of
from sealbench.runtimes.base import Site
from sealbench.sweep.client import client_checks
from sealbench.sweep.client_image import tool_obstacle
from sealbench.sweep.emulation import is_emulated_host
from sealbench.sweep.routes import route_checks
from sealbench.sweep.targets import target_check, targets_of
from sealbench.sweep.tee_doctor import tee_checks
from sealbench.sweep.twins import twin_checks
from sealbench.tee import all_tees, noise
from sealbench.tee.software import qemu_program
from sealbench.tools import TOOLS

_HOST_PROGRAMS = {
    "tar": "tar",
    **dict.fromkeys(("flock", "lscpu", "nsenter", "setsid", "taskset", "unshare"), "util-linux"),
    **dict.fromkeys(("ip", "ss"), "iproute2"),
}


@dataclass(frozen=True)
class Section:
    title: str
    checks: list[Check]


def examine(site: Site) -> list[Section]:
    rig = [
        namespace_check(site.host),
        *client_checks(site),
        *_acceleration(site),
    ]
    return [
        Section("Building images", [_installed(site, *row) for row in BUILD_PROGRAMS.items()]),
        Section("The rig", [*dict.fromkeys(rig), _cores(site)]),
        Section("Load tools", [_tool(site, name) for name in TOOLS]),
        Section("TEEs", [check for tee in all_tees() for check in tee_checks(site, tee)]),
        Section("Sources of noise, which stop no sweep", noise.checks(site.host)),
        Section("Targets", _targets(site)),
    ]


def examine_hosts(site: Site) -> list[Section]:
    """This machine as the one that builds, and each host of the hosts file."""
    sections = [
        Section("Building images", [_installed(site, *row) for row in BUILD_PROGRAMS.items()]),
        Section("Load tools", [_tool(site, name) for name in TOOLS]),
    ]
    for name, entry in site.fleet.entries.items():
        there, targets = site.on(name), []
        try:
            checks = _basics(there)
            if name in site.fleet.target_hosts and checks[-1].ok:
                checks += [namespace_check(there.host), *route_checks(there), _cores(there)]
                said = {check.detail for check in checks}
                checks += [check for check in _acceleration(there) if check.detail not in said]
                checks += twin_checks(there)
                checks += _present_tees(there)
                checks += noise.checks(there.host)
                targets = _targets(there)
        except HostError as error:
            checks = [Check("ssh", False, error.message, error.hint)]
        named = [replace(check, name=f"{name}: {check.name}") for check in checks]
        sections.append(Section(f"Host {name} ({entry.ssh})", [*named, *targets]))
    return sections


def _acceleration(site: Site) -> list[Check]:
    checks = [kvm_check(site.host, qemu_program(site.host, site.settings))]
    # The program that tells is compiled here.
    if site.on("").host.which("cc") and is_emulated_host(site):
        detail = "this host is itself emulated, so all its results are flagged emulated"
        checks.append(Check("processor", False, detail, "use a real machine for figures"))
    return checks


def _basics(site: Site) -> list[Check]:
    checks = [Check("ssh", True, site.host.script('echo "$(id -un) on $(uname -srm)"').strip())]
    if not checks[0].detail.endswith("x86_64"):
        return [*checks, Check("processor", False, "images are built for x86-64", "use another host")]
    missing = [package for program, package in _HOST_PROGRAMS.items() if not site.host.which(program)]
    if packages := " ".join(dict.fromkeys(missing)):
        return [*checks, Check("programs", False, f"it lacks {packages}", f"sudo apt-get install {packages}")]
    return [*checks, Check("programs", True, "tar, util-linux and iproute2 are installed")]


def _installed(site: Site, program: str, package: str) -> Check:
    if path := site.host.which(program):
        return Check(program, True, path)
    return Check(program, False, "not installed", f"sudo apt-get install {package}")


def _cores(site: Site) -> Check:
    cores = read_topology(site.host)
    if allocate(cores, 1, 1).shared:
        remedy = "use a host with 4 or more; results from this one are flagged shared-cores"
        return Check("cores", False, f"{len(cores)} are too few to keep target, client and I/O apart", remedy)
    return Check("cores", True, f"{len(cores)} physical cores")


def _tool(site: Site, name: str) -> Check:
    detail, _, remedy = (tool_obstacle(name, site.settings) or "").partition(": ")
    return Check(name, not detail, detail or "available", remedy)


def _present_tees(site: Site) -> list[Check]:
    """Those that the processor has. The list of targets says enough of the others."""
    return [check for tee in all_tees() if (checks := tee_checks(site, tee))[0].ok for check in checks]


def _targets(site: Site) -> list[Check]:
    """For each target, the first of its checks that fails."""
    checks = []
    for target in targets_of(site):
        check = target_check(site, target)
        if check.ok and runtime_of(target).is_emulated(site, target):
            check = replace(check, detail="runs emulated")
        checks.append(replace(check, name=str(target)))
    return checks
