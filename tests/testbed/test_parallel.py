"""Trials at the same time."""

import json
import signal

import pytest

from support.cli import trials_in
from support.lab import finish, needs_sshd
from support.sweeps import TRICKS, wait_until

pytestmark = [pytest.mark.system, needs_sshd]
SPLIT = """
import json, sys
from pathlib import Path
from sealbench.sweep.parallel import independent_queues
from sealbench.plan.request import make_request
from sealbench.plan.schedule import schedule
found = []
for workload, targets in json.loads(sys.argv[2]):
    flags = {"workloads": [workload], "targets": targets.split()}
    request = make_request(None, flags, hosts=Path(sys.argv[1]))
    queues = independent_queues(schedule(request.cells, [1] * len(request.cells), 0))
    found.append(sorted(" ".join(sorted(slot.cell.target.host or "here" for slot in one)) for one in queues))
print(json.dumps(found))
"""


def test_no_machine_serves_two_lanes(lab, one, two):
    three = lab.add("three")
    entries = {"a": one.entry(), "alias": one.entry(), "b": two.entry(), "c": two.entry(client="d")}
    entries |= {"e": one.entry(client="e"), "f": two.entry(client="f")}
    hosts = lab.hosts_file(entries | {"d": three.entry()})
    cases = [
        ("kernels", "native@a native@b", ["a", "b"]),
        ("kernels", "native@a native@alias native@b", ["a alias", "b"]),
        ("kernels", "native native@a native@b", ["a b here"]),
        ("redis", "native@a native@b", ["a b"]),
        ("redis", "native@a native@c", ["a", "c"]),
        ("redis", "native@c native@d", ["c d"]),
        ("redis", "native@e vm@e native@f", ["e e", "f"]),
        ("redis", "native@a native@e", ["a e"]),
    ]
    found = json.loads(lab.python(SPLIT, hosts, json.dumps([case[:2] for case in cases])))
    assert found == [case[2] for case in cases]


def test_two_hosts_work_at_once_and_an_interrupt_ends_both(lab, one, two, tmp_path):
    hosts = lab.hosts_file({"one": one.entry(), "two": two.entry()})
    flags = ("--workload", TRICKS, "--scenario", "linger", "--target", "native@one,native@two")
    sweep = lab.start("sweep", "--hosts", hosts, *flags, "--out", tmp_path / "out")
    wait_until(lambda: one.runs("/usr/bin/tricks") and two.runs("/usr/bin/tricks"), "both jobs")
    sweep.send_signal(signal.SIGINT)
    assert finish(sweep).status == 130
    assert trials_in(tmp_path / "out") == ()
    for machine in (one, two, lab.client):
        machine.wait_until_clean()
