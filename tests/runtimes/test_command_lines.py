"""Every user of a machine can read its command lines, so no value of an environment is in one."""

import shutil
import uuid

import pytest

from sealbench.build.commands import build_command
from support.cli import runner, trials_in
from support.greedy import BEGIN, END, greedy
from support.runtimes import needs_gramine, needs_unikraft
from support.sweeps import console_of, in_background

TARGETS = [
    "native",
    pytest.param("microvm", marks=pytest.mark.slow),
    "sealed+stock-kernel",
    pytest.param("gramine", marks=needs_gramine),
    pytest.param("unikraft", marks=needs_unikraft),
]


@pytest.mark.system
@pytest.mark.parametrize("target", TARGETS)
def test_a_value_reaches_the_program_and_no_command_line(tmp_path, target):
    # A new one, so that what holds it is built again.
    word = uuid.uuid4().hex
    password = f"""{word} "it's" {{% x %}} \\ $HOME,é😀\n{"long" * 300}"""
    workload = greedy(tmp_path, BEGIN, "variable", "sleep=2", END, environment={"PASSWORD": password})
    flags, out = ("--workload", workload, "--target", target, "--rounds", 1), tmp_path / "out"
    lines = set()
    with in_background("sweep", *flags, "--out", out) as background:
        while background.process.poll() is None:
            lines |= set(background.processes().values())
        status, _, errors = background.finish()
    assert status == 0, errors
    (trial,) = trials_in(out)
    assert f"<{password}>" in console_of(out, trial)
    assert any("qemu-system" in line or "image/launch" in line for line in lines)
    assert [line for line in lines if word in line] == []
    assert word not in (out / "raw" / trial.id / "commands.txt").read_text() + trial.model_dump_json()


@pytest.mark.system
@pytest.mark.parametrize("target", ["native", "vm", "sealed", "unikraft", "gramine", "gramine-vm", "occlum"])
def test_a_dry_run_shows_no_value(tmp_path, target):
    workload = greedy(tmp_path, BEGIN, END, environment={"PASSWORD": "made-up"})
    done = runner("sweep", "--workload", workload, "--target", target, "--dry-run", "--json")
    assert done.status == 0, done.err
    assert "image/" in done.out
    assert "made-up" not in done.out + done.err


def test_a_build_command_gets_its_variables_from_no_command_line():
    script = 'echo "$PASSWORD"; cat /proc/$PPID/cmdline'
    said = build_command(shutil.which("sh"), "-c", script, environment={"PASSWORD": "made-up"})
    assert (said.count("made-up"), "--chdir" in said) == (1, True)
