"""A sweep that is interrupted, or whose guests are killed under it."""

import os
import signal
from pathlib import Path

import pytest

from support.cli import runner, trials_in
from support.sweeps import TRICKS, in_background, wait_until

pytestmark = pytest.mark.system


def finished_trials(out):
    file = out / "trials.jsonl"
    return file.read_text().count("\n") if file.exists() else 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_ended_runner_leaves_nothing_and_keeps_its_finished_trials(tmp_path, number):
    flags = ("--workload", TRICKS, "--target", "native,microvm", "--seed", 2, "--out", tmp_path)
    assert runner("sweep", *flags, "--dry-run", "--json").json["trials"][0]["target"] == "native"
    with in_background("sweep", *flags) as sweep:
        qemu = wait_until(
            lambda: finished_trials(tmp_path) and sweep.find("qemu-system", "-netdev"), "a guest"
        )
        folder = Path(f"/proc/{qemu}/cwd").resolve()
        assert folder.stat().st_mode & 0o077 == 0, "its control sockets must be private"
        sweep.process.send_signal(number)
        status, _, err = sweep.finish()
        # The namespace, and the taps in it, live only as long as these processes.
        wait_until(lambda: not sweep.processes(), "every process to end", 30)
    assert [trial.target for trial in trials_in(tmp_path) if trial.valid] == ["native"]
    if number == signal.SIGINT:
        assert status == 130
        assert "1 finished trials are kept" in err
    wait_until(lambda: not folder.exists(), "the start's folder to go", 30)


def test_a_killed_qemu_fails_its_trial_and_the_sweep_goes_on(tmp_path):
    flags = (
        "--workload",
        TRICKS,
        "--target",
        "microvm,native",
        "--seed",
        2,
        "--rounds",
        1,
        "--out",
        tmp_path,
    )
    with in_background("sweep", *flags) as sweep:
        os.kill(wait_until(lambda: sweep.find("qemu-system", "-netdev"), "a guest"), signal.SIGKILL)
        assert sweep.finish()[0] == 1
    killed, after = trials_in(tmp_path)
    assert "QEMU exited with 137" in killed.problems[0]
    assert after.valid


@pytest.mark.slow
def test_a_frozen_guest_fails_its_trial_and_is_removed(tmp_path):
    flags = ("--workload", "redis", "--target", "microvm", "--client", "host", "--quick", "--out", tmp_path)
    with in_background("sweep", *flags) as sweep:
        wait_until(lambda: sweep.find("/usr/bin/redis-benchmark", "-t get"), "the load")
        os.kill(sweep.find("qemu-system", "-netdev"), signal.SIGSTOP)
        assert sweep.finish()[0] == 1
        wait_until(lambda: not sweep.processes(), "every process to end", 30)
    (frozen,) = trials_in(tmp_path)
    assert "QEMU gave no answer" in frozen.problems[0]


@pytest.mark.slow
def test_a_killed_client_vm_costs_one_trial(tmp_path):
    flags = ("--workload", "redis", "--target", "native", "--quick", "--rounds", 2, "--out", tmp_path)
    with in_background("sweep", *flags) as sweep:
        wait_until(lambda: sweep.find("redis-server"), "the server")
        os.kill(sweep.find("qemu-system"), signal.SIGKILL)
        assert sweep.finish()[0] == 1
    lost, after = trials_in(tmp_path)
    assert "client VM" in lost.problems[0]
    assert after.valid
