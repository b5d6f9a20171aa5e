"""Whose work is whose on a host that is reached over SSH."""

import json

import pytest

from support.lab import needs_sshd

pytestmark = [pytest.mark.system, needs_sshd]
OWN = """
import json, sys
from contextlib import ExitStack
from pathlib import Path
from sealbench.hosts.activity import Activity
from sealbench.hosts.fleet import Fleet
fleet = Fleet(Path(sys.argv[1]))
with ExitStack() as stop:
    # More than one connection has room for.
    ours = [stop.enter_context(fleet["one"].spawn(["sleep", "600"])).pid for _ in range(8)]
    theirs = stop.enter_context(fleet["another-login"].spawn(["sleep", "600"])).pid
    print(json.dumps([ours, theirs, sorted(Activity.read(fleet["one"]).own)]))
"""


@pytest.mark.slow
def test_own_work_is_that_of_the_sweeps_connections_and_not_of_other_logins(lab, one):
    hosts = lab.hosts_file({"one": one.entry(), "another-login": one.entry()})
    ours, theirs, own = json.loads(lab.python(OWN, hosts))
    assert set(ours) < set(own)
    assert {theirs, one.sshd.pid}.isdisjoint(own)
