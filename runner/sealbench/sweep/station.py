"""One host's part of a sweep's rig, which is set up anew after its connection was lost."""

from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from sealbench.hosts import Host
from sealbench.hosts.machine import machine_id
from sealbench.images.compiler import rig_programs
from sealbench.model.errors import HostError
from sealbench.rig.cores import Cores
from sealbench.rig.network import Network
from sealbench.rig.quiet import quiet_host
from sealbench.rig.topology import read_topology
from sealbench.runtimes.base import Site
from sealbench.sweep.bench import Bench, Remote
from sealbench.sweep.cells import Cell
from sealbench.sweep.client import Client
from sealbench.sweep.client_size import ClientSize
from sealbench.sweep.routes import find_route


class Station:
    def __init__(self, site: Site, client: Client) -> None:
        self.site = site
        self.client = client
        self._bench: Bench | None = None
        self._running = ExitStack()

    def bench(self, cell: Cell, client_size: ClientSize) -> Bench:
        """Raises HostError while the host, or a server's client, cannot be reached."""
        if self.site.host.lost():
            self.close()
        for host in self._hosts(cell):
            host.recover()
            host.speed.refresh()
        if self._bench and not self._bench.network.switch.is_alive():
            self.close()
        self._bench = self._bench or self._set_up()
        if self.site.has_remote_client and cell.workload.server and not self._bench.remote:
            self._bench = replace(self._bench, remote=self._remote())
        return replace(self._bench, client_size=client_size)

    def lost(self, cell: Cell) -> str | None:
        return next(filter(None, (host.lost() for host in self._hosts(cell))), None)

    def close(self) -> None:
        self._bench = None
        with suppress(HostError):
            self._running.close()

    def _hosts(self, cell: Cell) -> list[Host]:
        return [self.site.host, *([self.site.client.host] if cell.workload.server else [])]

    def _set_up(self) -> Bench:
        site = self.site
        topology = read_topology(site.host)
        programs = rig_programs(site.builder)
        probe = f"{site.host.stage(programs.path, programs.digest)}/probe"
        if site.plan.tune_host:
            self._running.enter_context(quiet_host(site.host))
        network = self._running.enter_context(Network.create(site.host))
        self._running.enter_context(closing(self.client))
        return Bench(site, network, topology, self.client, ClientSize(), probe)

    def _remote(self) -> Remote:
        site, client = self.site, self.site.client.host
        cores = read_topology(client)
        # A core each, before any core's second thread.
        cpus = [core[0] for core in reversed(cores)] + [cpu for core in cores for cpu in core[1:]]
        return Remote(
            find_route(site),
            Cores(tuple(cpus[: site.plan.client.vcpus]), ()),
            same_machine=machine_id(client) == machine_id(site.host),
        )
