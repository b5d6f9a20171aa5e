"""`runc` and `gvisor`, with the real programs."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from sealbench.model.quantities import MIB
from sealbench.model.settings import search_path
from sealbench.store import ResultsFolder
from support.cli import figures, trials_in, write_workload
from support.stand_in.host import StandIn
from support.sweeps import TRICKS, TRICKS_TEXT, console_of, in_background, wait_until

pytestmark = [
    pytest.mark.system,
    pytest.mark.skipif(
        os.geteuid() != 0 or not shutil.which("runc", path=search_path()), reason="needs root and runc"
    ),
]
SHELL = """
description = "Looks around"
category = "cpu"
user = "1000"
markers = false
writable = { "/etc/seeded" = "memory", "/var/kept" = "disk" }
scratch = "16M"
setup = [["/usr/bin/busybox", "sh", "-c", "echo two >>/etc/seeded/file; echo three >/var/kept/file"]]
command = ["/usr/bin/busybox", "sh", "/look.sh"]
[root]
packages = ["busybox-static"]
keep = ["/usr/bin/busybox"]
files = { "/etc/seeded/file" = "seed.txt", "/look.sh" = "look.sh" }
[scenarios.look]
"""
LOOK = """
set -ex
[ "$(echo $(cat /etc/seeded/file /var/kept/file) $(id -u) $(hostname))" = "one two three 1000 sealbench" ]
touch /tmp/file /dev/shm/file
if touch /etc/file; then exit 1; fi
sleep 0.3
"""
# Unpacks the OCI image with umoci, and runs it in the network that it was started in.
UNPACK = """#!/bin/sh -e
mkdir layout; tar -xf "$1" -C layout; umoci unpack --image layout:latest bundle
python3 - <<'END'
import json
config = json.load(open("bundle/config.json"))
config["process"]["terminal"] = False
config["linux"]["namespaces"] = [each for each in config["linux"]["namespaces"] if each["type"] != "network"]
json.dump(config, open("bundle/config.json", "w"))
END
exec runc --root . run --bundle bundle "$2"
"""


def test_servers_and_a_job_are_valid_and_counted_as_native_is(desk):
    flags = ("--workload", "redis,nginx,kernels", "--target", "native,runc,gvisor", "--client", "host")
    done = desk.runner("sweep", "--quick", *flags, "--out", desk.out)
    assert done.status == 0, done.err
    programs = ResultsFolder(desk.out).read_record().provenance["programs"]
    assert programs["runsc"].startswith("0.0~20240729")
    trials = {(trial.workload, trial.target): trial for trial in trials_in(desk.out)}
    assert [trial.valid for trial in trials.values()] == [True] * 9
    for workload, scenario in (("redis", "get"), ("nginx", "1k"), ("kernels", "integer")):
        native, runc, gvisor = (trials[workload, name] for name in ("native", "runc", "gvisor"))
        for trial in (runc, gvisor):
            same = ("root_digest", "vcpus", "memory", "network", "accounting")
            assert trial.conditions.model_dump(include=same) == native.conditions.model_dump(include=same)
            assert 0.02 < figures(trial, scenario)["cpu_use"] < 1.2
            assert (trial.trusted_code, "its trusted code is not counted" in trial.differences) == ({}, True)
        if workload != "kernels":
            assert figures(runc, scenario)["cpu_time.program"] > 0
            assert figures(gvisor, scenario)["cpu_time.program_and_library_os"] > 0
        peaks = [figures(trial, scenario)["peak_memory"] for trial in (native, runc)]
        assert peaks[0] / 2 < peaks[1] < peaks[0] + 16 * MIB
        assert ("peak_memory" in figures(gvisor, scenario)) != (
            "peak_memory" in gvisor.measurements[-1].absent
        )
        assert "host's network stack" in gvisor.differences[0]
    assert desk.not_stopped == []


def test_a_plain_command_finds_what_it_finds_on_native(desk):
    workload = write_workload(desk.folder, "look", SHELL, seed_txt="one\n", look_sh=LOOK)
    for trial in desk.sweep(workload, "native,runc,gvisor").values():
        assert figures(trial, "look")["time"] >= 0.3
        assert not any("pinning" in each for each in trial.differences)


def test_runc_needs_no_root_and_gvisor_says_that_it_does(desk):
    ordinary = ("unshare", "--map-user=1000", "--map-group=1000")
    trials = desk.sweep(TRICKS, "runc,gvisor", "--scenario", "text", "--skip-unavailable", prefix=ordinary)
    trial = trials.pop("runc")
    # This user is really root, and so may have made cgroups that `stop` cannot remove.
    for folder in list(Path("/sys/fs/cgroup").glob(f"**/{trial.details['name']}")):
        folder.rmdir()
    assert re.findall(r"^<.*>$", console_of(desk.out, trial), re.MULTILINE) == TRICKS_TEXT
    assert (trials, "gvisor needs root" in desk.said) == ({}, True)


def test_a_program_that_crashes_or_hoards_is_invalid(desk):
    for scenario, cause in (
        ("crash", "SIGILL before the job's end"),
        ("hoard", "out of room|memory"),
    ):
        trials = desk.sweep(TRICKS, "runc,gvisor", "--scenario", scenario, status=1, out=scenario)
        assert [bool(re.search(cause, each.problems[0])) for each in trials.values()] == [True, True], trials


@pytest.mark.parametrize("target", ["runc", "gvisor"])
def test_a_killed_runner_leaves_no_container(desk, target):
    with in_background(*desk.sweep_arguments(TRICKS, target, "--scenario", "linger"), env=desk.env) as sweep:
        wait_until(lambda: list(desk.folder.glob("state/sealbench/running/*/*")), "the start command")
        (name,) = (folder.name for folder in desk.not_stopped)
        bundle = Path(re.search(r"--bundle (\S+)", sweep.processes()[sweep.find("keeper", name)])[1])
        wait_until((bundle / "gate/open").exists, "the job's start")
        sweep.process.send_signal(signal.SIGKILL)
        wait_until(lambda: not sweep.processes() and not desk.not_stopped, "the container's end", 120)
    assert list(Path("/sys/fs/cgroup").glob(f"**/{name}")) == []


def test_an_oci_image_runs_its_job(desk):
    (script := desk.folder / "runtimes/unpack.sh").write_text(UNPACK)
    script.chmod(0o755)
    stop = ["runc", "--root", ".", "delete", "--force", "{name}"]
    start = ["{files}/unpack.sh", "{image}", "{name}"]
    desk.declare("picture", takes="image", files=["unpack.sh"], start=start, stop=stop)
    trial = desk.sweep(TRICKS, "picture", "--scenario", "text")["picture"]
    assert re.findall(r"^<.*>$", console_of(desk.out, trial), re.MULTILINE) == TRICKS_TEXT
    assert {"cpu_time", "peak_memory"} <= trial.measurements[0].absent.keys()
    assert (trial.conditions.vcpus, trial.conditions.memory) == (None, None)


def test_on_a_confidential_vm_a_container_has_the_hosts_evidence(desk, tmp_path):
    host, flags = StandIn(tmp_path, "aws-snp"), ("sweep", "--workload", TRICKS, "--rounds", 1, "--out", "out")
    assert "use runc:snp" in " ".join(host.runner(*flags, "--target", "runc").err.split())
    with host.vendors() as (url, _):
        done = host.runner(*flags, "--target", "runc:snp", amd_kds=url)
    assert done.status == 0, done.err
    assert [(trial.evidence, trial.approach) for trial in trials_in(tmp_path / "out")] == [
        ("attested", "VM-based")
    ]


@pytest.mark.slow
def test_a_stack_runs_in_containers(desk):
    for trial in desk.sweep("inventory", "runc,gvisor", "--quick").values():
        assert trial.services
