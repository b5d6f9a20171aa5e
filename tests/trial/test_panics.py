"""A guest's kernel that really panics, under load."""

import pytest

from sealbench.hosts.console import Console
from sealbench.runtimes.linux.console import kernel_panic
from sealbench.trial.load.driver import Driver
from support.cli import trials_in
from support.emulated_tee import run_here

OOPS = b"""[   21.10] Oops: general protection fault, maybe for address 0x0: 0000 [#1] PREEMPT SMP NOPTI
[   21.11] RIP: 0010:net_rx_action+0x12/0x340
[   21.20] Kernel panic - not syncing: Fatal exception in interrupt
"""


def test_a_panic_is_named_with_its_oops():
    console = Console()
    console.feed(b"a workload may print Kernel panic\n")
    assert kernel_panic(console) is None
    console.feed(OOPS)
    assert kernel_panic(console) == (
        "the guest's kernel panicked: Fatal exception in interrupt (Oops: general protection fault, maybe "
        "for address 0x0: 0000 [#1] PREEMPT SMP NOPTI; RIP: 0010:net_rx_action+0x12/0x340)"
    )


@pytest.mark.slow
@pytest.mark.system
def test_a_panic_in_a_curve_is_the_first_problem_and_no_saturation(tmp_path, monkeypatch):
    run = Driver.run

    def panicking(driver, parameters, label):
        if parameters.connections > 1:
            driver.stack.instance.shell.start(["sh", "-c", "sleep 0.5; echo c >/proc/sysrq-trigger"])
        return run(driver, parameters, label)

    monkeypatch.setattr(Driver, "run", panicking)
    plan = "[parameters.redis]\nconnections = [1, 2]\nduration = 2\nwarmup = 0"
    (tmp_path / "plan.toml").write_text(f'rounds = 1\nscenarios = "get"\nclient.kind = "host"\n{plan}')
    flags = ("--workload", "redis", "--target", "microvm", "--out", tmp_path / "out")
    assert run_here("sweep", tmp_path / "plan.toml", *flags)[0] == 1
    (trial,) = trials_in(tmp_path / "out")
    assert trial.problems[0].startswith("the guest's kernel panicked: sysrq triggered crash")
