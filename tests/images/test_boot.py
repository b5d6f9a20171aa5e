"""Each kind of image starts its program with no help from sealbench."""

import re
import socket
import subprocess
from pathlib import Path

import pytest

from sealbench.runtimes.launcher import read_exit
from support.cli import runner, write_workload
from support.disks import REPORT_PORT, STOCK, export, free_ports, page_of, plain_qemu, started
from support.runtimes import needs_gramine, needs_unikraft
from support.sweeps import TRICKS, TRICKS_TEXT, wait_until

pytestmark = pytest.mark.system

SLOW = [pytest.param(each, marks=pytest.mark.slow) for each in ("microvm", "vm", "sealed")]
JOB = r"""
description = "Shows what it was given"
category = "cpu"
memory = "256M"
user = "1000:50"
workdir = "/data"
writable = { "/data" = "memory" }
environment = { TEXT = "it's \"a\" $HOME\n\\ é" }
setup = [["/bin/busybox", "sh", "-c", "echo prepared >/data/file"]]
data = { "/srv/input" = "input.txt" }
root = { packages = ["busybox"], keep = ["/bin/busybox"] }

[scenarios.show]
command = ["/bin/busybox", "sh", "-c", '''
printf '<%s>\n' "$1" "$2" "$TEXT" "$(busybox cat file)" "$(busybox id -u):$(busybox id -g)"
busybox grep sealbench /etc/hosts
busybox cat /srv/input
echo >/etc/file || echo read-only
exit 3''', "sh", "a 'b' $(id) `id` %41,", ""]
"""


@pytest.fixture(scope="module")
def page():
    (image,) = runner("image", "--workload", "nginx", "--runtime", "native", "--json").json["images"]
    return Path(image["path"], "root/srv/www/1k").read_bytes()


@pytest.mark.parametrize("runtime", [STOCK, *SLOW])
def test_nginx_serves_its_page_from_an_nvme_disk_under_plain_qemu(tmp_path, page, runtime):
    export(tmp_path / "image", "nginx", runtime, timeout=7200)
    web, report = free_ports(2)
    with plain_qemu(tmp_path / "image/disk.raw", {8080: web, REPORT_PORT: report}) as guest:
        assert page_of(guest, web) == page
        assert guest.console.wait_for("@sealbench address 10.0.2.15", 60)
        assert guest.console.find("@sealbench hypervisor TCGTCGTCGTCG")
        # QEMU accepts the call, and hangs up when the guest refuses it.
        with socket.create_connection(("127.0.0.1", report), 60) as caller:
            assert caller.recv(1) == b""


@pytest.mark.slow
@pytest.mark.parametrize("runtime", [STOCK, "microvm", "vm", "sealed"])
def test_a_job_gets_its_setup_and_its_text_and_then_powers_off(tmp_path, runtime):
    folder = tmp_path / "new/it's a, b"
    export(folder, write_workload(tmp_path, "job", JOB, input_txt="its data\n"), runtime, timeout=7200)
    with started(folder / "run.sh", "--accel", "tcg") as guest:
        wait_until(
            lambda: guest.status is not None and "@sealbench exit" in guest.console.text(), "its end", 900
        )
        console = guest.console.text().replace("\r", "")
    assert guest.status == 0
    assert "<a 'b' $(id) `id` %41,>\n<>\n<it's \"a\" $HOME\n\\ é>\n<prepared>\n<1000:50>\n" in console
    assert {"10.0.2.15 sealbench", "its data", "read-only"} <= set(console.splitlines())
    assert read_exit(console).status == 3
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=folder, check=True)


@pytest.mark.slow
def test_the_full_guest_has_no_agent_and_no_login(tmp_path):
    export(tmp_path / "image", "nginx", "vm")
    with (tmp_path / "image/disk.raw").open("rb") as disk:
        # The second entry of the partition table, at its first sector.
        disk.seek(1024 + 128 + 32)
        system = f"{disk.name}?offset={512 * int.from_bytes(disk.read(8), 'little')}"

    def look(request):
        return subprocess.run(
            ["debugfs", "-R", request, system], capture_output=True, text=True, check=True
        ).stdout

    programs = look("ls /usr/bin").split() + look("ls /usr/sbin").split()
    assert "systemctl" in programs
    assert not {"qemu-ga", "sshd", "login"} & set(programs)
    assert "agent" not in look("ls /etc/systemd/system/multi-user.target.wants")
    assert "/dev/null" in look("stat /etc/systemd/system/getty.target")
    assert look("cat /etc/passwd").startswith("root:*:")


@needs_unikraft
def test_unikrafts_folder_serves_the_page(tmp_path, page):
    export(folder := tmp_path / "it's a, b", "nginx", "unikraft")
    (port,) = free_ports(1)
    with started(folder / "run.sh", "--accel=tcg", f"--port={port}") as guest:
        assert page_of(guest, port) == page


@pytest.mark.parametrize(
    ("runtime", "options"),
    [
        pytest.param("unikraft", ["--accel=tcg"], marks=needs_unikraft),
        pytest.param("gramine", [], marks=needs_gramine),
    ],
)
def test_a_library_os_runs_a_job_from_wherever_its_folder_is_moved(tmp_path, runtime, options):
    export(tmp_path / "first", TRICKS, runtime, "--scenario", "text")
    folder = (tmp_path / "first").rename(tmp_path / "it's a, b")
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=folder, check=True)
    with started(folder / "run.sh", *options) as guest:
        wait_until(lambda: set(TRICKS_TEXT) <= set(guest.console.text().splitlines()), "the job's output")


@pytest.mark.slow
def test_a_large_image_boots_in_the_least_memory_that_its_script_accepts(tmp_path):
    export(tmp_path, "node", STOCK)
    least = re.search(r"^least_memory=(\d+)$", (tmp_path / "run.sh").read_text(), re.MULTILINE)[1]
    (port,) = free_ports(1)
    with started(tmp_path / "run.sh", "--accel=tcg", "--memory", least, "--port", port) as guest:
        assert guest.console.wait_for("@sealbench address|EFI stub: ERROR", 900).text.startswith("@")
        assert page_of(guest, port, "/orders/7").startswith(b'{"id":7')
