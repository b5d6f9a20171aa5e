"""The guests' DHCP client as a process in a network namespace, against dnsmasq."""

import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from sealbench.build.builder import Builder
from sealbench.hosts import LocalHost
from sealbench.hosts.network import Network, Port
from sealbench.model.settings import load_settings, search_path
from sealbench.runtimes.linux.standalone.guests import guest_programs
from support.sweeps import wait_until

DNSMASQ = shutil.which("dnsmasq", path=search_path())
pytestmark = [pytest.mark.system, pytest.mark.skipif(not DNSMASQ, reason="dnsmasq is not installed")]
GATEWAY = "198.18.0.1"


class Link:
    def __init__(self, stop):
        self.host, self.stop = LocalHost(), stop
        network = stop.enter_context(Network.create(self.host))
        self.server, self.guest = network.switch, stop.enter_context(network.veth(Port(10)))
        self.guest.ip("address flush dev eth0", "link set eth0 down", "link set lo down")

    def dnsmasq(self, address, *options):
        """As the clouds do, it sends its replies to the address that it offers."""
        argv = [
            DNSMASQ,
            "--no-daemon",
            f"--conf-file={os.devnull}",
            "--port=0",
            "--leasefile-ro",
            "--no-ping",
        ]
        argv += ["--interface=br0", "--dhcp-authoritative", f"--dhcp-range={address},{address},2m"]
        process = self.host.spawn([*self.server.enter, *argv, *(f"--dhcp-option={each}" for each in options)])
        return self.stop.enter_context(process)

    def client(self):
        program = guest_programs(Builder.create(load_settings())).path / "network"
        # The child that keeps the lease ends with this process namespace.
        script = 'echo "<$("$0" 0)>"; exec sleep infinity'
        argv = [*self.guest.enter, "unshare", "--pid", "--kill-child", "sh", "-c", script, str(program)]
        return self.stop.enter_context(self.host.spawn(argv)).console

    def ip(self, *words):
        return self.host.check([*self.guest.enter, "ip", "-4", "-oneline", *words])

    def routes(self):
        return {line.partition(" dev")[0] for line in self.ip("route").splitlines()}


@pytest.fixture
def link():
    with ExitStack() as stop:
        yield Link(stop)


@pytest.mark.parametrize(
    ("options", "prefix", "mtu", "routes"),
    [
        pytest.param(["26,9001"], 24, 9001, {f"default via {GATEWAY}", "198.18.0.0/24"}, id="aws"),
        pytest.param(
            ["1,255.255.255.255", "26,1460", f"121,{GATEWAY}/32,0.0.0.0,0.0.0.0/0,{GATEWAY}"],
            *(32, 1460, {f"default via {GATEWAY}", GATEWAY}),
            id="gcp",
        ),
        pytest.param(
            ["3,198.18.0.2", f"121,0.0.0.0/0,{GATEWAY},192.0.2.16/32,{GATEWAY},198.51.100.128/25,198.18.0.3"],
            *(24, 1500),
            {
                f"default via {GATEWAY}",
                f"192.0.2.16 via {GATEWAY}",
                "198.51.100.128/25 via 198.18.0.3",
                "198.18.0.0/24",
            },
            id="azure",
        ),
        pytest.param(
            ["1,255.255.255.255"], 32, 1500, {f"default via {GATEWAY}", GATEWAY}, id="router-outside"
        ),
        pytest.param(["3", "26,68"], 24, 1500, {"198.18.0.0/24"}, id="no-router"),
    ],
)
def test_it_takes_the_address_the_mtu_and_the_routes(link, options, prefix, mtu, routes):
    link.dnsmasq("198.18.0.50", *options)
    assert link.client().wait_for("^<198.18.0.50>$", 60)
    assert f"198.18.0.50/{prefix} " in link.ip("address", "show", "eth0")
    assert f"mtu {mtu} " in link.ip("link", "show", "eth0")
    assert link.routes() == routes
    # A packet socket would slow the program's traffic down.
    assert len(link.host.check([*link.guest.enter, "cat", "/proc/self/net/packet"]).splitlines()) == 1


@pytest.mark.slow
def test_it_waits_for_the_server_renews_its_lease_and_gives_up_a_refused_one(link):
    console = link.client()
    assert console.wait_for("@sealbench hypervisor", 60)
    first = link.dnsmasq("198.18.0.50", "option:T1,3")
    wait_until(lambda: first.console.text().count("DHCPACK") >= 3, "two renewals")
    assert first.console.text().rindex("DHCPDISCOVER") < first.console.text().index("DHCPACK")
    assert console.text().count("@sealbench address") == 1
    first.stop()
    link.dnsmasq("198.18.0.60")
    assert console.wait_for("@sealbench address 198.18.0.60", 120)
    assert console.find("lease of 198.18.0.50 has ended")
    assert "198.18.0.50" not in link.ip("address")
    assert f"default via {GATEWAY}" in link.routes()


@pytest.mark.slow
def test_it_outlives_mangled_replies_and_a_lease_that_nobody_renews(link):
    server = [*link.server.enter, sys.executable, "-S", str(Path(__file__).with_name("mangling_dhcp.py"))]
    with link.host.spawn(server) as mangler:
        console = link.client()
        assert mangler.console.wait_for("^done$", 300), mangler.console.text()
        assert console.wait_for("lease of 198.18.0.77 has ended", 120)
    link.dnsmasq("198.18.0.50")
    assert console.wait_for("@sealbench address 198.18.0.50", 120)
    assert link.routes() == {f"default via {GATEWAY}", "198.18.0.0/24"}
