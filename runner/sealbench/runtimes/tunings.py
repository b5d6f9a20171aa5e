"""The tunings of a guest: what each changes, why a host cannot give it, and whether it took effect."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

from sealbench.hosts import Host, Shell
from sealbench.hosts.topology import memory_nodes, nodes_of
from sealbench.model.plan import Plan
from sealbench.model.quantities import GIB, KIB, MIB, format_size
from sealbench.model.target import Target
from sealbench.qemu.argv import NIC_BACKEND, Guest, Platform
from sealbench.qemu.machine import Machine
from sealbench.runtimes import bounce
from sealbench.tee.twin import EAGER_ACCEPT


@dataclass(frozen=True)
class Running:
    # As it was asked for, with its tunings.
    guest: Guest
    machine: Machine
    # The inside of a Linux guest.
    shell: Shell | None

    def inside(self, script: str) -> str:
        return self.shell.run(["sh", "-c", script]).text.strip() if self.shell else ""

    def of_qemu(self, name: str) -> str:
        return self.machine.host.read(f"/proc/{self.machine.process.pid}/{name}") or ""


class Tuning(ABC):
    name: ClassVar[str]
    summary: ClassVar[str]
    needs_linux: ClassVar[bool] = True
    # For a tuning that is nothing more than this.
    kernel_option: ClassVar[str]

    def __init__(self, host: Host, plan: Plan, target: Target, platform: Platform) -> None:
        self.host, self.plan, self.target, self.platform = host, plan, target, platform
        self.values = plan.guest

    def apply(self, guest: Guest, cpus: tuple[int, ...]) -> Guest:
        """`cpus` are the host's CPUs that the guest will run on."""
        return _with_option(guest, self.kernel_option)

    def refusal(self) -> tuple[str, str] | None:
        """Why this host cannot give it, and the remedy."""
        return None

    @abstractmethod
    def fault(self, running: Running) -> str | None:
        """What shows that it has not taken effect."""


def _with_option(guest: Guest, option: str) -> Guest:
    return replace(guest, command_line=f"{guest.command_line} {option}")


class Swiotlb(Tuning):
    name = "swiotlb"
    summary = "copy all I/O through bounce buffers, as a confidential guest must"

    def _size(self, memory: int) -> int:
        """By default what Linux gives a confidential guest, which it rounds up to a power of two."""
        usual = min(max(memory * 6 // 100, 64 * MIB), GIB)
        return self.values.swiotlb or 1 << (usual - 1).bit_length()

    def apply(self, guest: Guest, cpus: tuple[int, ...]) -> Guest:
        return _with_option(guest, bounce.kernel_option(self._size(guest.memory)))

    def fault(self, running: Running) -> str | None:
        wanted, seen = self._size(running.guest.memory), running.shell and bounce.read(running.shell)
        if not seen:
            return "the guest shows no bounce buffers: raise `memory`, or lower guest.swiotlb in the plan"
        if seen.size != wanted:
            return f"the guest has {format_size(seen.size)} of bounce buffers, and not {format_size(wanted)}"
        return None if seen.peak else bounce.UNUSED


class Vhost(Tuning):
    name = "vhost"
    summary = "the host's kernel, and not QEMU, carries the guest's packets"
    needs_linux = False

    def apply(self, guest: Guest, cpus: tuple[int, ...]) -> Guest:
        return replace(guest, vhost=True)

    def refusal(self) -> tuple[str, str] | None:
        if self.host.run(["sh", "-c", "test -c /dev/vhost-net && : <>/dev/vhost-net"]).ok:
            return None
        return "cannot open /dev/vhost-net", "run `sudo modprobe vhost_net`, and join the group kvm"

    def fault(self, running: Running) -> str | None:
        # When vhost fails as the guest's driver starts, QEMU carries the packets itself.
        status = running.machine.qmp("x-query-virtio-status", {"path": NIC_BACKEND})
        return None if status["vhost-started"] else "QEMU has not handed the network to vhost"


class Multiqueue(Tuning):
    name = "multiqueue"
    summary = "a pair of network queues for each vCPU"

    def apply(self, guest: Guest, cpus: tuple[int, ...]) -> Guest:
        return replace(guest, queues=guest.vcpus)

    def refusal(self) -> tuple[str, str] | None:
        if self.plan.fewest_vcpus > 1:
            return None
        return "a guest with one vCPU uses one queue", "set --vcpus to 2 or more"

    def fault(self, running: Running) -> str | None:
        used, wanted = running.inside("ls /sys/class/net/eth0/queues").count("rx-"), running.guest.queues
        return None if used == wanted else f"the guest uses {used} of {wanted} receive queues"


class IdlePoll(Tuning):
    name = "idle-poll"
    summary = "an idle vCPU spins and never halts"
    kernel_option = "idle=poll"

    def fault(self, running: Running) -> str | None:
        polls = running.inside("dmesg | grep 'using polling idle threads'")
        return None if polls else "the guest's kernel does not say that it polls"


class HaltPoll(Tuning):
    name = "halt-poll"
    summary = "an idle vCPU spins for a while before it halts"

    @property
    def _nanoseconds(self) -> int:
        return round(self.values.halt_poll * 1e9)

    def apply(self, guest: Guest, cpus: tuple[int, ...]) -> Guest:
        time = f"haltpoll.guest_halt_poll_ns={self._nanoseconds}"
        return _with_option(guest, f"cpuidle_haltpoll.force=1 {time}")

    def refusal(self) -> tuple[str, str] | None:
        if IdlePoll.name in self.target.tunings:
            return f"Linux ignores it beside {IdlePoll.name}", "make them two targets"
        if self.platform.accelerator != "kvm":
            return "Linux loads its driver only under KVM, and guests are emulated", "see `runner doctor`"
        return None

    def fault(self, running: Running) -> str | None:
        seen = running.inside(
            "cd /sys/devices/system/cpu/cpuidle; cat current_driver current_governor_ro "
            "/sys/module/haltpoll/parameters/guest_halt_poll_ns"
        ).split()
        if seen == ["haltpoll", "haltpoll", str(self._nanoseconds)]:
            return None
        return f"the guest's idle driver, governor and time are: {' '.join(seen) or 'unknown'}"


class NoTscDeadline(Tuning):
    name = "no-tsc-deadline"
    summary = "the local APIC's timer counts down, and takes no TSC deadline"
    kernel_option = "lapic=notscdeadline"

    def refusal(self) -> tuple[str, str] | None:
        platform = self.platform
        # KVM offers the timer on any host, but neither the emulator nor AMD's named models have it.
        model, *options = platform.cpu.split(",")
        offered = not model.startswith("EPYC") or {"+tsc-deadline", "tsc-deadline=on"} & set(options)
        if (
            platform.accelerator == "kvm"
            and offered
            and not {"-tsc-deadline", "tsc-deadline=off"} & set(options)
        ):
            return None
        cpu = f"the CPU model {platform.cpu}" if platform.accelerator == "kvm" else "an emulated CPU"
        return f"{cpu} has no TSC-deadline timer to turn off", "drop the tuning"

    def fault(self, running: Running) -> str | None:
        timer = running.inside("cat /sys/devices/system/clockevents/clockevent0/current_device")
        return None if timer == "lapic" else f"the guest's timer is {timer or 'unknown'}"


class EagerAccept(Tuning):
    name = "eager-accept"
    summary = "accept all private memory during the boot, and not at its first use"
    kernel_option = EAGER_ACCEPT

    def fault(self, running: Running) -> str | None:
        left = re.search(r"Unaccepted: +(\d+) kB", running.inside("cat /proc/meminfo"))
        if not left:
            return "the guest's kernel knows nothing of unaccepted memory"
        return f"{format_size(int(left[1]) * KIB)} is still unaccepted" if int(left[1]) else None


class Prealloc(Tuning):
    name = "prealloc"
    summary = "the host allocates all the guest's memory before the boot"
    needs_linux = False

    def apply(self, guest: Guest, cpus: tuple[int, ...]) -> Guest:
        return replace(guest, prealloc=True)

    def refusal(self) -> tuple[str, str] | None:
        if (tee := self.target.tee_facts).private_memory:
            return f"QEMU cannot preallocate private memory under {tee.name}", f"use {EagerAccept.name}"
        return None

    def fault(self, running: Running) -> str | None:
        resident = re.search(r"RssShmem:\s+(\d+) kB", running.of_qemu("status"))
        size = int(resident[1]) * KIB if resident else 0
        # The kernel adds up this figure lazily.
        if size >= 0.95 * running.guest.memory:
            return None
        return f"only {size // MIB} of {running.guest.memory // MIB} MiB are resident on the host"


class Numa(Tuning):
    name = "numa"
    summary = "bind the guest's memory to the NUMA node of its cores, or to a chosen one"
    needs_linux = False

    def apply(self, guest: Guest, cpus: tuple[int, ...]) -> Guest:
        node = self.values.numa_node
        return replace(guest, nodes=nodes_of(self.host, cpus) if node is None else (node,))

    def refusal(self) -> tuple[str, str] | None:
        nodes, node = memory_nodes(self.host), self.values.numa_node
        if not nodes:
            return "the host's kernel has no NUMA support", "drop the tuning"
        if node is not None and node not in nodes:
            valid = ", ".join(map(str, nodes))
            return f"the host has no memory on node {node}", f"set guest.numa_node to one of {valid}"
        if node is not None and (tee := self.target.tee_facts).private_memory:
            return (
                f"private memory under {tee.name} comes from the node of the vCPUs",
                "remove guest.numa_node",
            )
        return None

    def fault(self, running: Running) -> str | None:
        mapping = re.search(r"^\S+ (\S+) file=/memfd:memory-backend(.*)", running.of_qemu("numa_maps"), re.M)
        if not mapping or not mapping[1].startswith("bind"):
            return f"the policy of the guest's memory is {mapping[1] if mapping else 'unknown'}"
        strays = {int(node) for node in re.findall(r" N(\d+)=", mapping[2])} - set(running.guest.nodes)
        return f"some of the guest's memory is on node {min(strays)}" if strays else None


TUNINGS: dict[str, type[Tuning]] = {
    each.name: each
    for each in (Swiotlb, Vhost, Multiqueue, IdlePoll, HaltPoll, NoTscDeadline, EagerAccept, Prealloc, Numa)
}
LINUX_TUNINGS = {name: each.summary for name, each in TUNINGS.items()}
QEMU_TUNINGS = {name: each.summary for name, each in TUNINGS.items() if not each.needs_linux}
