"""Guests of several vCPUs without KVM."""

from dataclasses import replace

import pytest

from sealbench.runtimes.linux import idle_guest
from support.runtimes import local_runtime

# Each change of this setting patches the scheduler's code, which the sleepers keep running.
PATCH_THE_KERNEL = """
for each in 1 2 3 4 5 6; do (while :; do usleep 200; done) >/dev/null 2>&1 & done
for each in $(seq 100); do
    echo 1 >/proc/sys/kernel/sched_schedstats
    echo 0 >/proc/sys/kernel/sched_schedstats
done
nproc
"""

pytestmark = pytest.mark.system


@pytest.mark.slow
def test_a_kernel_survives_patching_itself_on_two_vcpus(monkeypatch):
    monkeypatch.setenv("SEALBENCH_ACCELERATOR", "tcg")
    program = idle_guest._program
    monkeypatch.setattr(idle_guest, "_program", lambda target: replace(program(target), vcpus=2))
    with idle_guest.idle_guest(local_runtime("microvm")) as guest:
        assert guest.shell.script(PATCH_THE_KERNEL).strip() == "2"
