"""Tuning a host for a sweep, and putting it back."""

import subprocess
import sys

import pytest

from sealbench.cli import app
from sealbench.hosts import LocalHost, quiet
from sealbench.model.errors import SealbenchError
from sealbench.sweep import prepare
from sealbench.trial import run
from support.sweeps import TRICKS, wait_until


@pytest.fixture
def knobs(tmp_path):
    """Plain files stand in for the kernel's, which a test must leave alone."""
    for name, value in (("cpu0", "powersave"), ("cpu1", "schedutil"), ("balancing", "1")):
        (tmp_path / name).write_text(value + "\n")
    return {f"{tmp_path}/cpu*": "performance", f"{tmp_path}/absent": "1", f"{tmp_path}/balancing": "0"}


def values(folder):
    return [file.read_text().strip() for file in sorted(folder.iterdir()) if file.is_file()]


def test_a_quiet_host_is_put_back_as_it_was_found(tmp_path, knobs, monkeypatch):
    monkeypatch.setattr(quiet, "QUIET", knobs)
    with quiet.quiet_host(LocalHost()):
        assert values(tmp_path) == ["0", "performance", "performance"]
    assert values(tmp_path) == ["1", "powersave", "schedutil"]


@pytest.mark.system
def test_a_plan_can_have_the_host_quiet_for_its_trials(tmp_path, knobs, monkeypatch):
    monkeypatch.setattr(quiet, "QUIET", knobs)
    seen = []

    def noting(real):
        return lambda *arguments: seen.append(values(tmp_path)) or real(*arguments)

    monkeypatch.setattr(prepare, "provenance", noting(prepare.provenance))
    monkeypatch.setattr(run, "run_job", noting(run.run_job))
    plan = tmp_path / "own/plan.toml"
    plan.parent.mkdir()
    plan.write_text("tune_host = true")
    flags = ["--workload", str(TRICKS), "--target", "native", "--quick", "--out", f"{tmp_path}/out"]
    assert app(["sweep", str(plan), *flags], standalone_mode=False) == 0
    assert seen == 2 * [["0", "performance", "performance"]]
    assert values(tmp_path) == ["1", "powersave", "schedutil"]


def test_also_when_the_runner_is_killed(tmp_path, knobs):
    program = (
        f"from sealbench.hosts import quiet; from sealbench.hosts import LocalHost; quiet.QUIET = {knobs!r}\n"
    )
    program += "with quiet.quiet_host(LocalHost()): print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as held:
        held.stdout.readline()
        assert values(tmp_path) == ["0", "performance", "performance"]
        held.kill()
    wait_until(lambda: values(tmp_path) == ["1", "powersave", "schedutil"], "the old values", 30)


def test_and_when_one_setting_is_refused(tmp_path, knobs, monkeypatch):
    (tmp_path / "cpu2").mkdir()
    monkeypatch.setattr(quiet, "QUIET", knobs)
    with pytest.raises(SealbenchError, match="cpu2"), quiet.quiet_host(LocalHost()):
        pass
    assert values(tmp_path) == ["1", "powersave", "schedutil"]
