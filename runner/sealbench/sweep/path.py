"""The network path of a server's trial: opening it, timing it, and what is recorded of it."""

import statistics
from collections.abc import Iterator
from contextlib import contextmanager

from sealbench.images.helper_programs import stage_helper
from sealbench.model.errors import HostError
from sealbench.model.hosts import CLIENT_TEE, own_client_advice
from sealbench.model.workload import Server
from sealbench.rig.uplink import Route, standing_in, uplink
from sealbench.runtimes.base import Site
from sealbench.sweep.bench import Attempt
from sealbench.sweep.client_place import shared_tee_warning
from sealbench.tee.rented import own_tee

_PRIVATE = "private bridge"
# For timing the way to a target that listens on none.
_DISCARD_PORT = 9
_TRIES = 21
_ACCEPTED = 4


@contextmanager
def open_path(attempt: Attempt, server: Server) -> Iterator[None]:
    bench, record = attempt.bench, attempt.record
    record.findings.details[CLIENT_TEE] = own_tee(bench.site.client.host).tee
    if warning := shared_tee_warning(bench.site):
        record.findings.differences.append(warning)
    if not bench.remote:
        record.network = _PRIVATE
        yield
        return
    route = bench.remote.route
    record.network = f"from {bench.site.client.name or 'the runner'}, {route.kind}"
    record.findings.details["network"] = {
        "client": route.client_address,
        "server": route.address,
        "device": route.device,
        "gateway": route.gateway,
    }
    tls = [server.tls_port] if server.tls_port and attempt.cell.uses_tls else []
    port = server.port or _DISCARD_PORT
    datagrams = not all(step.only_tcp for step in attempt.cell.steps)
    with uplink(bench.network, route, [port, *tls], bench.probe, datagrams=datagrams):
        with standing_in(bench.network, route):
            record.round_trip = _round_trip(bench.site, route, port)
        yield


def _round_trip(site: Site, route: Route, port: int) -> float:
    client = site.client
    program = stage_helper(client.builder.cache, client.host, "round-trip")
    done = client.host.run([program, route.address, str(port), str(_TRIES)])
    if done.status == _ACCEPTED:
        raise HostError(
            f"something else answers the client at {route.address}, port {port}", "check `address`"
        )
    if not done.ok:
        raise HostError(
            f"the client gets no answer from {route.address}, port {port}",
            f"let {route.client_address} through the network's firewall; behind NAT, set `client_address`; "
            f"or {own_client_advice(site.name)}",
        )
    return statistics.median(map(float, done.text.split()))
