"""Resuming, retrying and giving up, with a real job as a process."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from support.cli import RUNNER, runner, trials_in
from support.sweeps import TRICKS, in_background, wait_until

pytestmark = pytest.mark.system


@pytest.fixture
def workload(tmp_path):
    return shutil.copytree(TRICKS, tmp_path / "tricks")


def flags(workload, out, rounds, seconds=0.01):
    plan = out.parent / "plan.toml"
    plan.write_text(f"control = true\nseed = 5\n[parameters.tricks]\nseconds = {seconds}")
    return ("sweep", plan, "--workload", workload, "--target", "native", "--rounds", rounds, "--out", out)


def order(out):
    return [(trial.id, trial.round, trial.control) for trial in trials_in(out)]


def cut_short(out, trials):
    lines = (out / "trials.jsonl").read_text().splitlines(keepends=True)
    (out / "trials.jsonl").write_text("".join(lines[:trials]) + lines[trials][:50])


def test_a_killed_sweep_is_finished_in_the_same_order(workload, tmp_path):
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    assert runner(*flags(workload, whole, 3)).status == 0
    with in_background(*flags(workload, killed, 3, seconds=0.3)) as sweep:
        wait_until(lambda: (killed / "raw/0003-tricks-native").exists(), "the third trial")
        sweep.process.send_signal(signal.SIGSTOP)
        second = runner("sweep", "--resume", killed)
        assert second.status == 2
        assert "another runner" in second.err
    before = trials_in(killed)
    assert 2 <= len(before) < 6
    done = runner("sweep", "--resume", killed, "--json")
    assert (done.status, done.json["trials"]) == (0, 6)
    assert trials_in(killed)[: len(before)] == before
    assert order(killed) == order(whole)


def test_a_torn_line_is_run_again_and_a_finished_sweep_gains_nothing(workload, tmp_path):
    out = tmp_path / "out"
    runner(*flags(workload, out, 2))
    whole = order(out)
    cut_short(out, 2)
    for _ in range(2):
        assert runner("sweep", "--resume", out).status == 0
        assert order(out) == whole


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("tricks/tricks.c", "last words", "final words", "roots.tricks.digest"),
        ("tricks/workload.toml", "megabytes = 1", "megabytes = 2", "plan_and_workload.tricks"),
        ("out/sweep.json", '"rounds": 1', '"rounds": 2', "plan_and_workload.tricks"),
        ("out/sweep.json", '"kernel": "', '"kernel": "2.6.', "host.kernel: 2.6."),
    ],
)
def test_a_change_is_refused_and_named(workload, tmp_path, file, old, new, named):
    out = tmp_path / "out"
    runner(*flags(workload, out, 1))
    cut_short(out, 1)
    edit(tmp_path / file, old, new)
    done = runner("sweep", "--resume", out)
    assert done.status == 2
    assert named in done.err
    assert len(trials_in(out)) == 1


def test_a_failed_trial_is_retried_on_request_and_stays_on_record(workload, tmp_path):
    out = tmp_path / "out"
    with in_background(*flags(workload, out, 1, seconds=1)) as sweep:
        job = wait_until(
            lambda: [pid for pid, line in sweep.processes().items() if line.startswith("/usr/bin/tricks")],
            "the job",
        )
        os.kill(job[0], signal.SIGKILL)
        assert sweep.finish()[0] == 1
    assert runner("sweep", "--resume", out).status == 1
    assert runner("sweep", "--resume", out, "--retry-failed").status == 0
    failed, _, retried = trials_in(out)
    assert (failed.valid, retried.valid, retried.id) == (False, True, f"{failed.id}.retry1")


def test_a_target_that_keeps_failing_is_given_up(tmp_path):
    done = runner(
        "sweep",
        "--workload",
        TRICKS,
        "--target",
        "native",
        "--scenario",
        "crash",
        "--rounds",
        50,
        "--out",
        tmp_path,
    )
    assert (done.status, len(trials_in(tmp_path))) == (1, 3)
    assert "given up" in json.loads((tmp_path / "sweep.json").read_text())["unavailable"][0]["reason"]
    assert "given up" in done.out


def test_a_full_disk_stops_the_sweep_and_it_resumes_once_there_is_room(workload, tmp_path):
    disk, kept = tmp_path / "disk", tmp_path / "kept"
    disk.mkdir()
    script = 'disk=$1 kept=$2; shift 2; mount -t tmpfs -o size=48k tmpfs "$disk"; '
    script += '"$@"; s=$?; cp -r "$disk" "$kept"; exit $s'
    private = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    command = [*private, "sh", "-c", script, "sh", disk, kept, *RUNNER, *flags(workload, disk, 5)]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 2
    assert "No space left" in done.stderr
    assert "--resume" in done.stderr
    assert 0 < len(trials_in(kept)) < 10
    assert runner("sweep", "--resume", kept, "--json").json["trials"] == 10
