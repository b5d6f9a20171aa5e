"""Real runs, in each of which one cause of a slowdown is planted for the report to name."""

import pytest
import tomli_w

from support.cli import figures, runner, trials_in, write_workload
from support.slow_packets import slow_main_loop

pytestmark = pytest.mark.system

SERVER = """
description = "Answers each request after some work"
category = "network"
root.compile."/usr/bin/serve".sources = ["serve.c"]
command = ["/usr/bin/serve"]
server = { port = 8080, probe = { path = "/", expect = "ok" } }
scenarios.get = { tool = "wrk", parameters = { connections = 1, duration = 3, warmup = 1 } }
"""
SERVER_C = r"""
#include <fcntl.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
    static const char reply[] = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
    static char options[4096];
    read(open("/proc/cmdline", O_RDONLY), options, sizeof options - 1);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(8080)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 16)) return 1;
    for (char request[4096];;) {
        int client = accept(listener, 0, 0);
        while (read(client, request, sizeof request) > 0) {
            WORK
            if (write(client, reply, sizeof reply - 1) < 0) break;
        }
        close(client);
    }
}
"""
MORE_WITH_SWIOTLB = 'for (volatile int i = strstr(options, "swiotlb") ? 2000000 : 200000; i; i--) continue;'
SYSTEM_CALLS = "for (int i = 0; i < 2000; i++) syscall(SYS_getppid);"


def server(folder, work):
    return write_workload(folder, "planted", SERVER, serve_c=SERVER_C.replace("WORK", work))


def sweep(folder, workload, targets, rounds=4, env=None, **plan):
    plan |= {"workloads": str(workload), "targets": targets, "rounds": rounds, "client": "host"}
    (folder / "plan.toml").write_text(tomli_w.dumps(plan))
    done = runner("sweep", folder / "plan.toml", "--out", folder / "out", env=env, timeout=3600)
    assert done.status == 0, done.err
    print(done.out)
    return runner("report", folder / "out", "--format", "json").json["causes"]


def test_the_counters_find_a_programs_work_in_a_process_and_in_a_guest(tmp_path):
    sweep(
        tmp_path,
        server(tmp_path, "for (volatile int i = 5000000; i; i--) continue;"),
        ["native", "microvm+swiotlb"],
        1,
    )
    for trial in trials_in(tmp_path / "out"):
        found = figures(trial, "get")
        assert found["cpu_time.program"] > 2 * found["cpu_time.kernel"], trial.target
        assert found["counted_time"] >= 3
        if trial.conditions.accelerator:
            # A request and its reply, each with its headers.
            assert 150 < found["bounced_bytes_per_request"] < 600


@pytest.mark.slow
def test_more_work_in_the_program_is_not_blamed_on_the_bounce_buffers(tmp_path):
    (found,) = sweep(tmp_path, server(tmp_path, MORE_WITH_SWIOTLB), ["microvm", "microvm+swiotlb"])
    assert found["cause"] == "program"


@pytest.mark.slow
def test_bounce_buffers_on_large_replies_are_the_kernels_work(tmp_path):
    # With sendfile the bounce is a reply's only copy, so it stands out from a shared machine's noise.
    plan = {"variant": "full", "scenarios": "1m", "parameters": {"nginx": {"duration": 5, "connections": 4}}}
    (found,) = sweep(tmp_path, "nginx", ["microvm", "microvm+swiotlb"], 6, **plan)
    assert found["cause"] in ("kernel", "interrupts")


@pytest.mark.slow
def test_a_saturated_packet_thread_is_named(tmp_path):
    qemu = tmp_path / "qemu"
    qemu.write_text(slow_main_loop(2000).replace('[ -n "$tap" ]', 'echo "$*" | grep -q prealloc=on'))
    qemu.chmod(0o755)
    targets, env = ["microvm+no-vhost", "microvm+no-vhost+prealloc"], {"SEALBENCH_QEMU": qemu}
    (found,) = sweep(tmp_path, server(tmp_path, ""), targets, env=env)
    assert found["cause"] == "I/O threads"


@pytest.mark.slow
def test_system_calls_under_gvisor_are_the_work_of_its_kernel_or_the_hosts(tmp_path):
    (found,) = sweep(tmp_path, server(tmp_path, SYSTEM_CALLS), ["native", "gvisor"])
    assert found["cause"] in ("library OS", "kernel")


@pytest.mark.slow
def test_a_target_against_itself_names_no_cause(tmp_path):
    # Two names of one guest, as it has one queue anyway.
    found = sweep(tmp_path, server(tmp_path, ""), ["microvm", "microvm+single-queue"])
    assert not any(each["cause"] for each in found)
