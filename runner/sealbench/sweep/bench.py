"""The rig of one sweep with its images built, and starting one target on it."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from sealbench.images.cache import Entry
from sealbench.images.root import Root
from sealbench.model.errors import HostError, TrialError
from sealbench.rig.cores import Allocation, Cores, allocate
from sealbench.rig.network import Network, Port
from sealbench.rig.topology import Core
from sealbench.rig.uplink import Route
from sealbench.runtimes.base import Placement, Program, Site
from sealbench.runtimes.instance import Instance
from sealbench.sweep.cells import Cell
from sealbench.sweep.client import Client
from sealbench.sweep.client_size import ClientSize
from sealbench.sweep.record import Record
from sealbench.sweep.staging import start_folder

# Shares no factor with the number of ports, so that the guests of a trial never meet on one.
_PORT_STRIDE = 7


@dataclass(frozen=True)
class Packaged:
    """A cell with its root, and an image for each of its programs."""

    cell: Cell
    root: Root
    images: tuple[Entry, ...]
    trusted_code: dict[str, int]


@dataclass(frozen=True)
class Remote:
    """What a bench has besides when its client is on another host."""

    route: Route
    client_cores: Cores
    same_machine: bool


@dataclass(frozen=True)
class Bench:
    site: Site
    network: Network
    topology: Sequence[Core]
    client: Client
    client_size: ClientSize
    # The path of the probe program on the host.
    probe: str
    remote: Remote | None = None

    @property
    def start_timeout(self) -> float:
        return self.site.host.patience(self.site.plan.start_timeout)

    def port(self, port: Port, cell: Cell) -> Port:
        return (
            replace(port, outside=self.remote.route.address) if self.remote and cell.workload.server else port
        )

    def allocation(self, cell: Cell) -> Allocation:
        if self.remote and cell.workload.server:
            alone = allocate(self.topology, cell.vcpus, 0)
            shared = alone.shared or self.remote.same_machine
            return replace(alone, client=self.remote.client_cores, shared=shared)
        vcpus = self.client_size.vcpus if cell.workload.server else 0
        return allocate(self.topology, cell.vcpus, vcpus, self.site.plan.guests, self.client_size.queues)

    def start_client(self, cell: Cell) -> None:
        self.client.ensure_up(self.network, self.allocation(cell).client, self.client_size.queues)


@dataclass(frozen=True)
class Neighbour:
    """A further copy of the target, in a plan with several guests."""

    name: str
    instance: Instance
    port: Port


@dataclass(frozen=True)
class Attempt:
    """All that one trial works with."""

    bench: Bench
    packaged: Packaged
    port: Port
    record: Record
    # Set in a start that is made for this counter alone.
    costly_counter: str = ""
    # Those of the start that is under way.
    neighbours: list[Neighbour] = field(default_factory=list)

    @property
    def cell(self) -> Cell:
        return self.packaged.cell

    @contextmanager
    def booted(
        self, program: Program, image: Entry, log: str, overlay: Mapping[str, bytes] | None = None
    ) -> Iterator[Instance]:
        """Start and boot the target and its neighbours. A failure comes out with the console's end."""
        site, runtime, record = self.bench.site, self.cell.runtime, self.record
        allocation = self.bench.allocation(self.cell)
        record.keep_command("target", runtime.argv(site, program, self.port))
        with ExitStack() as stop:

            def start(port: Port, cores: Cores, log: str) -> Instance:
                folder = stop.enter_context(start_folder(site.host, image, overlay or {}))
                deadline = time.monotonic() + self.bench.start_timeout
                place = Placement(self.bench.network, port, cores, folder, deadline, overlay or {})
                instance = runtime.start(site, program, image, place, stop)
                stop.callback(lambda: record.keep(log, instance.console.text().encode()))
                return instance

            stop.callback(self.neighbours.clear)
            for number, cores in enumerate(allocation.neighbours, 1):
                name, port = f"guest{number + 1}", self._port_after(number * _PORT_STRIDE)
                own_log = f"{log.removesuffix('console.log')}{name}.log"
                self.neighbours.append(Neighbour(name, start(port, cores, own_log), port))
            instance = start(self.port, allocation.target, log)
            record.accelerator = instance.accelerator
            try:
                self._boot_together(instance)
                yield instance
                for each in self.neighbours:
                    problems = each.instance.findings().problems
                    record.findings.problems += [f"{each.name}: {problem}" for problem in problems]
            except (HostError, TrialError) as error:
                cause = instance.diagnose() or str(error)
                ending = instance.console.ending()
                raise TrialError(f"{cause}; its console ends:\n{ending}" if ending else cause) from None

    def _port_after(self, steps: int) -> Port:
        return Port.for_trial(self.port.number - Port.for_trial(0).number + steps)

    def _boot_together(self, instance: Instance) -> None:
        instance.boot()
        for each in self.neighbours:
            try:
                each.instance.boot()
            except HostError as error:
                raise TrialError(f"{each.name}: {each.instance.diagnose() or error}") from None

    def launch(self, instance: Instance) -> None:
        """No program starts before every guest is up, so that jobs run at the same time."""
        for each in self.neighbours:
            each.instance.launch()
        instance.launch()
