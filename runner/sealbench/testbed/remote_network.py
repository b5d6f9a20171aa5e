"""The way from a client on another machine to a target on the private bridge.

The switch's namespace routes between its bridge and a veth to the host. With forwarding, the target has
the host's own address, and tc turns the client's packets for the server's ports into that veth before
the host sees them. So there is no NAT, and a cloud sees only the addresses that it gave the machine.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import IPv4Address
from typing import Any

from sealbench.hosts import Host
from sealbench.hosts.network import BRIDGE, Network
from sealbench.model.errors import HostError

_UPLINK = "uplink"
_SET_UP_SECONDS = 90.0
# In a session of its own, so that it outlives the kill that ends `sleep`, and can undo its work.
_HOLD = 'sleep infinity | { setsid sh -c "$0" sh "$@" || echo failed; }'
_CONNECT = f"""
set -e
switch=$1 mac=$2 mtu=$3 device=$4 bridge=$5 client=$6 address=$7 datagrams=$8; shift 8
link=sealbench0 filter="dev $device ingress protocol ip pref 21314"
exec 9</proc/self/ns/net
flock --wait 10 9 || {{ echo "another sweep is using this host"; exit 1; }}
undo() {{
    set +e
    [ -n "$bridge" ] || tc filter delete $filter
    [ -z "$own_queue" ] || tc qdisc delete dev "$device" ingress
    ip link delete $link
}}
own_queue=
undo 2>/dev/null; set -e
trap 'undo 2>/dev/null' EXIT; trap exit TERM; trap '' HUP PIPE
ip link add $link mtu "$mtu" type veth peer name {_UPLINK} mtu "$mtu" address "$mac" netns "$switch"
ip link set $link addrgenmode none 2>/dev/null || :
ip link set $link ${{bridge:+master "$bridge"}} up
if [ -z "$bridge" ]; then
    case $(tc qdisc show dev "$device") in
    *"qdisc ingress"* | *"qdisc clsact"*) ;;
    *) tc qdisc add dev "$device" ingress; own_queue=yes ;;
    esac
    tc qdisc add dev $link ingress
    tc filter add dev $link ingress protocol ip u32 match ip src "$address" match ip dst "$client" \\
        action mirred egress redirect dev "$device"
    take() {{
        tc filter add $filter u32 match ip src "$client" match ip dst "$address" "$@" \\
            action mirred egress redirect dev $link
    }}
    for port; do
        take match ip protocol 6 0xff match ip dport "$port" 0xffff
        [ -z "$datagrams" ] || take match ip protocol 17 0xff match ip dport "$port" 0xffff
    done
    if [ -n "$datagrams" ]; then
        take match ip protocol 1 0xff match ip icmp_type 8 0xff
        # A later fragment names no port. It is known by any bit of its offset.
        for bit in $(seq 0 12); do take match u16 $((1 << bit)) $(printf %#x $((1 << bit))) at 6; done
    fi
fi
echo ready
cat
"""
_ROUTER = f"""
cd /proc/sys/net/ipv4
echo 1 >ip_forward; echo 0 >conf/all/rp_filter; echo 0 >conf/{_UPLINK}/rp_filter
echo 0 >neigh/{_UPLINK}/proxy_delay
"""


def _ip(host: Host, *words: str) -> list[dict[str, Any]]:
    return list(json.loads(host.check(["ip", "-json", *words]) or "[]"))


def source_address(client: Host, address: str) -> str:
    """The address from which a machine reaches another. Sends nothing."""
    return str(_ip(client, "route", "get", address)[0]["prefsrc"])


@dataclass(frozen=True)
class Route:
    """How a host and its client reach each other."""

    address: str
    client_address: str
    bridged: bool
    device: str
    mac: str
    mtu: int
    gateway: str | None

    @classmethod
    def find(cls, host: Host, address: str, client_address: str, bridge: str | None) -> "Route":
        """Changes nothing. Raises HostError, with the remedy, where there can be no such route."""
        if host.check(["id", "-u"]).strip() != "0":
            raise HostError("serving another machine needs root", "log in as root, or set sudo = true")
        owned = any(each.get("addr_info") for each in _ip(host, "address", "show", "to", address))
        if bridge and owned:
            raise HostError(f"{address} is the host's own", "with `bridge`, `address` must be a free one")
        if not bridge and not owned:
            raise HostError(
                f"the host does not have the address {address}",
                "set `address` to one of its own; in a cloud that is the private one",
            )
        way = _ip(host, "route", "get", client_address, *([] if bridge else ["from", address]))[0]
        (link,) = _ip(host, "-details", "link", "show", "dev", way["dev"])
        if link["link_type"] != "ether":
            raise HostError(
                f"the host reaches the client {client_address} through {way['dev']}, which is not Ethernet",
                "put the client on another machine in the same network, and set `address`",
            )
        if bridge and (way["dev"], link.get("linkinfo", {}).get("info_kind")) != (bridge, "bridge"):
            raise HostError(
                f"the host reaches the client through {way['dev']}, and not through a bridge {bridge}",
                "fix `bridge`, or remove it to use forwarding",
            )
        mac = "02:53:" + IPv4Address(address).packed.hex(":") if bridge else link["address"]
        return cls(address, client_address, bool(bridge), way["dev"], mac, link["mtu"], way.get("gateway"))

    @property
    def kind(self) -> str:
        """Equal for two hosts whose figures may be compared."""
        hops = "through a router" if self.gateway else "on one link"
        return f"{'bridged' if self.bridged else 'forwarded'}, {hops}, MTU {self.mtu}"


def _refuse_busy_ports(host: Host, route: Route, ports: Sequence[int]) -> None:
    """Should the forwarding end early, the load must not land on a real service."""
    for row in host.check(["ss", "--no-header", "--listening", "--tcp", "--numeric"]).splitlines():
        address, _, port = row.split()[3].rpartition(":")
        address = address.partition("%")[0].strip("[]").removeprefix("::ffff:")
        if int(port) in ports and address in (route.address, "0.0.0.0", "*", "::"):
            raise HostError(f"the host already serves port {port}", "stop that service, or use `bridge`")


def _next_hop(host: Host, route: Route, probe: str) -> str:
    neighbour = route.gateway or route.client_address
    for _ in range(3):
        for known in _ip(host, "neighbour", "show", "to", neighbour, "dev", route.device):
            if "lladdr" in known:
                return str(known["lladdr"])
        # Any packet for the client makes the host look it up. Port 9 discards.
        host.run([probe, route.client_address, "9", "0.3", "0", "0"])
    raise HostError(f"the host finds no {neighbour} on {route.device}", "check `client_address`")


@contextmanager
def join_remote_network(
    network: Network, route: Route, ports: Sequence[int], probe: str, *, datagrams: bool
) -> Iterator[None]:
    """Let the client, and nobody else, reach these ports: with `datagrams` by UDP too, and by ping.

    All is undone even if the runner dies.
    """
    switch, host = network.switch, network.switch.host
    if not route.bridged:
        _refuse_busy_ports(host, route, ports)
    next_hop, client = _next_hop(host, route, probe), route.client_address
    bridge = route.device if route.bridged else ""
    values = (switch.holder, route.mac, route.mtu, route.device, bridge, client, route.address)
    arguments = [*map(str, values), "yes" if datagrams else "", *map(str, ports)]
    with host.spawn(["sh", "-c", _HOLD, _CONNECT, *arguments]) as holder:
        answer = holder.console.wait_until(host.deadline(_SET_UP_SECONDS), "^(ready|failed)$")
        if not answer or answer.text != "ready":
            said = holder.console.ending().removesuffix("failed").strip()
            raise HostError(f"cannot open the way to the client: {said or 'no answer'}")
        host.check([*switch.enter, "sh", "-ec", _ROUTER])
        switch.ip(
            "rule flush",
            f"rule add pref 1 iif {_UPLINK} from {client} lookup main",
            *(f"rule add pref 2 iif {_UPLINK} ipproto {each} blackhole" for each in (1, 6, 17)),
            "rule add pref 3 lookup main",
            f"link set {_UPLINK} up",
            f"route replace {client} dev {_UPLINK}",
            f"route replace {route.address} dev {BRIDGE}",
            f"neighbour replace {client} lladdr {next_hop} dev {_UPLINK} nud permanent",
            f"neighbour replace proxy {route.address} dev {_UPLINK}",
        )
        yield


@contextmanager
def standing_in(network: Network, route: Route) -> Iterator[None]:
    """The switch itself answers at the target's address, so that the path can be timed without a target."""
    network.switch.ip(f"address replace {route.address}/32 dev lo")
    try:
        yield
    finally:
        network.switch.ip(f"address delete {route.address}/32 dev lo")
