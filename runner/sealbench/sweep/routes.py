"""Where the load for a host's servers comes from, and whether it can reach them."""

from dataclasses import replace
from ipaddress import ip_address

from sealbench.hosts.ssh_link import SshLink, measure_link
from sealbench.model.checks import Check
from sealbench.model.errors import HostError
from sealbench.model.hosts import own_client_advice
from sealbench.qemu.installation import kvm_check
from sealbench.rig.uplink import Route, source_address
from sealbench.runtimes.base import Site
from sealbench.sweep.client import client_checks
from sealbench.sweep.client_place import PLAIN_CLIENT_ADVICE, shared_tee_warning
from sealbench.tee.software import qemu_program

# One data centre stays well below this. Above it, the default 50 connections carry under 25,000 requests
# a second whatever the server can do.
LONG_ROUND_TRIP = 2e-3


def find_route(site: Site) -> Route:
    """For a host whose client is another machine."""
    host = site.fleet.remote[site.name]
    address = host.entry.address or host.login_address
    if not address or ip_address(address.partition("%")[0]).version != 4 or ip_address(address).is_loopback:
        raise HostError(
            f"ssh reaches {site.name} at {address or 'no address'}, which no server can use",
            "set `address` to the IPv4 address at which the client reaches it",
        )
    client_address = host.entry.client_address or source_address(site.client.host, address)
    return Route.find(host, address, client_address, host.entry.bridge)


def route_check(site: Site) -> Check:
    try:
        if not site.host.which("tc"):
            raise HostError("tc is not installed", "install iproute2, or iproute-tc")
        route = find_route(site)
    except HostError as error:
        return Check(
            "path",
            False,
            error.message,
            "; or ".join(filter(None, [error.hint, own_client_advice(site.name)])),
        )
    return Check("path", True, f"{route.client_address} to {route.address} on {route.device}: {route.kind}")


def route_checks(site: Site) -> list[Check]:
    """All that `runner doctor` says about where the load for this host's servers comes from."""
    if not site.has_remote_client:
        return _own_client_checks(site)
    path = route_check(site)
    # The runner's connection says nothing about the way from a client on a third machine.
    if site.client.name:
        return [path]
    link = measure_link(site.name, site.fleet.entries[site.name])
    return [(path.ok and _hidden_client(site, link)) or path, _round_trip_check(site, link)]


def _hidden_client(site: Site, link: SshLink) -> Check | None:
    """Only a warning, since a direct route may exist beside a jump host."""
    host, route = site.fleet.remote[site.name], find_route(site)
    if host.entry.client_address or route.address != host.login_address:
        return None
    if link.seen_from in ("", route.client_address):
        return None
    return Check(
        "path",
        False,
        f"{site.name} sees this machine as {link.seen_from} and not as {route.client_address}, "
        "so NAT or a jump host lies between",
        f"{own_client_advice(site.name)}; or, if the load has a way there, set `client_address`",
    )


def _round_trip_check(site: Site, link: SshLink) -> Check:
    detail = f"{link.round_trip * 1e3:.1f} ms from this machine, which sends the load"
    if link.round_trip <= LONG_ROUND_TRIP:
        return Check("round trip", True, detail)
    return Check(
        "round trip", False, f"{detail}, so you would measure the network", own_client_advice(site.name)
    )


def _own_client_checks(site: Site) -> list[Check]:
    path = Check("path", True, f"{site.name} is its own client, so no load crosses the SSH link")
    if warning := shared_tee_warning(site):
        path = Check("path", False, warning, PLAIN_CLIENT_ADVICE)
    checks = [*client_checks(site), kvm_check(site.host, qemu_program(site.host, site.settings))]
    return [path, *(replace(check, name=f"client VM: {check.name}") for check in dict.fromkeys(checks))]
