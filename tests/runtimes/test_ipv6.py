"""Servers that listen on [::], as those in container images often do."""

import pytest

from support.cli import write_workload
from support.sweeps import sweep

pytestmark = pytest.mark.system

WORKLOAD = """
description = "Listens on IPv6 alone"
category = "network"
root.compile."/usr/bin/serve".sources = ["serve.c"]
command = ["/usr/bin/serve"]
server = { port = 8080, probe = { path = "/", expect = "quiet" } }
scenarios.get = { tool = "wrk", parameters = { connections = 1, duration = 1, warmup = 0 } }
"""
# It answers "noisy" if eth0 has an IPv6 address, for which Linux would send discovery traffic.
SERVE_C = r"""
#include <err.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

int main(void) {
    struct sockaddr_in6 address = {.sin6_family = AF_INET6, .sin6_port = htons(8080)};
    int listener = socket(AF_INET6, SOCK_STREAM, 0);
    if (listener < 0 || bind(listener, (void *)&address, sizeof address) || listen(listener, 16))
        err(1, "[::]");
    for (char request[4096], reply[99];;) {
        int client = accept(listener, 0, 0);
        char addresses[4096] = "";
        FILE *table = fopen("/proc/net/if_inet6", "r");
        fread(addresses, 1, sizeof addresses - 1, table);
        fclose(table);
        int size = sprintf(reply, "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n%s",
                           strstr(addresses, "eth0") ? "noisy" : "quiet");
        while (read(client, request, sizeof request) > 0 && send(client, reply, size, MSG_NOSIGNAL) > 0) {}
        close(client);
    }
}
"""


@pytest.mark.parametrize(
    "targets", ["native,sealed+stock-kernel", pytest.param("microvm,vm", marks=pytest.mark.slow)]
)
def test_it_answers_over_ipv4_and_the_link_has_no_ipv6_address(tmp_path, targets):
    workload = write_workload(tmp_path, "six", WORKLOAD, serve_c=SERVE_C)
    trials = sweep(
        tmp_path / "out", "--quick", "--workload", workload, "--target", targets, "--client", "host"
    )
    assert [trial.problems for trial in trials] == [()] * len(targets.split(","))
