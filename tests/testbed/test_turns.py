"""Sweeps that may use the same CPUs take turns."""

import logging
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import pytest

from sealbench.hosts import LocalHost
from sealbench.hosts.cpu_locks import CpuLock
from sealbench.testbed.turns import Turns
from support.cli import trials_in
from support.lab import finish, needs_sshd
from support.sweeps import TRICKS, in_background, wait_until

HOST = LocalHost()
# No machine has these, so that the tests meet no real sweep.
CPU = 100_000 + 10 * os.getpid()
PATIENCE = 120


@pytest.fixture
def lock():
    with ExitStack() as stop:

        def take(*offsets, owner="someone", wait=False, host=HOST):
            stop.callback(
                (taken := CpuLock(host, [CPU + each for each in offsets], owner, wait=wait)).release
            )
            return taken

        yield take
    for folder in (
        each for cpu in range(CPU, CPU + 10) for each in Path("/dev/shm").glob(f"sealbench-*-cpu{cpu}")
    ):
        folder.rmdir()


def test_only_a_shared_cpu_is_waited_for(lock):
    first = lock(0, 1, owner="the first's; $(id)")
    assert first.is_held(PATIENCE)
    assert lock(2, 3).is_held(PATIENCE)
    assert not lock(1, 4).is_held(PATIENCE)
    second = lock(1, 4, wait=True)
    assert not second.is_held(0.2)
    assert second.owners() == ["the first's; $(id)"]
    first.release()
    assert second.is_held(PATIENCE)


def test_a_lock_ends_with_a_killed_runner(lock):
    code = (
        "from sealbench.hosts import LocalHost; from sealbench.hosts.cpu_locks import CpuLock\n"
        f"print(CpuLock(LocalHost(), [{CPU}], 'it', wait=True).is_held({PATIENCE}), flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        assert other.stdout.readline() == b"True\n"
        assert not lock(0).is_held(PATIENCE)
        other.kill()
    assert lock(0, wait=True).is_held(PATIENCE)


class AsUser(LocalHost):
    def __init__(self, user):
        self._prefix = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]

    def spawn(self, argv, **options):
        return super().spawn([*self._prefix, "sh", "-c", 'umask 077; exec "$@"', "sh", *argv], **options)

    def run(self, argv, **options):
        return super().run([*self._prefix, *argv], **options)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_users_respect_each_others_locks(lock):
    first = lock(0, owner="one user", host=AsUser(4242))
    assert first.is_held(PATIENCE)
    assert not lock(0).is_held(PATIENCE)
    second = lock(0, wait=True, host=AsUser(4243))
    assert not second.is_held(0.2)
    assert second.owners() == ["one user"]
    first.release()
    assert second.is_held(PATIENCE)


class Machine(LocalHost):
    def __init__(self, number):
        self.name, self.cpu = f"machine{number}", CPU + number


@pytest.fixture
def sweeps(lock, monkeypatch):
    """Three, on machines that are each one of the made-up CPUs."""
    monkeypatch.setattr("sealbench.testbed.turns.machine_id", lambda host: host.name)
    monkeypatch.setattr("sealbench.testbed.turns.read_topology", lambda host: [(host.cpu,)])
    made = [Turns(Path(f"/results/{name}")) for name in "abc"]
    yield made
    for each in made:
        each.close()


def test_a_sweep_keeps_its_machine_between_trials_and_the_next_says_for_whom_it_waits(sweeps, caplog):
    caplog.set_level(logging.INFO, "sealbench")
    first, second, _ = sweeps

    def trial(turns):
        with turns.on([Machine(0), Machine(0)]):
            return True

    trial(first)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(trial, second)
        try:
            wait_until(lambda: f"(process {os.getpid()}) into '/results/a'" in caplog.text, "the message")
            assert "waiting for the CPUs of machine0" in caplog.text
            assert trial(first)
            assert not waiting.done()
        finally:
            first.close()
        assert waiting.result(PATIENCE)


def test_sweeps_that_each_have_what_the_next_wants_all_end_and_never_meet(sweeps):
    everyone_has_one, running, ended = threading.Barrier(3), [], []

    def sweep(number):
        for step, wanted in enumerate(([0], [1], [2, 0], [0, 1], [1])):
            names = [(number + each) % 3 for each in wanted]
            with sweeps[number].on([Machine(each) for each in names]):
                running.extend(names)
                HOST.check(["true"])
                ended.append(all(running.count(each) == 1 for each in names))
                for each in names:
                    running.remove(each)
            if step == 0:
                everyone_has_one.wait(PATIENCE)
        sweeps[number].close()

    for number in range(3):
        threading.Thread(target=sweep, args=[number], daemon=True).start()
    wait_until(lambda: len(ended) == 15, "all trials")
    assert all(ended)


def arguments(scenario, out, target="native"):
    return (
        "sweep",
        "--workload",
        TRICKS,
        "--scenario",
        scenario,
        "--target",
        target,
        "--rounds",
        2,
        "--out",
        out,
    )


def line_of(process, words):
    return next((line for line in process.stderr if words in line), "")


@pytest.mark.system
def test_sweeps_at_once_wait_and_go_on_when_the_first_is_killed(tmp_path):
    with ExitStack() as stop:
        first = stop.enter_context(in_background(*arguments("linger", tmp_path / "first")))
        wait_until(lambda: first.find("/usr/bin/tricks"), "the first job")
        others = [stop.enter_context(in_background(*arguments("text", tmp_path / name))) for name in "ab"]
        for each in others:
            assert f"(process {first.process.pid}) into '{tmp_path}/first'" in line_of(
                each.process, "waiting"
            )
            assert not each.find("/usr/bin/tricks")
        killed = datetime.now().timestamp()
        first.process.kill()
        assert [each.finish()[0] for each in others] == [0, 0]
    started = sorted(
        (datetime.fromisoformat(trial.started).timestamp(), trial.seconds)
        for name in "ab"
        for trial in trials_in(tmp_path / name)
    )
    assert len(started) == 4
    assert started[0][0] > killed
    assert all(later > began + seconds - 0.01 for (began, seconds), (later, _) in pairwise(started))


@pytest.mark.slow
@pytest.mark.system
@needs_sshd
def test_a_sweep_waits_for_a_remote_host_under_any_name_and_not_for_another(lab, one, two, tmp_path):
    hosts = ("--hosts", lab.hosts_file({"one": one.entry(), "alias": one.entry(), "two": two.entry()}))
    first = lab.start(*arguments("linger", tmp_path / "first", "native@one"), *hosts)
    wait_until(lambda: one.runs("/usr/bin/tricks"), "the first job")
    assert lab.runner(*arguments("text", tmp_path / "elsewhere", "native@two"), *hosts).status == 0
    second = lab.start(*arguments("text", tmp_path / "second", "native@alias"), *hosts)
    assert f"{tmp_path}/first" in line_of(second, "waiting for the CPUs of alias")
    first.kill()
    assert finish(second).status == 0
    one.wait_until_clean()
