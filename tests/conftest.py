"""What every test gets: its worker's share of the CPUs, and the system only if it is marked as needing it."""

import atexit
import fcntl
import os
import shutil
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

ALL_CPUS = sorted(os.sched_getaffinity(0))
NEEDS_THE_SYSTEM = ("system", "slow", "kvm", "hardware")
# Every download begins with the first, and every trial with the second.
WITHHELD = ("mmdebstrap", "unshare")

# No test asks Unikraft's real registry. Nothing listens on the discard port.
if not os.environ.get("SEALBENCH_UNIKRAFT_IMAGE", "").startswith("127.0.0.1:"):
    os.environ["SEALBENCH_UNIKRAFT_IMAGE"] = "127.0.0.1:9/base:latest"


def own_cpus():
    """A sweep keeps every CPU that it may use to itself, so workers must not share theirs."""
    workers = min(int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)), len(ALL_CPUS))
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    return ALL_CPUS[worker % workers :: workers]


@cache
def withheld_programs():
    folder = Path(tempfile.mkdtemp(prefix="withheld."))
    atexit.register(shutil.rmtree, folder)
    for name in WITHHELD:
        (folder / name).write_text("#!/bin/sh\necho 'mark this test as system' >&2; exit 1\n")
        (folder / name).chmod(0o755)
    return folder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A hook, since a fixture would take effect only after those of wider scope."""
    cpus = ALL_CPUS if item.get_closest_marker("all_cpus") else own_cpus()
    os.sched_setaffinity(0, cpus)
    with ExitStack() as held:
        # Sweeps on one CPU wait for each other. Workers that share one wait here, where no timeout runs.
        for cpu in cpus if "PYTEST_XDIST_WORKER" in os.environ else ():
            lock = os.open(f"/sys/devices/system/cpu/cpu{cpu}", os.O_RDONLY)
            held.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX)
        # Keeps `make check` true to its word, also where it runs as root with a filled cache.
        if not any(map(item.get_closest_marker, NEEDS_THE_SYSTEM)):
            patch = held.enter_context(pytest.MonkeyPatch.context())
            patch.setenv("SEALBENCH_CACHE", str(withheld_programs() / "cache"))
            patch.setenv("PATH", str(withheld_programs()), prepend=os.pathsep)
        return (yield)
