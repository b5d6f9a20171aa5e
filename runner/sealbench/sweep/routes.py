"""Whether, and by which route, the client reaches a server on another host."""

from ipaddress import ip_address

from sealbench.model.checks import Check
from sealbench.model.errors import HostError
from sealbench.rig.uplink import Route, source_address
from sealbench.runtimes.base import Site


def find_route(site: Site) -> Route:
    """For a site on another host."""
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
            return Check("path", False, "tc is not installed", "install iproute2, or iproute-tc")
        route = find_route(site)
    except HostError as error:
        return Check("path", False, error.message, error.hint)
    return Check("path", True, f"{route.client_address} to {route.address} on {route.device}: {route.kind}")


def route_checks(site: Site) -> list[Check]:
    """All that `runner doctor` says about where the load for this host's servers comes from."""
    return [route_check(site)]
