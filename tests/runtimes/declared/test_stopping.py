"""`stop` follows every `start`, however that ends."""

import re
import signal
import subprocess
from pathlib import Path

import pytest

from support.cli import trials_in
from support.lab import finish, make_lab, needs_sshd
from support.own_runtimes import ELSEWHERE, SERVICE
from support.sweeps import TRICKS, in_background, processes_below, wait_until

pytestmark = pytest.mark.system

LOST = "the connection to one was lost"


def noting(desk):
    """A stop command that leaves a file with the start's name."""
    (desk.folder / "stopped").mkdir(exist_ok=True)
    return ["touch", f"{desk.folder}/stopped/{{name}}"]


def stopped(desk):
    return len(list(desk.folder.glob("stopped/*")))


def test_a_start_that_hangs_fails_or_prints_nonsense_is_invalid_with_the_cause(desk):
    asked = {"address": {"command": ["echo", "None"]}, "start": ["true"]}
    cases = {
        "hangs": (
            {"start": ["sleep", "999"]},
            "before its address was known, and the start command still runs",
        ),
        "fails": ({"start": ["sh", "-c", "echo no quota; exit 3"]}, "(?s)exited with 3 before.*no quota"),
        "babbles": ({"start": ["echo", "serving at home"]}, "start command printed no IPv4 address.*'home'"),
        "silent": ({"start": ["true"]}, "printed no line that matches address.pattern"),
        "asked": (asked, "address command printed no IPv4 address.*'None'"),
        "unasked": (asked | {"address": {"command": ["false"]}}, "address command exited with 1"),
    }
    for name, (keys, _) in cases.items():
        desk.declare(name, **ELSEWHERE | {"stop": noting(desk)} | keys)
    trials = desk.sweep("hello", ",".join(cases), status=1, start_timeout=4)
    for name, (_, cause) in cases.items():
        assert re.search(cause, trials[name].problems[0]), trials[name].problems
    assert (stopped(desk), desk.not_stopped) == (len(cases), [])


def test_the_same_holds_for_a_job_on_the_bridge(desk):
    cases = {
        "hangs": ("sleep 999", "before its container was up, and the start command still runs"),
        "babbles": ("echo gibberish", "(?s)left nothing running before its container was up.*gibberish"),
    }
    for name, (script, _) in cases.items():
        desk.declare(name, takes="bundle", start=["sh", "-c", script, "{bundle}"], stop=noting(desk))
    desk.declare(
        "unprepared", takes="image", prepare=["ls", "{image}.absent"], start=["true"], stop=noting(desk)
    )
    trials = desk.sweep(TRICKS, "hangs,babbles,unprepared", status=1, start_timeout=4)
    for name, (_, cause) in cases.items():
        assert re.search(cause, trials[name].problems[0]), trials[name].problems
    assert "the prepare command exited with 2" in trials["unprepared"].problems[0]
    assert stopped(desk) == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_stop_follows_an_ended_runner_and_what_start_left_behind_ends_too(desk, number):
    start = ["sh", "-c", "setsid sleep 998 & exec sleep 999"]
    desk.declare("mine", **ELSEWHERE | {"start": start, "stop": noting(desk)})
    with in_background(*desk.sweep_arguments(desk.hello, "mine"), env=desk.env) as sweep:
        wait_until(lambda: "sleep 998 " in sweep.processes().values(), "the start command")
        sweep.process.send_signal(number)
        sweep.finish()
        assert number == signal.SIGKILL or stopped(desk) == 1
        wait_until(lambda: not sweep.processes(), "the end of all its processes", 120)
    assert (stopped(desk), desk.not_stopped) == (1, [])


@pytest.mark.slow
def test_a_failed_stop_halts_the_sweep_and_the_next_until_it_is_made_good(desk):
    desk.declare("mine", **ELSEWHERE | {"stop": ["cat", f"{desk.folder}/permission"]})
    trials = desk.sweep("hello", "mine", status=2, rounds=3)
    (folder,) = desk.not_stopped
    assert f"halted, since {folder.name} may still be running, and costing money" in desk.said
    assert "stop command of mine exited with 1" in desk.said
    assert (len(trials_in(desk.out)), "may still be running" in trials["mine"].problems[0]) == (1, True)

    desk.sweep("hello", "mine", status=2, out="next")
    assert f"{folder.name} was not stopped" in desk.said
    assert folder.name in desk.runner("doctor").out
    (desk.folder / "permission").touch()
    subprocess.run(re.search(r"run `(.*?)`", desk.said)[1], shell=True, check=True)
    assert desk.not_stopped == []
    assert desk.runner("sweep", "--resume", desk.out, "--retry-failed").status == 0


def test_a_stop_that_hangs_halts_it_too_and_the_first_cause_is_kept(desk):
    desk.declare("mine", **ELSEWHERE | {"start": ["false"], "stop": ["sleep", "999"], "timeout": 1})
    first, second = desk.sweep("hello", "mine", status=2)["mine"].problems
    assert ("start command exited with 1" in first, "did not end in time" in second) == (True, True)


@pytest.mark.slow
@needs_sshd
def test_on_a_remote_host_it_runs_and_is_stopped_although_the_link_is_cut(desk):
    start = [*ELSEWHERE["start"][:2], SERVICE, "{address}", "8080"]
    desk.declare(
        "service", **ELSEWHERE | {"start": start, "address": {"host_port": 8080}, "stop": noting(desk)}
    )
    desk.declare("hangs", **ELSEWHERE | {"start": ["sleep", "999"], "stop": noting(desk)})
    desk.declare("bridged", takes="nothing", start=["sleep", "999"], stop=noting(desk))
    with make_lab() as lab:
        one = lab.add("one")
        hosts = ("--hosts", lab.hosts_file({"one": one.entry()}))
        done = lab.runner(*desk.sweep_arguments(desk.hello, "service@one", *hosts), env=desk.env)
        assert done.status == 0, done.err
        (trial,) = trials_in(desk.out)
        assert (trial.details["address"], trial.conditions.network) == (
            f"{one.address}:8080",
            "from the runner, direct",
        )
        done = lab.runner(
            *desk.sweep_arguments("redis", "runc@one", *hosts, "--quick", out="runc"), env=desk.env
        )
        assert done.status == 0, done.err

        def cut_during(target, timeout):
            hosts = ("--hosts", lab.hosts_file({"one": one.entry(timeout=timeout)}))
            running = lab.start(*desk.sweep_arguments(desk.hello, target, *hosts, out=target), env=desk.env)
            wait_until(lambda: one.runs("sleep 999") or running.poll() is not None, "the start command")
            before = stopped(desk)
            tree = processes_below(lambda folder, *_: int(folder.name) == running.pid)
            masters = [Path(f"/proc/{pid}") for pid, (_, command) in tree.items() if " -M -N " in command]
            assert masters
            one.link("down")
            wait_until(lambda: stopped(desk) > before, "the stop command", 120)
            # The host can give up a moment before ssh does, and the connection would then survive.
            wait_until(lambda: not any(map(Path.exists, masters)), "the connection's end", 120)
            return running

        running = cut_during("hangs@one", 8)
        one.link("up")
        assert (finish(running).status, trials_in(desk.folder / "hangs@one")[0].problems) == (1, (LOST,))
        # Where the link stays down, the runner cannot know that it was stopped.
        done = finish(cut_during("bridged@one", 4))
        assert (done.status, "nothing confirms that" in " ".join(done.err.split())) == (2, True), done.err
        one.link("up")
        one.wait_until_clean()
        assert list(one.folder.glob(".local/state/sealbench/running/*/*")) == []
