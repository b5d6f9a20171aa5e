"""The client: where load tools run. It stays up for a whole sweep."""

import re
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import cycle

from pydantic import JsonValue

from sealbench.hosts import Completed, Host, Shell
from sealbench.hosts.speed import Speed
from sealbench.images.cache import Entry
from sealbench.images.compiler import rig_programs
from sealbench.images.kernel import debian_kernel
from sealbench.images.linux import LAUNCHER, initramfs_image
from sealbench.model.checks import Check
from sealbench.model.errors import HostError
from sealbench.model.target import NO_TEE
from sealbench.qemu.installation import describe_platform
from sealbench.qemu.machine import Machine
from sealbench.rig.cores import Cores, pinned_to
from sealbench.rig.network import CLIENT_PORT, Network, as_root, tap_check
from sealbench.runtimes.base import BASE_ENVIRONMENT, Placement, Site
from sealbench.runtimes.guest import spawn_qemu, take_control
from sealbench.runtimes.launcher import EXIT_LINE, LAUNCH, launch_argv, read_exit
from sealbench.runtimes.linux import join_network, linux_guest
from sealbench.sweep.client_image import ToolRoot, tool_root
from sealbench.sweep.staging import start_folder
from sealbench.tee.platform import choose_platform, platform_checks
from sealbench.tools.base import Invocation

_BOOT_TIMEOUT = 300.0
# Lets nobody ping, in the client's own network. An ordinary user's namespace knows only the id 0.
_ALLOW_PING = (
    'for group in 65534 0; do echo "$group $group" >/proc/sys/net/ipv4/ping_group_range && break; done'
)


@dataclass(frozen=True)
class ToolRun:
    done: Completed
    # The tool's own CPU time, where it ran to its end.
    cpu_seconds: float | None


@dataclass(frozen=True)
class Demand:
    """Seconds for which threads of the client's QEMU wanted a core."""

    # Each of those that carry the guest's packets: the main thread, and vhost's.
    link: tuple[float, ...] = ()
    vcpus: float = 0.0

    def since(self, earlier: "Demand") -> "Demand":
        link = tuple(now - then for now, then in zip(self.link, earlier.link, strict=False))
        return Demand(link, self.vcpus - earlier.vcpus)


@dataclass(frozen=True)
class _Seat:
    """How to start a tool once the client is up."""

    shell: Shell
    prefix: list[str]
    launcher: str
    roots: Mapping[str, str]
    machine: Machine | None = None
    link_threads: tuple[int, ...] = ()
    vcpu_threads: tuple[int, ...] = ()


def client_checks(site: Site) -> list[Check]:
    if site.plan.client.kind == "host":
        return []
    return [*platform_checks(site.host, site.settings, NO_TEE, uefi=False), tap_check(site.host)]


def _can_use_vhost(host: Host) -> bool:
    """Before Linux 6.4 its workers are kernel threads, which only root can keep off the target's cores."""
    done = host.run(["sh", "-c", "test -c /dev/vhost-net && : <>/dev/vhost-net && id -u && uname -r"])
    found = re.match(r"(\d+)\n(\d+)\.(\d+)", done.text)
    return bool(found and (found[1] == "0" or (int(found[2]), int(found[3])) >= (6, 4)))


def _pin_vhost(machine: Machine, cores: Cores) -> list[int]:
    """Gives its workers, one for each pair of queues, each on a core of its own."""
    tasks = (*machine.threads(), *machine.vhost_kernel_threads())
    workers = [task.pid for task in tasks if task.name.startswith("vhost-")]
    for worker, cpu in zip(workers, cycle(cores.io)):
        machine.host.check(["taskset", "-pc", str(cpu), str(worker)])
    return workers


class Client:
    def __init__(self, site: Site, tools: Iterable[str]) -> None:
        """Builds what the client needs; `ensure_up` starts it. `site` is where its servers run."""
        self.site = site.client
        # For a server on another host than theirs, the tools are processes in their own machine's network.
        self.on_bridge = not site.has_remote_client
        self.kind = site.plan.client.kind if self.on_bridge else "host"
        self.tools: dict[str, ToolRoot] = {name: tool_root(site.builder, name) for name in sorted(tools)}
        self.image: Entry | None = None
        self.emulated = self.vhost = False
        if self.kind == "vm" and self.tools:
            roots = {f"/tools/{name}": tool.root for name, tool in self.tools.items()}
            self.image = initramfs_image(site.builder, debian_kernel(site.builder), roots, "the client VM")
            self._platform = choose_platform(site.host, site.settings, NO_TEE, uefi=False)
            self.emulated = self._platform.accelerator == "tcg"
            # Far faster than QEMU's own thread, unless an emulator has to be woken for each packet.
            self.vhost = not self.emulated and _can_use_vhost(site.host)
        self._running = ExitStack()
        self._seat: _Seat | None = None
        self.cores, self._queues = Cores((), ()), 0

    def programs(self) -> dict[str, str]:
        if not self.image:
            return {}
        network = {"the client's network": "vhost-net"} if self.vhost else {}
        return describe_platform(self.site.host, self._platform) | network

    def describe(self) -> dict[str, JsonValue]:
        network: dict[str, JsonValue] = {"queues": self._queues, "vhost": self.vhost} if self.image else {}
        return {"vcpus": len(self.cores.work), **network}

    @property
    def speed(self) -> Speed:
        return self._seat.shell.speed if self._seat else self.site.host.speed

    def ensure_up(self, network: Network, cores: Cores, queues: int) -> None:
        """Start the client, or start it again if it has died or is to have another size."""
        if self._seat and (cores, queues) == (self.cores, self._queues) and self._answers(self._seat):
            return
        self.close()
        self.cores, self._queues = cores, queues
        self._seat = self._boot(self.image, network) if self.image else self._settle_on_host(network)
        if self.on_bridge:
            self._seat.shell.run([*self._seat.prefix, "sh", "-c", _ALLOW_PING])

    def close(self) -> None:
        self._seat = None
        self._running.close()

    def run(self, tool: str, invocation: Invocation) -> ToolRun:
        seat = self._seat
        if seat is None:
            raise HostError("the client is not running")
        argv = launch_argv(seat.launcher, invocation.argv, BASE_ENVIRONMENT, root=seat.roots[tool])
        try:
            done = seat.shell.run([*seat.prefix, *argv], stdin=invocation.stdin, timeout=invocation.timeout)
        except HostError as error:
            raise HostError(f"the client{' VM' if seat.machine else ''} failed: {error}") from None
        ended = read_exit(done.error_text)
        stderr = re.sub(rf"\n{EXIT_LINE}\n".encode(), b"", done.stderr)
        return ToolRun(
            replace(done, argv=invocation.argv, stderr=stderr), ended.usage.cpu_seconds if ended else None
        )

    def demand(self) -> Demand:
        """Since the client VM started; nothing for a client on the host."""
        if not (self._seat and self._seat.machine):
            return Demand()
        link, vcpus = self._seat.link_threads, self._seat.vcpu_threads
        files = (f"/proc/{thread}/task/{thread}/schedstat" for thread in (*link, *vcpus))
        # Nanoseconds spent running, and waiting for a core. Not every kernel keeps them.
        lines = self.site.host.run(["cat", *files]).text.splitlines()
        seconds = [sum(map(int, line.split()[:2])) / 1e9 for line in lines]
        return Demand(tuple(seconds[: len(link)]), sum(seconds[len(link) :]))

    @staticmethod
    def _answers(seat: _Seat) -> bool:
        try:
            return seat.shell.run([*seat.prefix, "true"]).ok
        except HostError:
            return False

    def _boot(self, image: Entry, network: Network) -> _Seat:
        site = self.site
        folder = self._running.enter_context(start_folder(site.host, image, {}))
        deadline = time.monotonic() + site.host.patience(_BOOT_TIMEOUT)
        place = Placement(network, CLIENT_PORT, self.cores, folder, deadline)
        guest = linux_guest(len(self.cores.work), site.plan.client.memory, CLIENT_PORT)
        guest = replace(guest, vhost=self.vhost, queues=self._queues)
        machine = spawn_qemu(site, self._platform, guest, place, self._running)
        try:
            take_control(machine, place)
            agent = machine.agent(place.deadline)
            join_network(agent, CLIENT_PORT)
            link = (machine.process.pid, *(_pin_vhost(machine, self.cores) if self.vhost else ()))
        except HostError as error:
            raise HostError(
                f"the client VM did not start: {error.message}\n{machine.process.console.ending()}",
                "raise client.memory in the plan, or use --client host",
            ) from None
        roots = {name: f"/tools/{name}" for name in self.tools}
        return _Seat(agent, [], LAUNCHER, roots, machine, link, tuple(machine.vcpu_threads()))

    def _settle_on_host(self, network: Network) -> _Seat:
        host = self.site.host
        enter = (
            self._running.enter_context(network.veth(CLIENT_PORT)).enter if self.on_bridge else as_root(host)
        )
        programs = rig_programs(self.site.builder)
        roots = {name: host.stage(tool.root.path, tool.root.digest) for name, tool in self.tools.items()}
        launcher = f"{host.stage(programs.path, programs.digest)}/{LAUNCH}"
        return _Seat(host, [*enter, *pinned_to(self.cores.work)], launcher, roots)
