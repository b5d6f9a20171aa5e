"""What the Linux guests have in common: Debian's kernel, the agent and the launcher."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from typing import ClassVar

from pydantic import JsonValue

from sealbench.build.builder import Builder
from sealbench.build.cache import Image
from sealbench.hosts import Shell
from sealbench.hosts.agent import AgentShell
from sealbench.hosts.network import ALLOW_LOW_PORTS, Port
from sealbench.model.quantities import format_size
from sealbench.model.startable import OVERLAY
from sealbench.qemu.argv import Disk, Guest, Nic
from sealbench.runtimes.base import IMAGE, Placement, Program, Proxy, Tuning
from sealbench.runtimes.counter import Counter
from sealbench.runtimes.guest import GuestInstance, GuestRuntime
from sealbench.runtimes.guest_counters import BounceBuffers
from sealbench.runtimes.instance import Findings
from sealbench.runtimes.launcher import data_options, encoded_environment, launch_argv, state_options
from sealbench.runtimes.linux.boot_options import LINUX_TUNINGS, LazyAccept, Swiotlb, unaccepted_bytes
from sealbench.runtimes.linux.console import LinuxConsoleInstance
from sealbench.runtimes.linux.data_disk import (
    GUEST_DATA,
    mount_data,
    place_descriptor,
    with_data_disk,
    with_data_layout,
)
from sealbench.runtimes.linux.images import INITRD_FILE, KERNEL_FILE, LAUNCHER, WORKLOAD_ROOT
from sealbench.runtimes.linux.kernel import Kernel, debian_kernel
from sealbench.runtimes.linux.storage import (
    DISK_TUNINGS,
    GUEST_SCRATCH,
    DiskTuning,
    mount_scratch,
    with_scratch_disk,
    with_storage_tools,
)
from sealbench.runtimes.scratch import make_scratch
from sealbench.runtimes.time_split import BouncedBytes, GuestTimes
from sealbench.runtimes.tunings import GuestTuning
from sealbench.tee.twin import EAGER_ACCEPT

# No address and no workload argument goes here: the line is part of a confidential guest's
# measurement. An oops is a panic, and a panic reboots, which ends QEMU. As for a process, IPv6 has
# sockets, since many servers listen on [::], and no address, so that it sends nothing over the measured
# link. Left to itself, Linux would accept private memory while the workload is being measured.
COMMAND_LINE = (
    f"console=ttyS0 quiet oops=panic panic=-1 net.ifnames=0 ipv6.disable_ipv6=1 no_timer_check {EAGER_ACCEPT}"
)
# Holds the first CPU of /proc/cpuinfo.
_CPU_INFO_BYTES = 8192
# A named pipe that `launch` makes and waits on.
_RESUME = "/dev/sealbench-resume"


def linux_guest(vcpus: int, memory: int, port: Port, disks: tuple[Disk, ...] = ()) -> Guest:
    return Guest(
        vcpus,
        memory,
        Nic(port.device, port.mac),
        kernel=f"{IMAGE}/{KERNEL_FILE}",
        initrd=f"{IMAGE}/{INITRD_FILE}",
        command_line=COMMAND_LINE,
        disks=disks,
        agent=True,
    )


def join_network(shell: Shell, port: Port) -> None:
    shell.script(f"{ALLOW_LOW_PORTS}; for command; do ip $command; done", *port.set_up)


class KernelTuning(GuestTuning, ABC):
    """Another kernel than its runtime's own."""

    @abstractmethod
    def kernel(self, builder: Builder) -> Kernel: ...


class LinuxInstance(LinuxConsoleInstance):
    shell: AgentShell
    _scratch: dict[str, JsonValue] | None = None

    def boot(self) -> None:
        super().boot()
        agent = self.shell = self.machine.agent(self.place.deadline)
        if self.platform.private_memory:
            self.allocate_bounce_buffers(agent.run(["sh", "-c", "dmesg | grep 'IO TLB'"]).text)
        join_network(agent, self.place.port)
        for name, data in self.place.overlay.items():
            agent.put(f"{OVERLAY}/{name}", data)
        if self.place.overlay:
            agent.check(["chmod", "-R", "a+rX", OVERLAY])
        if self.program.workload.data:
            mount_data(agent)
        if self.program.scratch:
            began = time.monotonic()
            self._scratch = mount_scratch(agent, self.runtime.chosen(DiskTuning))
            self.seconds_formatting = time.monotonic() - began

    def launch(self) -> None:
        program = self.program
        scratch = GUEST_SCRATCH if program.scratch else None
        argv = launch_argv(
            LAUNCHER,
            program.command,
            environment="/proc/self/fd/3",
            root=WORKLOAD_ROOT,
            overlay=OVERLAY if self.place.overlay else None,
            address=self.place.port.address,
            scratch=scratch,
            state=[*state_options(program), *data_options(program, GUEST_DATA), f"--resume={_RESUME}"],
        )
        self.has_setup = program.has_setup
        self.note_launch()
        script = 'exec "$@" 3<&0 </dev/null >/dev/console 2>&1'
        self.shell.start(["sh", "-c", script, "sh", *argv], encoded_environment(program.environment))

    def resume(self) -> None:
        self.note_resume()
        self.shell.hold_open(_RESUME)

    def counters(self) -> list[Counter]:
        target, is_server = self.target, bool(self.program.workload.server)
        bounces = target.confidential or Swiotlb.is_in(target)
        own: list[Counter] = [BounceBuffers(self.shell, may_enter=is_server)] if bounces else []
        own += [BouncedBytes(self.shell)] if bounces and is_server else []
        return [*own, GuestTimes(self.shell, whole_life=self.program.is_plain), *super().counters()]

    def findings(self) -> Findings:
        findings = super().findings()
        if self.shell:
            cpu_info = self.shell.head("/proc/cpuinfo", _CPU_INFO_BYTES).decode(errors="replace")
            flags = re.search(r"^flags\s*: (.*)\n", cpu_info, re.MULTILINE)
            findings.details["guest_cpu_flags"] = flags[1] if flags else ""
        accepts_at_boot = self.platform.private_memory and not LazyAccept.is_in(self.target)
        if accepts_at_boot and (left := unaccepted_bytes(self.shell)):
            findings.problems.append(f"{format_size(left)} of the guest's memory is still unaccepted")
        if self._scratch:
            findings.details["scratch"] = self._scratch
        return findings


class LinuxRuntime(GuestRuntime):
    approach = "VM-based"
    boots_linux = takes_data = data_on_disk = True
    instance_class = LinuxInstance
    tunings: ClassVar[Sequence[type[Tuning]]] = (*LINUX_TUNINGS, *DISK_TUNINGS, Proxy)

    def kernel(self) -> Kernel:
        tuned = self.chosen(KernelTuning)
        kernel = tuned[0].kernel(self.builder) if tuned else debian_kernel(self.builder)
        kernel.check_supports(self.target.tee)
        return kernel

    def with_storage(self, program: Program, image: Image) -> Image:
        if program.scratch:
            image = with_storage_tools(self.builder, self.kernel(), image)
        return with_data_layout(self.builder, image, program)

    def with_disks(self, guest: Guest, program: Program) -> Guest:
        return with_data_disk(with_scratch_disk(guest, program), program)

    def start(self, program: Program, image: Image, place: Placement, stop: ExitStack) -> GuestInstance:
        if program.scratch:
            make_scratch(self.settings, program, place, stop, as_disk=True)
        place_descriptor(program, image, place)
        return super().start(program, image, place, stop)
