"""What the runtimes whose target is a QEMU guest have in common."""

import time
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from typing import ClassVar

from sealbench.hosts.usage import Task, Usage, read_tasks, usage_of
from sealbench.images.cache import Entry
from sealbench.model.checks import Check
from sealbench.model.errors import HostError
from sealbench.model.settings import Settings
from sealbench.model.target import Target
from sealbench.qemu.argv import HASHES_FILE, Guest, Platform, qemu_argv
from sealbench.qemu.installation import describe_platform
from sealbench.qemu.machine import Machine
from sealbench.rig.cores import allocate, cpu_list, pinned_to
from sealbench.rig.network import CLIENT_PORT, Port, tap_check
from sealbench.rig.topology import read_topology
from sealbench.runtimes.base import Placement, Program, Runtime, Site
from sealbench.runtimes.instance import Findings, Instance
from sealbench.runtimes.tunings import Context, Running, Tuning, tunings_of
from sealbench.tee.attestation.collect import guest_evidence, monitor_evidence
from sealbench.tee.evidence import Evidence
from sealbench.tee.failures import explain
from sealbench.tee.launch import kernel_hashes
from sealbench.tee.platform import choose_platform, platform_checks, stack_for
from sealbench.tee.twin import differences
from sealbench.tee.vm import find_vm_tee, vm_tees

UEFI = "uefi"
UEFI_TUNING = {UEFI: "boot through OVMF, as a confidential guest does"}


def spawn_qemu(site: Site, platform: Platform, guest: Guest, place: Placement, stop: ExitStack) -> Machine:
    stop.enter_context(place.network.tap(place.port, guest.queues))
    prefix = [*place.network.switch.enter, *pinned_to(place.cores.work + place.cores.io)]
    return stop.enter_context(Machine.start(site.host, [*prefix, *qemu_argv(platform, guest)], place.folder))


def take_control(machine: Machine, place: Placement) -> None:
    machine.connect(place.deadline)
    machine.pin(place.cores.work, cpu_list(place.cores.io))


class GuestInstance(Instance):
    # These are set by GuestRuntime.start.
    settings: Settings
    guest: Guest
    tunings: Sequence[Tuning] = ()
    launch_digest = ""
    twin_differences: Sequence[str] = ()

    def __init__(self, machine: Machine, platform: Platform, program: Program, place: Placement) -> None:
        super().__init__(machine.host, machine.process)
        self.machine = machine
        self.platform = platform
        self.program = program
        self.place = place
        self.accelerator = platform.accelerator
        # time.monotonic() when QEMU first answered, which it does once the guest runs.
        self.powered_on = self.started
        # Those of vhost's workers that are processes of their own.
        self.vhost_pids: list[int] = []
        self.vcpu_threads: list[int] = []

    def boot(self) -> None:
        machine, cores = self.machine, self.place.cores
        machine.connect(self.place.deadline)
        self.powered_on = time.monotonic()
        machine.pin(cores.work, cpu_list(cores.io))
        self.vcpu_threads = machine.vcpu_threads()
        if self.guest.vhost:
            self.vhost_pids = [task.pid for task in machine.vhost_kernel_threads()]
        for pid in self.vhost_pids:
            if not self.host.run(["taskset", "-pc", cpu_list(cores.io), str(pid)]).ok:
                raise HostError("cannot pin vhost's threads", "run as root, or use Linux 6.4 or newer")

    def tasks(self) -> list[Task]:
        pids = (self.process.pid, *self.vhost_pids)
        return read_tasks(self.host, " ".join(f"/proc/{pid}/stat" for pid in pids))

    def diagnose(self) -> str | None:
        if not self.program.target.confidential:
            return None
        return explain(self.host, self.settings, find_vm_tee(self.program.target.tee), self.console.text())

    def ending(self) -> str | None:
        try:
            self.machine.check_alive()
        except HostError as error:
            return str(error)
        return None

    def usage(self) -> Usage:
        return usage_of(self.host, self.tasks())

    def findings(self) -> Findings:
        findings = Findings(
            details={"guest_cpu": self.platform.cpu, "firmware": self.platform.firmware or "SeaBIOS"}
        )
        for tuning in self.tunings:
            if fault := tuning.fault(Running(self.guest, self.machine, self.shell)):
                findings.problems.append(f"the tuning {tuning.name} did not take effect: {fault}")
        if self.guest.prealloc and self.platform.prealloc:
            findings.differences.append(
                "prealloc changes nothing on a host with a TEE, where it is always on"
            )
        if self.program.target.confidential:
            findings.add_evidence(self._evidence(), self.settings)
            findings.twin_differences += self.twin_differences
        return findings

    def _evidence(self) -> Evidence:
        tee = find_vm_tee(self.program.target.tee)
        if self.shell:
            return guest_evidence(self.shell, self.settings, tee, self.machine.qmp, self.launch_digest)
        return monitor_evidence(self.machine.qmp, tee)


class GuestRuntime(Runtime):
    tees = tuple(tee.name for tee in vm_tees())
    # Whether QEMU is given a Linux kernel. Otherwise the firmware must be able to boot a disk.
    boots_linux: ClassVar[bool] = False

    def uses_uefi(self, site: Site, target: Target) -> bool:
        return UEFI in target.tunings or target.confidential

    def _demands(self, site: Site, target: Target) -> dict[str, bool]:
        uefi = self.uses_uefi(site, target)
        return {
            "uefi": uefi,
            "twin": uefi or self.boots_linux,
            "boots_linux": self.boots_linux,
            "is_target": True,
        }

    def platform(self, site: Site, target: Target) -> Platform:
        return choose_platform(site.host, site.settings, target.tee, **self._demands(site, target))

    def host_checks(self, site: Site, target: Target) -> list[Check]:
        checks = platform_checks(site.host, site.settings, target.tee, **self._demands(site, target))
        for tuning in self._tunings(site, target):
            if refusal := tuning.refusal():
                checks.append(Check(tuning.name, False, f"no {tuning.name}, as {refusal[0]}", refusal[1]))
        return [*checks, tap_check(site.host)]

    def _tunings(self, site: Site, target: Target) -> list[Tuning]:
        if not target.tunings:
            return []
        return tunings_of(Context(site.host, site.plan, target, self.platform(site, target)))

    def tuned_guest(self, site: Site, program: Program, port: Port, cpus: tuple[int, ...] = ()) -> Guest:
        """Without `cpus`, for the cores that the first guest of a trial gets."""
        guest = self.guest(site, program, port)
        for tuning in self._tunings(site, program.target):
            cpus = cpus or allocate(read_topology(site.host), program.vcpus, 0).target.work
            guest = tuning.apply(guest, cpus)
        return guest

    def expected_measurements(self, site: Site, program: Program, image: Entry) -> dict[str, str]:
        if not program.target.confidential:
            return {}
        # Any port will do: the network is no part of what is measured.
        guest = self.tuned_guest(site, program, CLIENT_PORT)
        tee = find_vm_tee(program.target.tee)
        stack = stack_for(site.host, site.settings, tee, boots_linux=self.boots_linux)
        return tee.expected_measurements(site.host, stack, guest, image.path)

    def _twin_differences(self, site: Site, target: Target, guest: Guest) -> list[str]:
        if not target.confidential:
            return []
        platforms = self.platform(site, target), self.platform(site, target.twin)
        return differences(site.host, find_vm_tee(target.tee), guest, *platforms)

    def is_emulated(self, site: Site, target: Target) -> bool:
        return self.platform(site, target).accelerator == "tcg"

    def programs(self, site: Site, target: Target) -> dict[str, str]:
        return describe_platform(site.host, self.platform(site, target))

    def argv(self, site: Site, program: Program, port: Port) -> list[str]:
        return qemu_argv(self.platform(site, program.target), self.tuned_guest(site, program, port))

    def start(
        self, site: Site, program: Program, image: Entry, place: Placement, stop: ExitStack
    ) -> Instance:
        platform, tunings = self.platform(site, program.target), self._tunings(site, program.target)
        guest = self.tuned_guest(site, program, place.port, place.cores.work)
        expected = self.expected_measurements(site, program, image)
        unlike_twin = self._twin_differences(site, program.target, guest)
        if platform.hashes_address:
            site.host.put(f"{place.folder}/{HASHES_FILE}", kernel_hashes(guest, image.path))
        instance = self.instance(spawn_qemu(site, platform, guest, place, stop), platform, program, place)
        instance.settings, instance.launch_digest = site.settings, expected.get("launch_digest", "")
        instance.guest, instance.tunings, instance.twin_differences = guest, tunings, unlike_twin
        return instance

    @abstractmethod
    def guest(self, site: Site, program: Program, port: Port) -> Guest:
        """The guest before the tunings of `runtimes.tunings`."""

    @abstractmethod
    def instance(
        self, machine: Machine, platform: Platform, program: Program, place: Placement
    ) -> GuestInstance: ...
