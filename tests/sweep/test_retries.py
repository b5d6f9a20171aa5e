"""The plan's `retries`, by which one crashed guest costs the demo and the benchmarks nothing."""

import shutil
import sys
import tempfile

import pytest

from sealbench.model.catalog import DATA
from support.cli import runner, trials_in
from support.sweeps import TRICKS

pytestmark = pytest.mark.system

# The real QEMU. The first guest that it boots gets an option of Linux's that makes it panic.
PANICS_ONCE = """#!{python}
import os, sys
words, mark = sys.argv[1:], __file__ + ".panicked"
if "-append" in words and not os.path.exists(mark):
    open(mark, "w").close()
    words[words.index("-append") + 1] = "rdinit=/absent " + words[words.index("-append") + 1]
os.execv({qemu!r}, [{qemu!r}, *words])
"""


@pytest.fixture
def panics_once(tmp_path, monkeypatch):
    qemu = tmp_path / "qemu"
    qemu.write_text(PANICS_ONCE.format(python=sys.executable, qemu=shutil.which("qemu-system-x86_64")))
    qemu.chmod(0o755)
    monkeypatch.setenv("SEALBENCH_QEMU", str(qemu))


@pytest.mark.slow
def test_one_panic_costs_the_demo_neither_a_round_nor_its_exit_status(tmp_path, panics_once):
    out, flags = tmp_path / "out", ("--target", "sealed+stock-kernel", "--rounds", 1, "--client", "host")
    done = runner("sweep", "demo", *flags, "--out", out)
    assert done.status == 0, done.err
    panicked, again = trials_in(out)
    assert (panicked.valid, again.valid, again.id) == (False, True, f"{panicked.id}.retry1")
    assert "panic" in panicked.problems[0]
    assert "panic" in done.err
    assert "invalid" in done.out
    assert runner("sweep", "--resume", out).status == 0
    assert len(trials_in(out)) == 2


@pytest.mark.slow
def test_a_benchmark_gets_the_second_attempt_and_keeps_the_first(tmp_path, panics_once, monkeypatch, capsys):
    monkeypatch.syspath_prepend(DATA)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    from benchmarks.commands import redis_sweep, valid_trial

    sweep = redis_sweep(tmp_path, "sealed+stock-kernel", "host", duration=1, warmup=0.3, keys=100)
    assert valid_trial(sweep, tmp_path / "out").valid
    (kept,) = tmp_path.glob("sealbench-invalid.*")
    assert str(kept) in capsys.readouterr().err
    assert "panic" in (kept / "raw" / trials_in(kept)[0].id / "console.log").read_text()


def test_a_cell_that_always_fails_is_retried_in_its_first_round_only(tmp_path):
    (tmp_path / "plan.toml").write_text("retries = 2")
    flags = ("--workload", TRICKS, "--target", "native", "--scenario", "crash", "--rounds", 9)
    assert runner("sweep", tmp_path / "plan.toml", *flags, "--out", tmp_path / "out").status == 1
    assert [trial.round for trial in trials_in(tmp_path / "out")] == [1, 1, 1, 2, 3]
