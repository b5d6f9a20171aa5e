"""What the runtimes whose target is a QEMU guest have in common."""

import time
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from sealbench.build.cache import Image
from sealbench.build.rootfs import Rootfs
from sealbench.build.trusted_code import firmware_code_bytes
from sealbench.hosts.cgroup import joining, new_cgroup, wait_until_joined
from sealbench.hosts.cores import allocate, cpu_list, pinned_to
from sealbench.hosts.network import CLIENT_PORT, Port, tap_check
from sealbench.hosts.topology import read_topology
from sealbench.hosts.usage import Task, Usage, read_scheduled, read_tasks, usage_of
from sealbench.model.checks import Check
from sealbench.model.errors import HostError
from sealbench.model.target import Target
from sealbench.model.trial import HOST_MEMORY, PEAK_MEMORY
from sealbench.qemu.argv import HASHES_FILE, Guest, Platform, boot_commands, qemu_argv
from sealbench.qemu.installation import describe_platform
from sealbench.qemu.machine import Machine
from sealbench.qemu.pages import Pages, with_page_size
from sealbench.qemu.vhost import vhost_support
from sealbench.runtimes.base import Placement, Program, Runtime
from sealbench.runtimes.counter import Counter, Tally
from sealbench.runtimes.deployment import guest_deployment
from sealbench.runtimes.guest_counters import KvmStatistics, ThreadTimes, halt_polling_seconds
from sealbench.runtimes.guest_network import backend_in_use, default_queues, queues_in_use, vhost_by_default
from sealbench.runtimes.guest_pages import page_checks, pages_in_use, wrong_pages
from sealbench.runtimes.host_memory import HostMemory, read_host_memory
from sealbench.runtimes.instance import Carrier, Findings, Instance
from sealbench.runtimes.tunings import GuestTuning, Running
from sealbench.tee.attestation.collect import guest_evidence, monitor_evidence
from sealbench.tee.evidence import Evidence
from sealbench.tee.failures import explain
from sealbench.tee.launch import kernel_hashes
from sealbench.tee.platform import PlatformChoice
from sealbench.tee.twin import differences
from sealbench.tee.vm import find_vm_tee, vm_tees


def spawn_qemu(
    platform: Platform,
    guest: Guest,
    place: Placement,
    stop: ExitStack,
    prefix: Sequence[str] = (),
    first: Sequence[str] = (),
) -> Machine:
    """`first` comes before QEMU is given its network and cores, and `prefix` after that."""
    if guest.nic:
        stop.enter_context(place.network.tap(place.port, guest.queues))
    for name, content in boot_commands(guest).items():
        place.host.put(f"{place.folder}/{name}", content)
    prefix = [
        *first,
        *place.waiting,
        *place.network.switch.enter,
        *pinned_to(place.cores.work + place.cores.io),
        *prefix,
    ]
    return stop.enter_context(Machine.start(place.host, [*prefix, *qemu_argv(platform, guest)], place.folder))


def _refused(tuning: GuestTuning, why: tuple[str, str]) -> Check:
    return Check(tuning.name, False, f"no {tuning.name}, as {why[0]}", why[1])


class GuestInstance(Instance):
    def __init__(
        self,
        runtime: "GuestRuntime",
        machine: Machine,
        guest: Guest,
        program: Program,
        image: Image,
        place: Placement,
    ) -> None:
        super().__init__(machine.host, machine.process, runtime.target, runtime.settings)
        self.runtime, self.machine, self.guest = runtime, machine, guest
        self.program, self.image, self.place = program, image, place
        self.platform, self.tunings = runtime.platform, runtime.chosen(GuestTuning)
        self.accelerator = self.platform.accelerator
        # The runtime's `expected_measurements`.
        self.expected: dict[str, str] = {}
        # time.monotonic() when QEMU first answered, which it does once the guest runs.
        self.powered_on = self.started
        # Those of vhost's workers that are processes of their own.
        self.vhost_pids: list[int] = []
        self.vcpu_threads: list[int] = []

    def boot(self) -> None:
        machine, cores = self.machine, self.place.cores
        machine.connect(self.place.deadline)
        if self.guest.hides_command_line:
            machine.wait_until_started(self.place.deadline)
        self.powered_on = time.monotonic()
        machine.pin(cores.work, cpu_list(cores.io))
        self.vcpu_threads = machine.vcpu_threads()
        if self.guest.vhost and vhost_support(self.host, self.platform.qemu).kernel_threads:
            self.vhost_pids = self._vhost_workers
        for pid in self.vhost_pids:
            self.host.check(["taskset", "-pc", cpu_list(cores.io), str(pid)])

    @cached_property
    def _vhost_workers(self) -> list[int]:
        return [task.pid for task in self.machine.vhost_workers()]

    @property
    def net_backend(self) -> Carrier:
        return backend_in_use(self.machine, has_workers=self.guest.vhost and bool(self._vhost_workers))

    def packet_threads(self) -> dict[int, Carrier]:
        main_loop: dict[int, Carrier] = {self.process.pid: "qemu"}
        if self.net_backend != "vhost":
            return main_loop
        workers: dict[int, Carrier] = dict.fromkeys(self._vhost_workers, "vhost")
        # Without MSI-X, which only Linux is sure to use, QEMU still passes on each interrupt.
        return workers if self.runtime.boots_linux else workers | dict.fromkeys(main_loop, "vhost")

    def work_seconds(self) -> list[float]:
        if any(each.polls for each in self.tunings):
            return []
        scheduled = read_scheduled(self.host, self.vcpu_threads)
        seconds = {thread: each.running for thread, each in scheduled.items()}
        if seconds and self.accelerator == "kvm":
            # QEMU has these statistics from 7.1 on.
            with suppress(HostError):
                polling = halt_polling_seconds(self.machine.qmp)
                for vcpu in self.machine.qmp("query-cpus-fast"):
                    seconds[vcpu["thread-id"]] -= polling.get(vcpu["qom-path"], 0.0)
        return list(seconds.values())

    def tasks(self) -> list[Task]:
        pids = (self.process.pid, *self.vhost_pids)
        return read_tasks(self.host, " ".join(f"/proc/{pid}/stat" for pid in pids))

    def diagnose(self) -> str | None:
        if not self.target.confidential:
            return None
        return explain(self.host, self.settings, find_vm_tee(self.target.tee), self.console.text())

    def ending(self) -> str | None:
        try:
            self.machine.check_alive()
        except HostError as error:
            return str(error)
        return None

    def usage(self) -> Usage:
        return usage_of(self.host, self.tasks())

    def counters(self) -> list[Counter]:
        statistics = KvmStatistics(self.machine.qmp, self.accelerator, self.target.tee)
        threads = ThreadTimes(self.machine, self.tasks, self.vcpu_threads, self.guest.vhost)
        return [statistics, threads, HostMemory(self.host_memory)]

    def host_memory(self) -> Tally:
        return read_host_memory(self.machine, is_confidential=self.target.confidential)

    def findings(self) -> Findings:
        findings, running = super().findings(), self.running()
        findings.details |= {"guest_cpu": self.platform.cpu, "firmware": self.platform.firmware or "SeaBIOS"}
        self._note_network(findings, running)
        pages = pages_in_use(self.machine, self.guest, self.platform)
        findings.conditions["page_size"] = pages.size if pages else self.guest.page_size
        findings.problems += self._wrong_pages(pages)
        for tuning in self.tunings:
            if fault := tuning.fault(running):
                findings.problems.append(f"the tuning {tuning.name} did not take effect: {fault}")
            if where := tuning.changes_nothing(running):
                findings.differences.append(f"{tuning.name} changes nothing {where}")
        return findings

    def running(self) -> Running:
        nic = self.guest.nic
        queues = queues_in_use(self.place.network, nic) if nic else 0
        return Running(
            self.guest, self.machine, self.shell, self.net_backend == "vhost", queues, self.platform
        )

    def _note_network(self, findings: Findings, running: Running) -> None:
        if not self.guest.nic:
            return
        findings.conditions |= {"net_backend": self.net_backend, "net_queues": running.queues}
        findings.details["io_cores"] = len(set(self.place.cores.io))
        if self.guest.vhost and not running.has_vhost:
            findings.differences.append("vhost failed to start, so QEMU carried its packets")

    def _wrong_pages(self, pages: Pages | None) -> list[str]:
        if pages:
            return wrong_pages(pages, self.guest, self.platform)
        unseen = not self.platform.private_memory and not self.failure()
        return ["the host does not show the size of the guest's pages"] if unseen else []

    def problems_after_load(self) -> list[str]:
        return self._wrong_pages(pages_in_use(self.machine, self.guest, self.platform))

    def evidence(self) -> Evidence:
        tee = find_vm_tee(self.target.tee)
        if self.shell:
            return guest_evidence(self.shell, self.settings, tee, self.machine.qmp, self.expected)
        return monitor_evidence(self.machine.qmp, tee)

    def twin_differences(self) -> list[str]:
        twin = type(self.runtime)(self.target.twin, self.host, self.runtime.builder)
        return differences(find_vm_tee(self.target.tee), self.guest, self.platform, twin.platform)


class GuestRuntime(Runtime):
    tees = tuple(tee.name for tee in vm_tees())
    # Whether a process on the host maps its memory.
    shares_memory: ClassVar[bool] = False
    # Whether it takes the smallest firmware that boots it.
    small_firmware: ClassVar[bool] = False
    instance_class: ClassVar[type[GuestInstance]] = GuestInstance

    @classmethod
    def caveats(cls, target: Target, *, is_job: bool) -> dict[str, str]:
        own = "A guest's memory includes QEMU's own, which is some tens of MiB."
        return dict.fromkeys((PEAK_MEMORY, HOST_MEMORY), own)

    @property
    def also_trusts(self) -> tuple[str, ...]:
        return (*super().also_trusts, *([] if self.target.confidential else ["QEMU"]))

    @property
    def uses_uefi(self) -> bool:
        return self.target.confidential or any(each.needs_uefi for each in self.chosen(GuestTuning))

    @property
    def choice(self) -> PlatformChoice:
        uefi, linux = self.uses_uefi, self.boots_linux
        return PlatformChoice(
            self.host,
            self.settings,
            self.target.tee,
            uefi,
            twin=uefi or linux,
            boots_linux=linux,
            is_target=True,
            small_firmware=self.small_firmware,
        )

    @cached_property
    def platform(self) -> Platform:
        return self.choice.platform()

    def host_checks(self) -> list[Check]:
        tunings = self.chosen(GuestTuning)
        # First, because no host would fix them.
        contradictions = [_refused(each, why) for each in tunings if (why := each.contradiction())]
        refusals = [_refused(each, why) for each in tunings if (why := each.refusal(self.platform))]
        pages = [] if self.shares_memory else page_checks(self.host, self.platform)
        return [*contradictions, *self.choice.checks(), *refusals, *pages, tap_check(self.host)]

    def with_defaults(self, guest: Guest) -> Guest:
        """No default depends on the TEE, so a twin gets the same."""
        guest = replace(guest, page_size=self.platform.page_size, shares_memory=self.shares_memory)
        if not guest.nic:
            return guest
        queues = default_queues(guest.vcpus, self.sizing.bounce_buffers) if self.boots_linux else 1
        return replace(guest, vhost=vhost_by_default(self.host, self.platform), queues=queues)

    def packet_threads(self, program: Program) -> int:
        guest = self.tuned_guest(program, CLIENT_PORT)
        return guest.queues if guest.vhost else 1

    def spawn(self, guest: Guest, place: Placement, stop: ExitStack) -> Machine:
        prefix = with_page_size(self.builder.cache, self.host, guest)
        cgroup = stop.enter_context(new_cgroup(self.host))
        machine = spawn_qemu(self.platform, guest, place, stop, prefix, joining(cgroup) if cgroup else ())
        if cgroup:
            wait_until_joined(self.host, cgroup, machine.process)
        return machine

    def tuned_guest(self, program: Program, port: Port, cpus: tuple[int, ...] = ()) -> Guest:
        """Without `cpus`, for the cores that the first guest of a trial gets."""
        guest = self.with_defaults(self.guest(program, port))
        for tuning in self.chosen(GuestTuning):
            cpus = cpus or allocate(read_topology(self.host), program.vcpus, 0).target.work
            guest = tuning.apply(guest, cpus)
        return guest

    def expected_measurements(self, program: Program, image: Image) -> dict[str, str]:
        if not self.target.confidential:
            return {}
        # Any port will do: the network is no part of what is measured.
        guest = self.tuned_guest(program, CLIENT_PORT)
        tee = find_vm_tee(self.target.tee)
        return tee.expected_measurements(self.host, self.choice.stack(tee), guest, image.path)

    def trusted_code(self, root: Rootfs, program: Program, image: Image) -> dict[str, int]:
        firmware = firmware_code_bytes(self.builder.cache, self.host, self.platform)
        return {
            "firmware": firmware,
            **self.system_code(program, image),
            **super().trusted_code(root, program, image),
        }

    @property
    def is_emulated(self) -> bool:
        return self.platform.accelerator == "tcg"

    def programs(self) -> dict[str, str]:
        return describe_platform(self.host, self.platform)

    def deployment(self, program: Program) -> dict[str, list[str]]:
        return guest_deployment(self.platform, self.tuned_guest(program, CLIENT_PORT))

    def argv(self, program: Program, port: Port) -> list[str]:
        return qemu_argv(self.platform, self.tuned_guest(program, port))

    def start(self, program: Program, image: Image, place: Placement, stop: ExitStack) -> GuestInstance:
        guest = self.tuned_guest(program, place.port, place.cores.work)
        expected = self.expected_measurements(program, image)
        if self.platform.hashes_address:
            self.host.put(f"{place.folder}/{HASHES_FILE}", kernel_hashes(guest, image.path))
        machine = self.spawn(guest, place, stop)
        instance = self.instance_class(self, machine, guest, program, image, place)
        instance.expected = expected
        return instance

    @abstractmethod
    def guest(self, program: Program, port: Port) -> Guest:
        """The guest before the defaults, and the tunings of `runtimes.tunings`."""

    @abstractmethod
    def system_code(self, program: Program, image: Image) -> dict[str, int]:
        """The trusted code between the firmware and the workload."""
