"""Jobs that print no marker, and the examples of docs/how-to/time-a-command.md as they stand there."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from sealbench.commands.plain_command import PlainCommand, needs_shell
from sealbench.model.catalog import DATA, load_workload, workload_folders
from sealbench.model.errors import SealbenchError
from sealbench.model.settings import load_settings
from support import images
from support.cli import figures, runner, trials_in, write_workload
from support.runtimes import needs_gramine
from support.sweeps import console_of, sweep

NAP, SQUEEZE = re.findall(r"```sh\n(.*?)```", (DATA / "docs/how-to/time-a-command.md").read_text(), re.DOTALL)
LINUX = ["native", "microvm", "sealed+stock-kernel"]
SCRIPTS = """
description = "Scripts"
category = "cpu"
{markers}
root = {{ packages = ["busybox"], keep = ["/bin/busybox"] }}
"""

system = pytest.mark.system


def typed(script, folder):
    variables = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-ec", script], cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (out,) = folder.glob("results/*")
    return trials_in(out)


def run_script(folder, script, target="native", markers="", more="", *flags, status=0):
    command = json.dumps(["/bin/busybox", "sh", "-c", script])
    text = f"{SCRIPTS.format(markers=markers)}[scenarios.run]\ncommand = {command}\n{more}"
    workload = write_workload(folder, "scripts", text)
    return sweep(folder / "out", "--workload", workload, "--target", target, *flags, status=status)


@system
def test_sleeping_takes_its_time_without_the_boot(tmp_path):
    trials = typed(NAP, tmp_path)
    assert sorted(each.target for each in trials) == sorted(LINUX)
    for trial in trials:
        assert trial.measurements[0].samples[0].metric == "time"
        assert 3 <= figures(trial, "run")["time"] < 6


@pytest.mark.slow
@system
def test_each_start_compresses_a_fresh_copy_of_the_file(tmp_path):
    trials = typed(SQUEEZE, tmp_path)
    assert [figures(each, "run")["cpu_time"] > 0.05 for each in trials] == [True] * 3
    assert (tmp_path / "numbers.txt").exists()


@system
@pytest.mark.parametrize(
    "target", ["native", pytest.param("microvm", marks=pytest.mark.slow), "sealed+stock-kernel"]
)
def test_no_output_reaches_the_console_but_the_last_words_of_a_failure(tmp_path, target):
    script = "busybox seq 100000; busybox seq 100000 >/dev/stderr; echo last words >&2; exit 3"
    (trial,) = run_script(tmp_path, script, target, "markers = false", status=1)
    console = console_of(tmp_path / "out", trial)
    assert "exited with 3" in trial.problems[0]
    assert "100000\nlast words" in console
    assert "\n50000\n" not in console


@system
@pytest.mark.parametrize(
    "target",
    [
        "native",
        pytest.param("sealed+stock-kernel", marks=pytest.mark.slow),
        pytest.param("gramine", marks=needs_gramine),
    ],
)
def test_a_job_that_says_nothing_of_markers_is_timed_in_a_quiet_start(tmp_path, target):
    (trial,) = run_script(tmp_path, "echo chatter; exec /bin/busybox sleep 1", target)
    assert (trial.measurements[0].tool, figures(trial, "run")["time"] >= 1) == ("command", True)
    assert "\nchatter" not in "\n" + console_of(tmp_path / "out", trial)


@system
def test_only_the_first_trial_needs_a_start_to_tell(tmp_path):
    trials = run_script(tmp_path, "true", "native", "", "", "--rounds", 2)
    commands = [(tmp_path / "out/raw" / each.id / "commands.txt").read_text() for each in trials]
    assert [text.count("# target") for text in commands] == [2, 1]


@system
@pytest.mark.parametrize(
    ("markers", "script", "words"),
    [
        ("", "echo @sealbench begin", "exited with 0 before the job's end marker"),
        ("", "echo @sealbench metric time 1 s", "exited with 0 before the job's begin marker"),
        ("", "exit 4", "exited with 4"),
        ("markers = true", "true", "exited with 0 before the job's begin marker"),
        ("markers = false", "kill -9 $$", "SIGKILL"),
        ("markers = false", "busybox sleep 1000", "did not exit in"),
    ],
)
def test_a_job_that_fails_gets_no_time(tmp_path, markers, script, words):
    timeout = "timeout = 1" if "sleep" in script else ""
    (trial,) = run_script(tmp_path, script, "native", markers, timeout, status=1)
    assert words in trial.problems[0]
    assert not [each for each in trial.measurements if each.samples]


@system
def test_a_runtime_that_shows_no_exit_refuses_it(tmp_path):
    text = SCRIPTS.format(markers='markers = false\ncommand = ["/bin/busybox", "true"]') + "[scenarios.run]"
    cells = runner("list", "--workload", write_workload(tmp_path, "scripts", text), "--json").json["cells"]
    refused = {each["target"].partition(":")[0] for each in cells if "exit-status" in (each["reason"] or "")}
    assert refused == {"unikraft", "gramine-vm"}


def test_no_shipped_job_can_pass_for_a_plain_command():
    settings = load_settings()
    for workload in (load_workload(name, settings, "") for name in workload_folders(settings)):
        has_own_protocol = not workload.server and not all(
            each.output for each in workload.scenarios.values()
        )
        assert workload.markers or not has_own_protocol, workload.name


@system
def test_a_script_gets_its_shell_and_an_input_may_look_like_a_program(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/cut").write_bytes(Path(sys.executable).read_bytes()[:100])
    (tmp_path / "pack.sh").write_text("#!/bin/sh\nxz data/cut\n")
    script = """
        chmod +x pack.sh
        runner new-workload pack --package xz-utils --command ./pack.sh --file data
        runner sweep --quick --workload pack --target native --out results/a
    """
    assert [each.valid for each in typed(script, tmp_path)] == [True]


@system
def test_an_images_command_reads_a_file_of_this_machine(tmp_path):
    images.store_files(tmp_path / "tree")
    (tmp_path / "in put").write_text("needle\n")
    script = """
        runner new-workload found --image tree --job --command "/bin/busybox grep needle 'in put' && true"
        runner sweep --quick --workload found --target native --out results/a
    """
    (trial,) = typed(script, tmp_path)
    assert trial.measurements[0].tool == "command"
    written = tomllib.loads((tmp_path / "workloads/found/workload.toml").read_text())
    assert written["root"]["files"] == {"/tmp/in put": "../../in put"}
    assert "'/tmp/in put'" in written["command"][-1]


@system
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--package", "xz-utils", "--command", "xzz a"), "did you mean 'xz'"),
        (("--package", "xz-utils"), "answer with --command"),
        (("--package", "xz-utils", "--command", "xz 'a"), "fix its quotes"),
        (("--package", "xz-utils", "--command", "xz", "--file", "absent"), "does not exist"),
        (("--package", "xz-utils", "--command", "xz", "--file", "."), "holds the workload itself"),
        (("--package", "XZ utils", "--command", "xz"), "not the name of a Debian package"),
        (("--package", "xz-utils", "--server"), "drop --server"),
        (("--command", "xz"), "--package"),
    ],
)
def test_a_command_that_cannot_run_is_not_written(tmp_path, flags, words):
    done = runner("new-workload", "x", *flags, cwd=tmp_path)
    assert (done.status, words in " ".join(done.err.split())) == (2, True), done.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("text", ["a | b", "a >b", "a *.c", 'a "$HOME"', "N=1 a", "a && b", "a 'b' ; c"])
def test_shell_syntax_needs_a_shell(text):
    assert needs_shell(text)


@pytest.mark.parametrize("text", ["a '|'", r"a \|", 'a "b|c"', "dd if=a", r'a "\$b"', "a {vcpus}", "a ''"])
def test_quoted_text_needs_none(text):
    assert not needs_shell(text)


def test_named_files_are_found_and_given_their_new_paths(tmp_path, monkeypatch):
    for name in ("here/a", "here/sub/b", "c", "d", "other/a"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path / "here")
    words = ["dd", "a", "--in=sub/b", "if=../c", str(tmp_path / "d"), "../cc", "/dev/null", "x" * 5000]
    plain = PlainCommand.of(words, [], "/tmp", lambda path: False)
    assert plain.words == ["dd", "a", "--in=sub/b", "if=/tmp/c", "/tmp/d", *words[5:]]
    assert list(plain.inputs) == ["/tmp/a", "/tmp/sub/b", "/tmp/c", "/tmp/d"]
    with pytest.raises(SealbenchError, match="would both be /tmp/a"):
        PlainCommand.of(["cmp", "a", "../other/a"], [], "/tmp", lambda path: False)
